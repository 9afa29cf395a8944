#include "runtime/tools/measure/trial.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "compiler/ir/elements.h"
#include "runtime/tools/measure/reference/reference.h"
#include "templates/loops/view.h"

namespace cj::measure {

namespace {

/// One that brings the sums of an 8-bit convolution on random data to the range of a byte.
double usual_scale(const std::vector<Argument>& arguments) {
  const auto w = std::ranges::find(arguments, "w", &Argument::name),
             scale = std::ranges::find(arguments, "scale", &Argument::name);
  return 0.005 / std::sqrt(static_cast<double>(element_count(w->shape)) / static_cast<double>(scale->shape.front()));
}

}  // namespace

void GuardedMemory::Unmap::operator()(std::byte* pages) const { munmap(pages, bytes); }

GuardedMemory::GuardedMemory(size_t bytes, size_t alignment, Side side) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t margin = side == Side::neither ? page : 0, usable = (bytes + page - 1) / page * page + 2 * margin;
  void* pages = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages != MAP_FAILED) pages_ = {static_cast<std::byte*>(pages), Unmap{usable + 2 * page}};
  if (!pages_ || (usable > 0 && mprotect(pages_.get() + page, usable, PROT_READ | PROT_WRITE) != 0)) {
    fail(Fault::out_of_memory, "cannot allocate {} bytes", bytes);
  }
  data_ = pages_.get() + page + (side == Side::end ? (usable - bytes) / alignment * alignment : margin);
}

void for_each_offset(const Layout& layout, const std::function<void(int64_t)>& visit) {
  const Extents &extents = layout.extents, &strides = layout.strides;
  for (int64_t n = 0; n < extents[0]; ++n) {
    for (int64_t c = 0; c < extents[1]; ++c) {
      const int64_t plane = n * strides[0] + c / layout.block * strides[1] + c % layout.block;
      for (int64_t d = 0; d < extents[2]; ++d) {
        for (int64_t h = 0; h < extents[3]; ++h) {
          for (int64_t w = 0; w < extents[4]; ++w) visit(plane + d * strides[2] + h * strides[3] + w * strides[4]);
        }
      }
    }
  }
}

void for_each_offset(const Argument& tensor, const std::function<void(int64_t)>& visit) {
  tensor.has_any_rank ? loops::View{tensor.shape, tensor.strides}.for_each_offset(visit)
                      : for_each_offset(tensor.layout, visit);
}

int64_t element_count(const std::vector<int64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, checked_multiply);
}

double rounded_to(ir::Scalar scalar, double number) {
  if (!ir::is_real(scalar)) return number;
  return ir::with_element_type(scalar,
                               [&](auto zero) { return static_cast<double>(static_cast<decltype(zero)>(number)); });
}

Arrays random_tensors(const std::vector<Argument>& arguments, std::uint64_t seed, size_t period) {
  // The system would rather kill the process than refuse it memory.
  const double memory = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  double needed = 0;
  for (const Argument& argument : arguments) {
    const double copies = argument.role == Role::output ? 3 : 1;
    if (argument.is_tensor())
      needed += static_cast<double>(element_count(argument.shape)) * sizeof(double) * copies +
                static_cast<double>(argument.bytes());
  }
  if (needed > memory)
    fail(Fault::out_of_memory, "the tensors and their copies need {:.3g} GB, but there are {:.3g}", needed / 1e9,
         memory / 1e9);

  std::mt19937_64 generator(seed);
  std::normal_distribution<double> normal;
  Arrays tensors;
  for (const Argument& argument : arguments) {
    if (!argument.is_tensor() || argument.is_pattern()) continue;
    const auto draw = [&] {
      if (argument.content == Content::probability) return 0.75;
      if (argument.is_sparse() && generator() % 10 != 0) return 0.0;
      if (argument.index_bound > 0) return static_cast<double>(generator() % argument.index_bound);
      if (argument.scalar == ir::Scalar::u8) return static_cast<double>(generator() % (argument.is_boolean ? 2 : 256));
      if (argument.scalar == ir::Scalar::s8) return static_cast<double>(static_cast<std::int8_t>(generator()));
      if (argument.scalar == ir::Scalar::i32 && !argument.has_any_rank) return std::round(3000 * normal(generator));
      if (argument.name == "scale" && !argument.has_any_rank)
        return rounded_to(argument.scalar, usual_scale(arguments) * std::exp2(normal(generator)));
      if (argument.scalar == ir::Scalar::i32) return static_cast<double>(static_cast<std::int32_t>(generator()));
      return ir::is_real(argument.scalar) ? rounded_to(argument.scalar, normal(generator))
                                          : static_cast<double>(generator() >> (argument.has_any_rank ? 24 : 11));
    };
    Array& array = tensors[argument.tensor_name()];
    array.resize(element_count(argument.shape));
    for (size_t i = 0; i < array.size(); ++i) array[i] = i >= period ? array[i - period] : draw();
  }
  return tensors;
}

Arrays random_tensors(const Problem& problem, std::uint64_t seed, size_t period) {
  Arrays tensors = random_tensors(problem.arguments(), seed, period);
  const auto* pooling = dynamic_cast<const pool::PoolingProblem*>(&problem);
  if (!pooling || !pooling->pool.is_backward || pooling->pool.indices == pool::Indices::none) return tensors;
  pool::Pooling forward = pooling->pool;
  forward.is_backward = false;
  tensors["indices"] = pool_windows(forward, {{"x", tensors["dx"]}})["indices"].values;
  return tensors;
}

Trial::Trial(std::shared_ptr<const Kernel> kernel, const Arrays& tensors, GuardedMemory::Side side)
    : kernel_(std::move(kernel)) {
  for (const Argument& argument : kernel_->arguments) {
    if (argument.content == Content::offsets) add_sparse(&argument, tensors.at(argument.tensor_name()), side);
    if (argument.is_sparse()) continue;
    void* const data = add_memory(argument, argument.bytes(), side);
    std::memset(data, 0xff, argument.bytes());
    if (!argument.is_tensor()) continue;
    const double* next = tensors.at(argument.name).data();
    for_each_offset(argument, [&](int64_t offset) { ir::write_element(argument.scalar, data, offset, *next++); });
  }
  for (size_t i = 0; kernel_->module && i < pointers_.size(); ++i) {
    const cuda::Device& device = kernel_->module->device();
    const size_t bytes = kernel_->arguments[i].bytes(),
                 shift = side == GuardedMemory::Side::start ? 0 : kernel_->arguments[i].alignment();
    device_memory_.push_back(cuda::owned_memory(device, shift + bytes));
    pointers_[i] = static_cast<std::byte*>(device_memory_[i].get()) + shift;
    cuda::upload(device, pointers_[i], memory_[i].data(), bytes);
  }
  kernel_->execute(ir::Phase::prepare, pointers_.data());
}

void* Trial::add_memory(const Argument& argument, size_t bytes, GuardedMemory::Side side) {
  return pointers_.emplace_back(memory_.emplace_back(bytes, argument.alignment(), side).data());
}

void Trial::add_sparse(const Argument* parts, const Array& elements, GuardedMemory::Side side) {
  sparse_tensors_[parts->tensor_name()] = elements;
  const int64_t rows = parts[2].shape.front(), width = std::ssize(elements) / std::max<int64_t>(rows, 1);
  const size_t entries = elements.size() - std::ranges::count(elements, 0);
  auto* const offsets = static_cast<int64_t*>(add_memory(parts[0], parts[0].bytes(), side));
  auto* const columns = static_cast<std::int32_t*>(add_memory(parts[1], entries * sizeof(std::int32_t), side));
  void* const values = add_memory(parts[2], entries * ir::bytes_of(parts[2].scalar), side);
  int64_t entry = offsets[0] = 0;
  for (int64_t row = 0; row < rows; offsets[++row] = entry) {
    for (std::int32_t column = 0; column < width; ++column) {
      if (elements[row * width + column] == 0) continue;
      columns[entry] = column;
      ir::write_element(parts[2].scalar, values, entry++, elements[row * width + column]);
    }
  }
}

const std::byte* Trial::fetch(size_t argument) const {
  std::byte* const host = memory_[argument].data();
  if (kernel_->module)
    cuda::download(kernel_->module->device(), host, pointers_[argument], kernel_->arguments[argument].bytes());
  return host;
}

Arrays Trial::read_all() const {
  Arrays tensors = sparse_tensors_;
  for (const Argument& argument : kernel_->arguments) {
    if (argument.is_tensor() && !argument.is_sparse()) tensors[argument.name] = read(argument.name);
  }
  return tensors;
}

Array Trial::read(std::string_view argument) const {
  if (const auto sparse = sparse_tensors_.find(argument); sparse != sparse_tensors_.end()) return sparse->second;
  const size_t index = kernel_->index_of(argument);
  const Argument& tensor = kernel_->arguments[index];
  const std::byte* const memory = fetch(index);
  Array array;
  array.reserve(element_count(tensor.shape));
  for_each_offset(tensor, [&](int64_t offset) { array.push_back(ir::read_element(tensor.scalar, memory, offset)); });
  return array;
}

}  // namespace cj::measure
