#include "compiler/llvm/llvm.h"

#include <dlfcn.h>

#include <memory>
#include <utility>

#include "compiler/support/library.h"

namespace cj::llvm {
namespace {

using Handle = struct Opaque*;
using Owner = std::unique_ptr<Opaque, void (*)(Handle)>;

const char* triple_of(Isa isa) {
  return isa == Isa::aarch64 ? "aarch64-unknown-linux-gnu" : "x86_64-unknown-linux-gnu";
}

/// The one that the tests use comes first.
std::vector<std::string> files() {
  return {"libLLVM.so.19.1", "libLLVM.so.22.1", "libLLVM.so.21.1", "libLLVM.so.20.1",
          "libLLVM.so.18.1", "libLLVM-17.so",   "libLLVM-16.so",   "libLLVM-15.so"};
}

/// Of the file that the program takes this symbol from, if any.
std::string source_of(const char* symbol) {
  Dl_info found{};
  return dladdr(dlsym(RTLD_DEFAULT, symbol), &found) != 0 ? found.dli_fname : "";
}

/// A shared LLVM has versions on its symbols. A static one that the program exports would take the place of ours.
bool must_stay_apart() {
  const std::string other = source_of("_ZTVN4llvm2cl6OptionE");
  if (other.empty() || other.find("libLLVM") != std::string::npos) return false;
  // Apart, it would free with the C library what the program's allocator gave.
  if (const std::string allocator = source_of("malloc"); allocator != source_of("__libc_start_main")) {
    fail(Fault::unsupported,
         "LLVM cannot be loaded while {} exports another LLVM and {} replaces malloc; hide that LLVM's symbols, as "
         "with -Wl,--exclude-libs,ALL",
         other, allocator);
  }
  return true;
}

/// A function of the C API, which finds itself.
template <class Signature>
struct Function;
template <class Result, class... Parameters>
struct Function<Result(Parameters...)> {
  Function(const Library& library, const char* name) { library.bind(address, name); }
  Result operator()(Parameters... arguments) const { return address(arguments...); }
  Result (*address)(Parameters...) = nullptr;
};

struct Api {
  Api() {
    // It came with the pointers that the source uses.
    if (!library.find("LLVMPointerTypeInContext")) library.reject("is too old: " + library.path());
    for (const char* architecture : {"X86", "AArch64"}) {
      for (const char* part : {"TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser", "Disassembler"}) {
        if (void* start = library.find(fmt::format("LLVMInitialize{}{}", architecture, part).c_str()))
          reinterpret_cast<void (*)()>(start)();
      }
    }
  }

  /// Throws if it failed, with the message that it left.
  void check(int has_failed, char*& message, const char* action) const {
    const std::string cause = message ? message : "";
    free_message(std::exchange(message, nullptr));
    if (has_failed) fail(Fault::internal, "LLVM cannot {}: {}", action, cause);
  }

  Owner machine_for(Isa isa) const {
    Handle target = nullptr;
    char* message = nullptr;
    if (find_target(triple_of(isa), &target, &message) != 0) {
      free_message(message);
      library.reject(fmt::format("was built without {}", name_of(isa)));
    }
    constexpr int usual_effort = 2, position_independent = 2, default_model = 0;
    return {new_machine(target, triple_of(isa), "generic", "", usual_effort, position_independent, default_model),
            free_machine.address};
  }

  using Lookup = const char* (*)(void*, std::uint64_t, std::uint64_t*, std::uint64_t, const char**);
  const Library library{"LLVM", library_variable, files(),
                        "install LLVM 15 or later, such as Debian's libllvm19, or name its libLLVM.so in CONVJIT_LLVM",
                        must_stay_apart()};
  Function<void(char*)> free_message{library, "LLVMDisposeMessage"};
  Function<Handle()> new_context{library, "LLVMContextCreate"};
  Function<void(Handle)> free_context{library, "LLVMContextDispose"};
  Function<void(Handle, void (*)(Handle, void*), void*)> on_diagnostic{library, "LLVMContextSetDiagnosticHandler"};
  Function<int(Handle)> severity{library, "LLVMGetDiagInfoSeverity"};
  Function<char*(Handle)> description{library, "LLVMGetDiagInfoDescription"};
  Function<Handle(const char*, size_t, const char*, int)> new_buffer{library, "LLVMCreateMemoryBufferWithMemoryRange"};
  Function<const char*(Handle)> buffer_start{library, "LLVMGetBufferStart"};
  Function<size_t(Handle)> buffer_size{library, "LLVMGetBufferSize"};
  Function<void(Handle)> free_buffer{library, "LLVMDisposeMemoryBuffer"};
  Function<int(Handle, Handle, Handle*, char**)> parse{library, "LLVMParseIRInContext"};
  Function<int(Handle, int, char**)> verify{library, "LLVMVerifyModule"};
  Function<void(Handle, const char*)> set_triple{library, "LLVMSetTarget"};
  Function<int(const char*, Handle*, char**)> find_target{library, "LLVMGetTargetFromTriple"};
  Function<Handle(Handle, const char*, const char*, const char*, int, int, int)> new_machine{library,
                                                                                             "LLVMCreateTargetMachine"};
  Function<void(Handle)> free_machine{library, "LLVMDisposeTargetMachine"};
  Function<Handle(Handle)> new_layout{library, "LLVMCreateTargetDataLayout"};
  Function<void(Handle, Handle)> set_layout{library, "LLVMSetModuleDataLayout"};
  Function<void(Handle)> free_layout{library, "LLVMDisposeTargetData"};
  Function<Handle()> new_pass_options{library, "LLVMCreatePassBuilderOptions"};
  Function<void(Handle)> free_pass_options{library, "LLVMDisposePassBuilderOptions"};
  Function<Handle(Handle, const char*, Handle, Handle)> run_passes{library, "LLVMRunPasses"};
  Function<void(Handle)> drop_error{library, "LLVMConsumeError"};
  Function<int(Handle, Handle, int, char**, Handle*)> emit{library, "LLVMTargetMachineEmitToMemoryBuffer"};
  Function<Handle(const char*, void*, int, void*, Lookup)> new_disassembler{library, "LLVMCreateDisasm"};
  Function<size_t(Handle, const char*, std::uint64_t, std::uint64_t, char*, size_t)> decode{library,
                                                                                            "LLVMDisasmInstruction"};
  Function<void(Handle)> free_disassembler{library, "LLVMDisasmDispose"};
};

const Api& api() {
  static const auto* const only = new Api;  // exit handlers may still compile
  return *only;
}

/// LLVM's own handler would print, and end the process on an error.
void keep_first_error(Handle diagnostic, void* place) {
  char*& message = *static_cast<char**>(place);
  if (api().severity(diagnostic) == 0 && !message) message = api().description(diagnostic);
}

}  // namespace

std::string library_path() { return api().library.path(); }

std::string compile(const std::string& source, Isa isa, Form form) {
  const Api& llvm = api();
  const CompilerInUse use(llvm.library);
  const Owner machine = llvm.machine_for(isa);
  char *message = nullptr, *diagnostic = nullptr;
  const Owner context(llvm.new_context(), llvm.free_context.address);  // it owns the module
  llvm.on_diagnostic(context.get(), keep_first_error, static_cast<void*>(&diagnostic));

  Handle module = nullptr;
  llvm.check(llvm.parse(context.get(), llvm.new_buffer(source.c_str(), source.size(), "convjit", 1), &module, &message),
             message, "read the source");
  llvm.set_triple(module, triple_of(isa));
  llvm.set_layout(module, Owner(llvm.new_layout(machine.get()), llvm.free_layout.address).get());
  // From here on, a malformed module would end the process.
  constexpr int only_report = 2;
  llvm.check(llvm.verify(module, only_report, &message), message, "verify the source");
  const Owner options(llvm.new_pass_options(), llvm.free_pass_options.address);
  if (Handle error = llvm.run_passes(module, passes, machine.get(), options.get())) {
    llvm.drop_error(error);
    llvm.library.reject(fmt::format("lacks one of the passes {}", passes));
  }

  Handle output = nullptr;
  const int has_failed = llvm.emit(machine.get(), module, static_cast<int>(form), &message, &output);
  const Owner buffer(output, llvm.free_buffer.address);
  llvm.check(has_failed, message, "generate code");
  llvm.check(diagnostic ? 1 : 0, diagnostic, "generate code");
  return {llvm.buffer_start(output), llvm.buffer_size(output)};
}

std::string disassemble(std::string_view code) {
  const Api& llvm = api();
  // Given a lookup that finds no symbol, it prints where a jump goes and not how far.
  const Api::Lookup find_none = [](void*, std::uint64_t, std::uint64_t* kind, std::uint64_t,
                                   const char**) -> const char* {
    *kind = 0;
    return nullptr;
  };
  const Owner decoder(llvm.new_disassembler(triple_of(Isa::avx512), nullptr, 0, nullptr, find_none),
                      llvm.free_disassembler.address);
  if (!decoder) llvm.library.reject("was built without x86");
  std::string text;
  for (size_t at = 0; !text.ends_with("retq\n");) {
    std::array<char, 256> line{};
    const size_t size = llvm.decode(decoder.get(), code.data() + at, code.size() - at, at, line.data(), line.size());
    if (size == 0) fail(Fault::internal, "the byte at {:#x} starts no instruction", at);
    text += fmt::format("{:6x}:{}\n", std::exchange(at, at + size), line.data());
  }
  return text;
}

}  // namespace cj::llvm
