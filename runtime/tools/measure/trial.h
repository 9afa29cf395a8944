#pragma once

#include <functional>
#include <map>

#include "runtime/jit/kernel.h"

namespace cj::measure {

/// A tensor's elements in row-major order of its logical shape.
using Array = std::vector<double>;
using Arrays = std::map<std::string, Array, std::less<>>;

/// Memory between two pages that fault when touched, and flush against the one at `side`.
class GuardedMemory {
 public:
  enum class Side { start, end, neither };
  GuardedMemory(size_t bytes, size_t alignment, Side side);

  std::byte* data() const { return data_; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* pages) const;
  };
  std::unique_ptr<std::byte, Unmap> pages_;
  std::byte* data_ = nullptr;
};

/// Standard normal numbers for every tensor, the old values of outputs too. Indices are uniform, and
/// a sparse tensor is nine tenths zeros. Each tensor repeats after `period` elements.
Arrays random_tensors(const std::vector<Argument>& arguments, std::uint64_t seed, size_t period = SIZE_MAX);
/// With indices that lie in their own windows.
Arrays random_tensors(const Problem& problem, std::uint64_t seed, size_t period = SIZE_MAX);

/// A kernel with memory for its arguments, ready to run. Every byte that holds no element starts as NaN.
/// A sparse tensor is given and read as a dense one, by the name of the whole.
/// On a GPU, the side `end` takes from tensors all alignment but that of their elements.
class Trial {
 public:
  Trial(std::shared_ptr<const Kernel> kernel, const Arrays& tensors,
        GuardedMemory::Side side = GuardedMemory::Side::start);

  void run() const { kernel_->execute(ir::Phase::run, pointers_.data()); }
  Array read(std::string_view argument) const;
  /// These may differ from what was given, since elements of a view may share memory.
  Arrays read_all() const;
  const std::vector<void*>& pointers() const { return pointers_; }
  /// An argument's bytes, where the host can read them.
  const std::byte* fetch(size_t argument) const;

 private:
  void* add_memory(const Argument& argument, size_t bytes, GuardedMemory::Side side);
  void add_sparse(const Argument* parts, const Array& elements, GuardedMemory::Side side);

  std::shared_ptr<const Kernel> kernel_;
  Arrays sparse_tensors_;
  std::vector<GuardedMemory> memory_;
  std::vector<std::shared_ptr<void>> device_memory_;
  std::vector<void*> pointers_;
};

/// Visits the place of each element in memory, in logical order.
void for_each_offset(const Layout& layout, const std::function<void(int64_t)>& visit);
void for_each_offset(const Argument& tensor, const std::function<void(int64_t)>& visit);
int64_t element_count(const std::vector<int64_t>& shape);
/// `number` as the type holds it.
double rounded_to(ir::Scalar scalar, double number);

}  // namespace cj::measure
