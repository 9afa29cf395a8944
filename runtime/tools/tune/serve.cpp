// The worker's side. A request is a verb and its operands, and a reply is a value or a fault with its message.
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>
#include <iostream>

#include "runtime/tools/measure/timing.h"
#include "runtime/tools/tune/worker.h"
#include "templates/operators.h"
#include "templates/problem/fields.h"

namespace cj::tune {
namespace {

std::string answer(const std::vector<std::string_view>& words, std::optional<Harness>& harness,
                   const Compile& compile) {
  const std::string verb(words.at(0)), operand(words.at(1));
  if (verb == "ceilings") {
    const Options options = parse_options(operand);
    const auto scalar = static_cast<ir::Scalar>(std::stoi(std::string(words.at(2))));
    const double memory = measure::measure_bandwidth(options);
    if (options.target.is_gpu()) return fmt::format("0 {0} {0}", memory);
    return fmt::format("{} {} {}", measure::measure_peak(options, scalar), measure::measure_cache_bandwidth(options),
                       memory);
  }
  if (verb == "open") {
    harness.reset();
    harness.emplace(parse_problem(words.at(2)), parse_options(operand), std::stod(std::string(words.at(3))), compile);
    return "";
  }
  if (!harness) fail(Fault::internal, "no problem is open");
  if (verb == "fingerprint") return harness->fingerprint(operand);
  if (verb == "check") return harness->is_right(operand) ? "right" : "wrong";
  if (verb == "cold" || verb == "warm") {
    const std::optional<double> seconds = harness->seconds(operand, verb == "cold" ? Warmth::cold : Warmth::warm);
    return seconds ? fmt::to_string(*seconds) : std::string(busy_reply);
  }
  verb == "load" ? harness->load(operand) : harness->move();
  return "";
}

}  // namespace

void serve(const Compile& compile) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // or a candidate that hangs would outlive a session that is killed
  const rlimit no_core_files{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_files);
  std::optional<Harness> harness;
  for (std::string request; std::getline(std::cin, request);) {
    std::string reply;
    try {
      reply = "=" + answer(split(request, '\t'), harness, compile);
    } catch (const Error& error) {
      reply = fmt::format("!{}{}", static_cast<int>(error.fault()), error.what());
    }
    std::ranges::replace(reply, '\n', ' ');
    std::cout << reply << '\n' << std::flush;
  }
}

}  // namespace cj::tune
