#include "compiler/executable/executable.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "compiler/ir/interpret.h"
#include "compiler/ir/verify.h"
#include "compiler/ir/walk.h"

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
  explicit Native(const MachineCode& machine_code) : entries_(machine_code.entries) {
    const std::string& code = machine_code.bytes;
    if (code.empty()) return;

    constexpr int64_t page_bytes = 4096;
    const size_t bytes = round_up(std::ssize(code), page_bytes);
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (pages == MAP_FAILED) fail(Fault::out_of_memory, "cannot map {} bytes for generated code", bytes);
    pages_ = {static_cast<std::uint8_t*>(pages), Unmap{bytes}};
    std::ranges::copy(code, pages_.get());
    __builtin___clear_cache(static_cast<char*>(pages), static_cast<char*>(pages) + bytes);
    if (mprotect(pages, bytes, PROT_READ | PROT_EXEC) != 0) {
      const int cause = errno;
      fail(cause == ENOMEM ? Fault::out_of_memory : Fault::unsupported, "cannot make generated code executable: {}",
           std::generic_category().message(cause));
    }
  }

#ifdef __clang__
  // That sanitizer looks for a function's type in the bytes before it.
  [[clang::no_sanitize("function")]]
#endif
  void run_task(size_t stage, void* const* arguments, int64_t task) const override {
    reinterpret_cast<void (*)(void* const*, int64_t)>(pages_.get() + entries_[stage])(arguments, task);
  }
  size_t bytes() const override { return pages_.get_deleter().bytes; }
  std::span<const std::byte> code_of(size_t stage) const override {
    size_t end = bytes();
    for (const size_t entry : entries_) end = entry > entries_[stage] ? std::min(end, entry) : end;
    return std::as_bytes(std::span(pages_.get() + entries_[stage], pages_.get() + end));
  }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::uint8_t* pages) const { munmap(pages, bytes); }
  };
  std::unique_ptr<std::uint8_t, Unmap> pages_{nullptr, Unmap{0}};
  std::vector<size_t> entries_;
};

}  // namespace

std::unique_ptr<const Executable> make_executable(const MachineCode& code) { return std::make_unique<Native>(code); }

std::unique_ptr<const Executable> make_interpreted(const ir::Program& program) {
  return std::make_unique<Interpreted>(program);
}

}  // namespace cj
