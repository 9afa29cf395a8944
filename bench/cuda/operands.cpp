#include "bench/cuda/operands.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "compiler/ir/elements.h"

namespace cj::bench {
namespace {

constexpr int64_t period = 65521;  // a prime, so that a wrong address still reads a wrong number

std::string random_sample(const Argument& argument, size_t seed) {
  std::mt19937_64 generator(seed);
  std::normal_distribution<double> normal;
  const int64_t count = std::min(period, argument.layout.span());
  std::string sample(count * ir::bytes_of(argument.scalar), '\0');
  for (int64_t i = 0; i < count; ++i) {
    ir::write_element(
        argument.scalar, sample.data(), i,
        argument.index_bound > 0 ? static_cast<double>(generator() % argument.index_bound) : normal(generator));
  }
  return sample;
}

}  // namespace

Operands::Operands(const Problem& problem, const cuda::Device& device)
    : arguments_(problem.arguments()),
      device_(device),
      result_(std::ranges::find(arguments_, Role::output, &Argument::role) - arguments_.begin()) {
  for (size_t i = 0; arguments_[i].is_tensor(); ++i) {
    memory_.push_back(cuda::owned_memory(device, arguments_[i].bytes()));
    if (arguments_[i].role != Role::output) fill(i, random_sample(arguments_[i], i));
  }
  erase_result();
}

void* Operands::pointer(std::string_view name) const {
  return memory_.at(std::ranges::find(arguments_, name, &Argument::name) - arguments_.begin()).get();
}

std::function<void()> Operands::bind(const std::shared_ptr<const Kernel>& kernel, void* stream) const {
  std::vector<std::shared_ptr<void>> memory = memory_;
  for (const Argument& argument : std::span(kernel->arguments).subspan(memory_.size()))
    memory.push_back(cuda::owned_memory(device_, argument.bytes()));
  std::vector<void*> pointers(memory.size());
  std::ranges::transform(memory, pointers.begin(), [](const auto& one) { return one.get(); });
  kernel->execute(ir::Phase::prepare, pointers.data());
  return [kernel, stream, memory, pointers] {
    const cj_execution how{.size = sizeof(cj_execution), .stream = stream};
    kernel->execute(ir::Phase::run, pointers.data(), &how);
  };
}

std::string Operands::take_result() const {
  std::string result(arguments_[result_].bytes(), '\0');
  cuda::download(device_, result.data(), memory_[result_].get(), result.size());
  erase_result();
  return result;
}

double Operands::difference(const std::string& result, const std::string& expected) const {
  const ir::Scalar scalar = arguments_[result_].scalar;
  const int64_t count = arguments_[result_].layout.span();
  double error = 0, size = 0;
#pragma omp parallel for reduction(+ : error, size)
  for (int64_t i = 0; i < count; ++i) {
    const double wanted = ir::read_element(scalar, expected.data(), i);
    error += std::pow(ir::read_element(scalar, result.data(), i) - wanted, 2);
    size += wanted * wanted;
  }
  return std::isfinite(error) ? std::sqrt(error / size) : INFINITY;
}

void Operands::fill(size_t argument, const std::string& sample) const {
  auto* const memory = static_cast<std::byte*>(memory_[argument].get());
  const size_t bytes = arguments_[argument].bytes();
  cuda::upload(device_, memory, sample.data(), std::min(sample.size(), bytes));
  for (size_t done = sample.size(); done < bytes; done *= 2)
    cuda::enqueue_copy(device_, memory + done, memory, std::min(done, bytes - done), nullptr, 2 * done >= bytes);
}

void Operands::erase_result() const { fill(result_, std::string(1 << 16, '\xff')); }

}  // namespace cj::bench
