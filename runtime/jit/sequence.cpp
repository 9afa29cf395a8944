#include "runtime/jit/sequence.h"

#include <bit>

namespace cj {
namespace {

class Sequence final : public Executable {
 public:
  Sequence(const std::vector<std::shared_ptr<const Kernel>>& steps, const std::vector<graph::Linked::Call>& calls) {
    for (const graph::Linked::Call& call : calls) {
      const Kernel& step = *steps[call.step];
      if (call.homes.size() > most_arguments) fail(Fault::internal, "'{}' has too many arguments", step.problem);
      for (const size_t stage : step.stages_of(call.phase)) stages_.push_back({steps[call.step], stage, call.homes});
    }
  }

  void run_task(size_t stage, void* const* arguments, int64_t task) const override {
    const auto& [step, number, homes] = stages_[stage];
    std::array<void*, most_arguments> own;  // NOLINT(*-member-init): clearing it would slow down small tasks
    for (size_t i = 0; i < homes.size(); ++i) {
      // An argument that has no bytes may be null, to which a pointer's arithmetic cannot add.
      own[i] = std::bit_cast<void*>(std::bit_cast<std::uintptr_t>(arguments[homes[i].argument]) + homes[i].byte_offset);
    }
    step->code->run_task(number, own.data(), task);
  }
  /// The steps count for themselves.
  size_t bytes() const override { return stages_.size() * sizeof(Stage); }

 private:
  static constexpr size_t most_arguments = 128;

  struct Stage {
    std::shared_ptr<const Kernel> step;
    size_t number;
    std::vector<graph::Home> homes;
  };
  std::vector<Stage> stages_;
};

}  // namespace

std::unique_ptr<const Executable> make_sequence(const std::vector<std::shared_ptr<const Kernel>>& steps,
                                                const std::vector<graph::Linked::Call>& calls) {
  return std::make_unique<Sequence>(steps, calls);
}

std::unique_ptr<const cuda::Module> make_sequence(const std::vector<std::shared_ptr<const Kernel>>& steps,
                                                  const std::vector<graph::Linked::Call>& calls,
                                                  const cuda::Device& device, cuda::Lease::Needs memory) {
  std::vector<cuda::LoadedStage> stages;
  for (const graph::Linked::Call& call : calls) {
    for (const size_t number : steps[call.step]->stages_of(call.phase)) {
      cuda::LoadedStage& stage = stages.emplace_back(steps[call.step]->module->stages()[number]);
      stage.launch = as_called(stage.launch, call);
    }
  }
  return std::make_unique<cuda::Module>(device, std::move(stages), std::move(memory));
}

cuda::Launch as_called(cuda::Launch launch, const graph::Linked::Call& call) {
  launch.phase = call.as;
  for (cuda::Launch::Parameter& parameter : launch.parameters) {
    const graph::Home& home = call.homes[parameter.argument];
    parameter.argument = home.argument;
    parameter.byte_offset += home.byte_offset;
  }
  return launch;
}

}  // namespace cj
