#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <map>

#include "runtime/aot/library.h"
#include "runtime/cli/commands.h"
#include "runtime/options.h"

namespace cj::cli {
namespace {

constexpr int failure = 1, wrong_usage = 2;

class CommandLine {
 public:
  CommandLine() {
    app_.require_subcommand(0, 1);  // so that an unknown word is named
    app_.set_version_flag("--version", CONVJIT_VERSION);

    CLI::App& running = add("run", "Run a problem on .npy files or on random data", run, "PROBLEM");
    const CLI::Validator binding(
        [](const std::string& text) { return text.find('=') == std::string::npos ? "expected NAME=PATH" : ""; }, "");
    running.add_option("--in", request_.inputs, "Read a tensor from an .npy file")
        ->type_name("NAME=PATH")
        ->check(binding)
        ->allow_extra_args(false);
    running.add_option("--out", request_.outputs, "Write a tensor to an .npy file")
        ->type_name("NAME=PATH")
        ->check(binding)
        ->allow_extra_args(false);

    CLI::App& timing = add("bench", "Time a problem or a list of them", bench, "LIST|PROBLEM");
    timing.add_option("--set", request_.keys, "Keys for every problem, as in 'layout=nhwc w.constant=1'");
    timing.add_option("--candidates", request_.candidates, "Time this many of the cost model's best schedules")
        ->check(CLI::Range(1, 100000));
    timing.add_option("--seconds", request_.seconds, "Time each kernel for this long")
        ->check(CLI::Range(0.0, 3600.0))
        ->capture_default_str();
    for (CLI::App* command : {&running, &timing}) {
      command->add_flag("--check", request_.check, "Compare the result with a float64 reference");
      command->add_option("--seed", request_.seed, "Of the random data")->capture_default_str();
    }

    CLI::App& showing = add("show", "Print what a problem compiles to", show, "PROBLEM");
    showing.add_option("--as", request_.form, "What to print")
        ->check(CLI::IsMember({"schedule", "ir", "asm", "cuda", "ptx", "llvm"}))
        ->capture_default_str();
    showing.add_flag("--passes", request_.every_pass, "Print the IR after each pass");

    CLI::App& generating = *app_.add_subcommand("aot", "Write a C header and a static library for a list of problems");
    generating.callback([this] { command_ = generate; });
    const auto keep_list = [this](const std::string& path) { subject_ = {path}; };
    generating.add_option_function<std::string>("LIST", keep_list, "A file with one problem on each line")->required();
    generating.add_option("--name", request_.library, "Gives NAME.h and libNAME.a, and begins every name in them")
        ->required()
        ->check([](const std::string& name) { return aot::objection_to_library_name(name); });
    generating
        .add_option("--target", request_.targets,
                    "Any of avx512, avx2 and x86-64; or aarch64; or any of sm_75 to sm_120")
        ->required()
        ->delimiter(',')
        ->allow_extra_args(false);
    generating.add_option("-o,--output", request_.folder, "The folder to write in")->required();
    generating.add_option("--set", request_.keys, "Keys for every problem, as in 'layout=nhwc w.constant=1'");
    generating.add_flag("--json", request_.json, "Print JSON");
    add_option(generating, "cpu", "The processor whose caches to plan for, or host; by default generic");
    add_option(generating, "threads", "The most tasks in a stage; by default 1");

    add("info", "Describe this build and this processor", info, nullptr);

    CLI::App& caching = *app_.add_subcommand("cache", "List or clear the disk cache of CUDA and LLVM code");
    caching.callback([this] { command_ = cache; });
    caching.add_option("ACTION", subject_, "list or clear")
        ->required()
        ->expected(1)
        ->check(CLI::IsMember({"list", "clear"}));
    caching.add_flag("--json", request_.json, "Print JSON");
  }

  int execute(int count, char** words) {
    try {
      app_.parse(count, words);
      if (!command_) throw CLI::RequiredError::Subcommand(1);
      settle_options();
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : wrong_usage;
    }
    request_.subject = fmt::to_string(fmt::join(subject_, " "));
    return command_(request_);
  }

 private:
  using Command = int (*)(const Request&);

  void settle_options() {
    const bool names_gpu = options_.contains("isa") && options_["isa"].starts_with("sm_");
    if (request_.form == "cuda" || request_.form == "ptx" || names_gpu) options_.try_emplace("backend", "cuda");
    for (const auto& [key, value] : options_) request_.options += fmt::format(" {}={}", key, value);
    try {
      parse_options_offline(request_.options);
      if (!request_.targets.empty()) aot::parse_targets(request_.targets, request_.options);
    } catch (const Error& error) {
      if (error.fault() == Fault::invalid) throw CLI::ValidationError(error.what());
    }
  }

  void add_option(CLI::App& parser, const std::string& key, const char* meaning) {
    const auto keep = [this, key](const std::string& value) { options_[key] = value; };
    parser.add_option_function<std::string>("--" + key, keep, meaning);
  }

  CLI::App& add(const char* name, const char* purpose, Command command, const char* subject) {
    CLI::App& parser = *app_.add_subcommand(name, purpose);
    parser.callback([this, command] { command_ = command; });
    if (subject)
      parser.add_option(subject, subject_, "As in: conv input=1x64x56x56 filters=64 kernel=3 pad=1")->required();
    parser.add_flag("--json", request_.json, "Print JSON");
    add_option(parser, "backend", "auto, x86, llvm, cuda or interpreter");
    add_option(parser, "isa",
               "avx2, avx512, x86-64, aarch64, or sm_75 to sm_120; by default the best that the processor has");
    add_option(parser, "cpu", "The processor whose caches to plan for; by default host");
    add_option(parser, "device", "The number of a GPU; by default 0");
    add_option(parser, "threads", "By default, one for each processor");
    add_option(parser, "schedule", "As 'convjit show' prints it; by default the cost model's");
    return parser;
  }

  CLI::App app_{"A JIT compiler for convolution", "convjit"};
  Request request_;
  std::vector<std::string> subject_;
  std::map<std::string, std::string> options_;
  Command command_ = nullptr;
};

}  // namespace
}  // namespace cj::cli

int main(int count, char** words) {
  try {
    const int status = cj::cli::CommandLine().execute(count, words);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      throw std::runtime_error("cannot write to standard output");
    return status;
  } catch (const std::bad_alloc&) {
    (void)std::fputs("convjit: out of memory\n", stderr);
  } catch (const std::exception& error) {
    (void)std::fprintf(stderr, "convjit: %s\n", error.what());
  }
  return cj::cli::failure;
}
