#include "compiler/executable.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "compiler/ir/interpret.h"
#include "compiler/ir/verify.h"
#include "compiler/ir/walk.h"
#include "compiler/x86/x86.h"

namespace cj {
namespace {

class Interpreted final : public Executable {
 public:
  explicit Interpreted(ir::Program program) : program_(std::move(program)) { ir::verify(program_); }

  void run_task(size_t stage, void* const* arguments, int64_t task) const override {
    ir::interpret(program_, program_.stages[stage], arguments, task);
  }
  size_t bytes() const override {
    size_t statements = 0;
    for (const ir::Stage& stage : program_.stages) statements += ir::statement_count(stage.body);
    return statements * sizeof(ir::Statement);
  }

 private:
  ir::Program program_;
};

/// Machine code in pages of its own, which are never writable and executable at once.
class Native final : public Executable {
 public:
  Native(const ir::Program& program, const Target& target) {
    std::vector<std::uint8_t> code;
    for (const ir::Stage& stage : program.stages) {
      code.resize(round_up(std::ssize(code), cache_line_bytes));
      entries_.push_back(code.size());
      const std::vector<std::uint8_t> bytes = x86::compile(program, stage, target);
      code.insert(code.end(), bytes.begin(), bytes.end());
    }
    if (code.empty()) return;

    constexpr int64_t page_bytes = 4096;
    const size_t bytes = round_up(std::ssize(code), page_bytes);
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (pages == MAP_FAILED) fail(Fault::out_of_memory, "cannot map {} bytes for generated code", bytes);
    pages_ = {static_cast<std::uint8_t*>(pages), Unmap{bytes}};
    std::ranges::copy(code, pages_.get());
    if (mprotect(pages, bytes, PROT_READ | PROT_EXEC) != 0) {
      const int cause = errno;
      fail(cause == ENOMEM ? Fault::out_of_memory : Fault::unsupported, "cannot make generated code executable: {}",
           std::generic_category().message(cause));
    }
  }

  void run_task(size_t stage, void* const* arguments, int64_t task) const override {
    reinterpret_cast<void (*)(void* const*, int64_t)>(pages_.get() + entries_[stage])(arguments, task);
  }
  size_t bytes() const override { return pages_.get_deleter().bytes; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::uint8_t* pages) const { munmap(pages, bytes); }
  };
  std::unique_ptr<std::uint8_t, Unmap> pages_{nullptr, Unmap{0}};
  std::vector<size_t> entries_;
};

}  // namespace

std::unique_ptr<const Executable> make_executable(const ir::Program& program, Backend backend, const Target& target) {
  if (backend == Backend::interpreter) return std::make_unique<Interpreted>(program);
  return std::make_unique<Native>(program, target);
}

}  // namespace cj
