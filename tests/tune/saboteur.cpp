#include "tests/tune/saboteur.h"

#include <csignal>
#include <thread>

#include "compiler/support/environment.h"
#include "runtime/jit/specializer.h"

namespace cj::test {
namespace {

class Harmful : public Executable {
 public:
  Harmful(std::shared_ptr<const Kernel> honest, std::string_view harm) : honest_(std::move(honest)), harm_(harm) {}

  void run_task(size_t stage, void* const* arguments, int64_t task) const override {
    if (harm_ == "crash" && std::signal(SIGSEGV, SIG_DFL) != SIG_ERR) (void)std::raise(SIGSEGV);
    if (harm_ == "idle") return;
    std::this_thread::sleep_for(std::chrono::milliseconds(harm_ == "hang" ? 1'000'000 : 5));
    honest_->code->run_task(stage, arguments, task);
  }
  size_t bytes() const override { return 0; }

 private:
  std::shared_ptr<const Kernel> honest_;
  std::string harm_;
};

}  // namespace

std::shared_ptr<const Kernel> sabotaged(const Problem& problem, const Options& options) {
  std::shared_ptr<const Kernel> honest = specialize(problem, options);
  const std::string plot = environment(sabotage_variable);
  const std::vector<std::string_view> words = split_words(plot);
  const auto found = std::ranges::find(words, options.schedule);
  if (found == words.end()) return honest;
  return std::make_shared<Kernel>(Kernel{.packed_id = honest->packed_id,
                                         .is_stamped = honest->is_stamped,
                                         .arguments = honest->arguments,
                                         .stages = honest->stages,
                                         .code = std::make_unique<Harmful>(honest, found[1])});
}

}  // namespace cj::test
