#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <map>

#include "runtime/jit/specializer.h"
#include "runtime/jit/tuning.h"
#include "runtime/tools/aot/library.h"
#include "runtime/tools/cli/commands.h"
#include "runtime/tools/tune/worker.h"

namespace cj::cli {
namespace {

constexpr int failure = 1, wrong_usage = 2;

double seconds_in(const std::string& text) {
  const std::map<std::string_view, double> units{{"ms", 1e-3}, {"", 1}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}};
  double number = 0;
  const auto unit = units.find(std::from_chars(text.c_str(), text.c_str() + text.size(), number).ptr);
  if (unit == units.end() || std::isnan(number) || number <= 0 || number >= 1e9)
    throw CLI::ValidationError("--budget", "expected a time such as 90s, 5m or 1.5h");
  return number * unit->second;
}

class CommandLine {
 public:
  CommandLine() {
    app_.require_subcommand(0, 1);  // so that an unknown word is named
    app_.set_version_flag("--version", CONVJIT_VERSION);
    add_run_and_bench();
    add_show();
    add_tune();
    add_db();
    add_import();
    add_aot();
    add_options(add(app_, "info", "Describe this build and this processor", info));
    add(app_, "cache", "List or clear the disk cache of CUDA and LLVM code", cache)
        .add_option("ACTION", subject_, "list or clear")
        ->required()
        ->expected(1)
        ->check(CLI::IsMember({"list", "clear"}));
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

  void add_run_and_bench() {
    CLI::App& running = add_compiling("run", "Run a problem on .npy files or on random data", run, "PROBLEM");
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

    CLI::App& timing = add_compiling("bench", "Time a problem or a list of them", bench, "LIST|PROBLEM");
    add_keys(timing);
    timing.add_option("--candidates", request_.candidates, "Time this many of the cost model's best schedules")
        ->check(CLI::Range(1, 100000));
    timing.add_option("--seconds", request_.seconds, "Time each kernel for this long")
        ->check(CLI::Range(0.0, 3600.0))
        ->capture_default_str();
    for (CLI::App* command : {&running, &timing}) {
      command->add_flag("--check", request_.check, "Compare the result with a float64 reference");
      command->add_option("--seed", request_.seed, "Of the random data")->capture_default_str();
    }
  }

  void add_show() {
    CLI::App& parser = add_compiling("show", "Print what a problem compiles to", show, "PROBLEM");
    parser.add_option("--as", request_.form, "What to print")
        ->check(CLI::IsMember({"schedule", "plan", "ir", "asm", "cuda", "ptx", "llvm", "dot"}))
        ->capture_default_str();
    parser.add_flag("--passes", request_.every_pass, "Print the IR after each pass");
  }

  void add_tune() {
    CLI::App& parser = add_compiling("tune", "Search for faster schedules, and record them", tune_list, "LIST|PROBLEM");
    parser.remove_option(parser.get_option("--schedule"));
    parser.get_option("--db")->required()->description("The file of records to resume from and append to");
    add_keys(parser);
    const auto keep_budget = [this](const std::string& text) { request_.budget = seconds_in(text); };
    parser
        .add_option_function<std::string>("--budget", keep_budget,
                                          "For the whole list, as in 90s, 5m or 1h; by default 60s")
        ->type_name("TIME");
    const auto keep_shard = [this](const std::vector<std::int64_t>& numbers) {
      request_.shard = numbers.front();
      request_.shards = numbers.back();
      if (numbers.size() != 2 || request_.shard < 0 || request_.shards < std::max<std::int64_t>(request_.shard, 1))
        throw CLI::ValidationError("--shard", "expected I/N, with I from 0 or 1 up to N");
    };
    parser.add_option_function<std::vector<std::int64_t>>("--shard", keep_shard, "Tune part I of N; 0 means N")
        ->delimiter('/')
        ->allow_extra_args(false)
        ->type_name("I/N");
    parser.add_flag("--again", request_.again, "Also tune the problems that have a record");
    parser.add_option("--only", request_.only, "Tune this problem of the list alone")
        ->type_name("PROBLEM")
        ->excludes("--shard");
    parser.add_flag("--dry-run", request_.dry_run, "Only say how the problems would share the budget");
    parser.add_option("--report", request_.report, "Write a page of HTML")->type_name("PATH")->excludes("--dry-run");
  }

  void add_db() {
    CLI::App& parser = *app_.add_subcommand("db", "List or merge tuning records")->require_subcommand(1);
    CLI::App& listing = add(parser, "list", "Print the records of files", list_records);
    CLI::App& merging = add(parser, "merge", "Join the records of files", merge_records);
    for (CLI::App* command : {&listing, &merging})
      command->add_option("FILE", request_.files, "Files of records")->required()->envname(records_variable);
    merging.add_option("-o,--output", request_.output, "Append those that this file lacks; by default, print them all");
  }

  void add_import() {
    CLI::App& parser = add(
        app_, "import", "Print the problems of an ONNX model, an ONEDNN_VERBOSE log or a benchdnn file", import_list);
    add_path(parser, "FILE", "The model, the log, or the file of shapes");
    add_shapes(parser);
    for (const char* key : {"isa", "cpu", "threads"}) add_option(parser, key, "Of a model, as for 'convjit show'");
    parser
        .add_option("--driver", request_.driver, "What the shapes are; by default conv, or pool where there is no oc")
        ->check(CLI::IsMember({"conv", "deconv", "pool"}));
    add_keys(parser);
  }

  void add_aot() {
    CLI::App& parser =
        add(app_, "aot", "Write a C header and a static library for a list of problems or a model", generate);
    add_path(parser, "LIST", "A file with one problem on each line, or NAME.onnx");
    add_shapes(parser);
    parser.add_option("--name", request_.library, "Gives NAME.h and libNAME.a, and begins every name in them")
        ->required()
        ->check([](const std::string& name) { return aot::objection_to_library_name(name); });
    parser
        .add_option("--target", request_.targets,
                    "Any of avx512, avx2 and x86-64, or aarch64, with extensions as in avx512+vnni; or any of sm_75 to "
                    "sm_120, and sm_90a")
        ->required()
        ->delimiter(',')
        ->allow_extra_args(false);
    parser.add_option("-o,--output", request_.output, "The folder to write in")->required();
    add_keys(parser);
    add_option(parser, "cpu", "The processor whose caches and records to plan with, or host; by default generic");
    add_option(parser, "threads", "The most tasks in a stage; by default 1");
    // Not from the environment, so that the same command gives the same library.
    parser.add_option("--db", request_.records, "A file of tuning records")->type_name("PATH");
    parser.add_option("--processor", request_.processor, "Use only the records of this name, as 'db list' prints it")
        ->needs("--db");
  }

  void settle_options() {
    const bool names_gpu = options_.contains("isa") && options_["isa"].starts_with("sm_");
    if (request_.form == "cuda" || request_.form == "ptx" || names_gpu) options_.try_emplace("backend", "cuda");
    if (options_.contains("cpu")) request_.cpu = options_["cpu"];
    // What `show` prints after a schedule is comment.
    for (const auto& [key, value] : options_)
      request_.options += fmt::format(" {}={}", key, value.substr(0, value.find("\n#")));
    try {
      parse_options_offline(request_.options);
      if (!request_.targets.empty()) aot::parse_targets(request_.targets, request_.options);
    } catch (const Error& error) {
      if (error.fault() == Fault::invalid) throw CLI::ValidationError(error.what());
    }
  }

  CLI::App& add(CLI::App& parent, const char* name, const char* purpose, Command command) {
    CLI::App& parser = *parent.add_subcommand(name, purpose);
    parser.callback([this, command] { command_ = command; });
    parser.add_flag("--json", request_.json, "Print JSON");
    return parser;
  }

  CLI::App& add_compiling(const char* name, const char* purpose, Command command, const char* subject) {
    CLI::App& parser = add(app_, name, purpose, command);
    parser.add_option(subject, subject_, "As in: conv input=1x64x56x56 filters=64 kernel=3 pad=1; or a file NAME.onnx")
        ->required();
    add_shapes(parser);
    add_options(parser);
    parser.add_option("--db", request_.records, "A file of tuning records")
        ->type_name("PATH")
        ->envname(records_variable);
    return parser;
  }

  void add_path(CLI::App& parser, const char* name, const char* meaning) {
    parser.add_option_function<std::string>(
              name, [this](const std::string& path) { subject_ = {path}; }, meaning)
        ->required();
  }

  void add_shapes(CLI::App& parser) {
    parser.add_option("--shape", request_.shapes, "The shape of a model's input, as in x=1x3x224x224")
        ->type_name("NAME=SHAPE")
        ->allow_extra_args(false);
  }

  void add_keys(CLI::App& parser) {
    parser.add_option("--set", request_.keys, "Keys for the problems that take them, as in 'layout=nhwc w.constant=1'");
  }

  void add_option(CLI::App& parser, const std::string& key, const char* meaning) {
    const auto keep = [this, key](const std::string& value) { options_[key] = value; };
    parser.add_option_function<std::string>("--" + key, keep, meaning);
  }

  void add_options(CLI::App& parser) {
    add_option(parser, "backend", "auto, x86, llvm, cuda or interpreter");
    add_option(parser, "isa",
               "avx2, avx512, x86-64, aarch64, sm_75 to sm_120, or sm_90a; by default the processor's own");
    add_option(parser, "cpu", "The processor whose caches to plan for; by default host");
    add_option(parser, "device", "The number of a GPU; by default 0");
    add_option(parser, "threads", "By default, one for each processor");
    add_option(parser, "math", "For a model's convolutions: fast, strict or tf32");
    add_option(parser, "fallback", "1 lets a back end that cannot compile give way to the next; the default with auto");
    add_option(parser, "schedule", "As 'convjit show' prints it; by default a record's, or else the cost model's");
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
    if (count == 2 && words[1] == cj::tune::worker_flag) {
      cj::tune::serve(cj::specialize);
      return 0;
    }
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
