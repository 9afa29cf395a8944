#include "runtime/tools/aot/library.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <map>

#include "compiler/cuda/architecture.h"
#include "compiler/llvm/llvm.h"
#include "runtime/host/executor.h"
#include "runtime/host/processors.h"
#include "runtime/jit/packed.h"
#include "runtime/jit/specializer.h"
#include "runtime/tools/aot/archive.h"
#include "runtime/tools/aot/header.h"
#include "templates/problem/fields.h"

namespace cj::aot {
namespace {

bool is_letter(char c) { return ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z'); }
bool is_identifier(std::string_view name) {
  const auto may_start = [](char c) { return is_letter(c) || c == '_'; };
  return !name.empty() && may_start(name.front()) &&
         std::ranges::all_of(name, [&](char c) { return may_start(c) || ('0' <= c && c <= '9'); });
}

/// One for each distinct problem, with its names but no code.
std::vector<Unit> named_units(const std::string& library, const std::vector<ListedProblem>& lines,
                              std::string_view source) {
  std::vector<Unit> units;
  std::map<std::string, size_t> places;  // by problem
  std::map<std::string, int> owners;     // by identifier: a line, or 0
  for (const std::string& identifier : common_identifiers(library)) owners[identifier] = 0;
  for (const auto& [given, problem, count, line, comments] : lines) {
    const std::string& text = problem->canonical();
    if (!given.empty() && !is_identifier(given)) {
      fail(Fault::invalid, "{}:{}: the name '{}' is not a C identifier; use letters, digits and _, and no digit first",
           source, line, printable(given));
    }
    const std::string name = given.empty() ? fmt::format("{}_{}_{}", library, text.substr(0, text.find(' ')), line)
                                           : fmt::format("{}_{}", library, given);
    const auto [place, is_new] = places.try_emplace(text, units.size());
    if (is_new) units.push_back({problem, {}, line, problem->arguments(), {}, text});
    Unit& unit = units[place->second];
    if (std::ranges::count(unit.names, name) > 0) continue;
    unit.names.push_back(name);
    for (const std::string& identifier : identifiers_of(unit, name)) {
      const auto [owner, is_free] = owners.try_emplace(identifier, line);
      if (is_free) continue;
      fail(Fault::invalid, "{}:{}: {} is already taken by {}; rename this line", source, line, identifier,
           owner->second == 0 ? "the header itself" : fmt::format("line {}", owner->second));
    }
  }
  return units;
}

/// Of letters, digits and `_`, and distinct in any case.
void make_identifiers(std::vector<Argument>& arguments) {
  std::set<std::string> taken{"packed", "scratch"};
  for (Argument& argument : std::span(arguments).first(arguments.size() - 2)) {
    std::ranges::replace_if(argument.name, [](char c) { return !is_identifier(std::string{'_', c}); }, '_');
    while (!taken.insert(in_lower_case(argument.name)).second)
      argument.name += argument.role == Role::output ? "_out" : "_in";
  }
}

void plan(Unit& unit, const Options& options) {
  if (unit.problem->is_sparse())
    fail(Fault::unsupported, "format=csr is not supported ahead of time, since the library checks each pattern");
  Scheduled plan = plan_for(*unit.problem, options);
  make_room(unit.arguments, plan.program, options);
  unit.variants.push_back({options,
                           plan.schedule,
                           plan.origin,
                           plan.note,
                           {},
                           packed_id_of(plan.program),
                           is_stamped(plan.program, options)});
  unit.variants.back().programs.push_back(std::move(plan.program));
}

Member compile(Unit& unit, const Targets& targets) {
  Member member{llvm::compile(unit.is_for_gpu() ? gpu_source(unit, targets.processor) : cpu_source(unit),
                              targets.processor, llvm::Form::object)};
  for (Unit::Variant& variant : unit.variants) variant.programs.clear();
  for (const std::string& name : unit.names) {
    for (const Entry& entry : entries_of(unit, name)) member.symbols.push_back(entry.name);
  }
  return member;
}

/// On all processors. Of several failures, the earliest line's is thrown.
std::vector<Member> compile_all(std::vector<Unit>& units, std::string_view source, const Targets& targets) {
  std::vector<std::packaged_task<Member()>> jobs;
  jobs.reserve(units.size());
  for (Unit& unit : units) {
    jobs.emplace_back([&] {
      for (const Options& options : targets.options) plan(unit, options);
      return compile(unit, targets);
    });
  }
  std::atomic<size_t> next = 0;
  for_each_task(std::min(default_threads(), std::ssize(jobs)), [&](int64_t) {
    for (size_t i = 0; (i = next++) < jobs.size();) jobs[i]();
  });

  std::vector<Member> members;
  for (size_t i = 0; i < jobs.size(); ++i) {
    try {
      members.push_back(jobs[i].get_future().get());
    } catch (const Error& error) {
      fail(error.fault(), "{}:{}: {}", source, units[i].line, error.what());
    }
  }
  return members;
}

Library library_of(const std::string& name, std::vector<Unit> units, std::vector<Member> members,
                   const Targets& targets) {
  if (!units.front().is_for_gpu()) {
    const std::string query = target_query_name(name);
    members.push_back(
        {llvm::compile(target_query_source(query, targets.options), targets.processor, llvm::Form::object), {query}});
  }
  return {header(name, units), archive(members), std::move(units)};
}

}  // namespace

Targets parse_targets(const std::vector<std::string>& names, std::string_view options) {
  constexpr std::array<std::string_view, 2> keys{"cpu", "threads"};
  const Fields checked(split_words(options), keys);
  const std::string given = with_keys("cpu=generic threads=1", options);
  // In the order of preference.
  std::vector<std::string> known;
  for (size_t isa = isa_names.size(); isa-- > 0;) {
    for (unsigned set = 1U << extension_names.size(); set-- > 0;) {
      if (includes(extensions_of(static_cast<Isa>(isa)), static_cast<Extensions>(set)))
        known.push_back(std::string(isa_names.at(isa)) + spell(static_cast<Extensions>(set)));
    }
  }
  const auto cpus = std::ssize(known);
  for (const Gpu& gpu : cuda::known_gpus()) known.insert(known.begin() + cpus, cuda::isa_of(gpu));
  std::set<size_t> chosen;
  for (const std::string& name : names)
    chosen.insert(Field{"target", name}.choice(std::vector<std::string_view>(known.begin(), known.end())));

  const auto family = [](const std::string& name) {
    return name.starts_with("sm_") ? 0 : name.starts_with("aarch64") ? 1 : 2;
  };
  const std::string &first = known[*chosen.begin()], &last = known[*chosen.rbegin()];
  if (family(first) != family(last))
    fail(Fault::invalid, "the targets {} and {} cannot share a library; generate one for each", first, last);

  const Options plain = parse_options_offline(given);
  const Isa model = cpu_named(plain.cpu.empty() ? "host" : plain.cpu).best;
  const bool is_for_gpu = first.starts_with("sm_"),
             is_arm = is_for_gpu ? model == Isa::aarch64 : first.starts_with("aarch64");
  if (model != Isa::none && (model == Isa::aarch64) != is_arm)
    fail(Fault::invalid, "cpu={} is of another architecture than the target {}", plain.cpu.empty() ? "host" : plain.cpu,
         first);
  Targets targets{.processor = is_arm ? Isa::aarch64 : Isa::x86_64};
  for (const size_t number : chosen)
    targets.options.push_back(
        parse_options_offline(fmt::format("isa={} {}", known[number], is_for_gpu ? "backend=cuda" : given)));
  return targets;
}

void adopt_records(Targets& targets, const std::shared_ptr<const Records>& records, std::string_view cpu,
                   std::string_view processor) {
  const auto has_name = [&](const auto& entry) {
    return std::ranges::any_of(entry.second,
                               [&](const Record& record) { return record.hardware.processor == processor; });
  };
  if (!processor.empty() && std::ranges::none_of(records->by_problem(), has_name))
    fail(Fault::invalid, "no record is of the processor '{}'; 'convjit db list' prints their names",
         printable(processor));
  for (Options& options : targets.options) {
    const Hardware wanted = Hardware::of(options);
    const auto suits = [&](Hardware hardware) {
      if (!processor.empty() && hardware.processor != processor) return false;
      if (cpu != "host" || options.target.is_gpu()) hardware.processor = wanted.processor;
      if (!cpu.empty() && !options.target.is_gpu()) return hardware == wanted;
      return std::tie(hardware.backend, hardware.isa, hardware.threads) ==
             std::tie(wanted.backend, wanted.isa, wanted.threads);
    };
    const Hardware* chosen = nullptr;
    for (const auto& [problem, rivals] : records->by_problem()) {
      for (const Record& record : rivals) {
        if (!suits(record.hardware)) continue;
        if (chosen && *chosen != record.hardware) {
          fail(Fault::invalid, "there are records for both '{}' and '{}'; choose with --cpu or --processor",
               chosen->describe(), record.hardware.describe());
        }
        chosen = &record.hardware;
      }
    }
    if (!chosen) continue;
    chosen->apply_to(options);
    options.records = records;
  }
}

std::string objection_to_library_name(std::string_view name) {
  // Those of C, of POSIX, of glibc that the others include, and of what a program with convjit is likely to use.
  constexpr std::string_view system_headers =
      "assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign stdarg "
      "stdatomic "
      "stdbit stdbool stdckdint stddef stdint stdio stdlib stdnoreturn string tgmath threads time uchar wchar wctype "
      "aio cpio dirent dlfcn fcntl fmtmsg fnmatch ftw glob grp iconv langinfo libgen monetary mqueue netdb nl_types "
      "poll "
      "pthread pwd regex sched search semaphore spawn strings syslog tar termios ulimit unistd utime utmpx wordexp "
      "alloca byteswap cxxabi elf endian err error execinfo features getopt libintl link malloc memory syscall unwind "
      "arm_neon cpuid cuda cuda_runtime immintrin omp";
  if (!is_identifier(name) || !is_letter(name.front()))
    return fmt::format("'{}' is not a C identifier that starts with a letter", printable(name));
  if (std::ranges::count(split_words(system_headers), name) == 0) return "";
  return fmt::format("the header {0}.h would hide the system's <{0}.h>; choose another name, such as my_{0}", name);
}

Library generate(const std::string& name, const std::vector<ListedProblem>& lines, std::string_view source,
                 const Targets& targets) {
  std::vector<Unit> units = named_units(name, lines, source);
  llvm::library_path();  // so that its absence is not laid to a line
  std::vector<Member> members = compile_all(units, source, targets);
  return library_of(name, std::move(units), std::move(members), targets);
}

Library generate(const std::string& name, const Network& network, const std::vector<graph::Shape>& shapes,
                 const Targets& targets) {
  Unit unit{.names = {name + "_run"}};
  for (const Options& options : targets.options) {
    PlannedModel planned = network.plan(shapes, options);
    const Kernel& kernel = *planned.kernel;
    // Only the sizes of `packed` and `scratch` differ between targets.
    if (unit.variants.empty())
      std::tie(unit.arguments, unit.title, unit.literals) =
          std::tie(kernel.arguments, kernel.problem, planned.parts->literals);
    for (size_t i = kernel.packed_number(); i < unit.arguments.size(); ++i)
      unit.arguments[i].shape = std::max(unit.arguments[i].shape, kernel.arguments[i].shape);
    unit.variants.push_back({options,
                             kernel.schedule,
                             kernel.origin,
                             kernel.note,
                             {},
                             kernel.packed_id,
                             kernel.is_stamped,
                             std::move(planned.calls)});
    for (PlannedKernel& step : planned.steps) unit.variants.back().programs.push_back(std::move(step.program));
  }
  if (unit.is_for_gpu())
    unit.arguments.end()[-2].shape[0] += round_up(std::ssize(unit.literals.front().bytes()), cache_line_bytes);
  make_identifiers(unit.arguments);
  std::vector<Member> members;
  members.push_back(compile(unit, targets));
  return library_of(name, {std::move(unit)}, std::move(members), targets);
}

}  // namespace cj::aot
