#include "runtime/tools/tune/worker.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <sstream>

#include "compiler/support/environment.h"
#include "runtime/tools/measure/timing.h"
#include "templates/problem/fields.h"

namespace cj::tune {

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

Worker::Worker(Options options, double network_bytes, double deadline, Listener listener)
    : options_(std::move(options)),
      network_bytes_(network_bytes),
      deadline_(deadline),
      listener_(std::move(listener)) {}

Worker::Reply Worker::exchange(const std::string& request, double patience) {
  if (!child_) {
    // Candidates would crowd out the user's own entries, and are no layers of the user's program.
    std::vector<std::string> settings{"CONVJIT_CACHE_BYTES=0", "CONVJIT_RECORD=", "CONVJIT_VERBOSE="};
    // Unbound, two spinning threads can share a core for milliseconds.
    if (options_.target.threads > 1 && environment("OMP_PROC_BIND").empty())
      settings.emplace_back("OMP_PROC_BIND=true");
    child_.emplace(std::vector<std::string>{"/proc/self/exe", std::string(worker_flag)}, settings);
  }
  child_->send(request);
  constexpr double tick_seconds = 0.2;
  for (const double end = std::min(now() + patience, deadline_); !child_->has_ended() && now() < end;) {
    listener_.tick();
    const std::optional<std::string> line = child_->receive(std::min(end - now(), tick_seconds));
    if (line && line->starts_with('=')) return {line->substr(1)};
    if (!line || !line->starts_with('!')) continue;
    const Error error(static_cast<Fault>(line->at(1) - '0'), line->substr(2));
    // A GPU's faults outlast their cause.
    if (error.fault() != Fault::invalid) child_.reset();
    return {"", error, error.fault() == Fault::invalid};
  }
  const bool is_late = !child_->has_ended();
  const std::string cause = is_late ? fmt::format("it did not end in {:.1f} s", patience)
                                    : fmt::format("it crashed ({})", printable(child_->last_words()));
  child_.reset();
  if (now() >= deadline_) throw OutOfTime();
  return {"", Error(Fault::internal, cause), false, is_late};
}

std::string Worker::demand(const std::string& request, double patience) {
  const Reply reply = exchange(request, patience);
  if (reply.is_late) throw OutOfTime();
  if (reply.failure) throw Error(*reply.failure);
  return reply.value;
}

Ceilings Worker::ceilings(ir::Scalar scalar) {
  Ceilings all;
  std::istringstream(
      demand(fmt::format("ceilings\t{}\t{}", options_.destination(), static_cast<int>(scalar)), INFINITY)) >>
      all.operations >> all.cache_bytes >> all.memory_bytes;
  return all;
}

void Worker::open(const Problem& problem, const std::string& untuned, double patience) {
  subject_ = {
      fmt::format("open\t{} schedule={}\t{}\t{}", options_.destination(), untuned, problem.canonical(), network_bytes_),
      untuned};
  subject_.opening_seconds = measure::seconds_of([&] { demand(subject_.opening, patience); });
  subject_.checked = {untuned};
  demand("load\t" + untuned, patience);
  subject_.sample_seconds = measure::seconds_of([&] { demand("cold\t" + untuned, patience); });
}

void Worker::allow(double end, double latest) {
  subject_.end = end;
  subject_.latest = latest;
}

double Worker::seconds_left() const { return std::min(subject_.end, subject_.latest) - now(); }

// Nine cold pairs, six warm ones of two runs each, first runs, and then three moves and a check.
double Worker::rematch_seconds() const { return 50 * subject_.sample_seconds + 2 * subject_.opening_seconds; }

void Worker::disqualify(const std::string& schedule, const std::string& cause) {
  if (schedule == subject_.untuned) fail(Fault::internal, "the default schedule, {}, failed: {}", schedule, cause);
  subject_.disqualified.insert(schedule);
  listener_.note(fmt::format("dropped {}: {}", schedule, cause));
}

std::optional<std::string> Worker::ask(std::string_view verb, const std::string& schedule) {
  if (subject_.disqualified.contains(schedule)) return std::nullopt;
  const double start = now();
  // Opening compiles, runs and checks the default, so nothing worth having takes many times as long.
  // Near the deadline, waiting would cost the whole problem.
  const double usual = subject_.opening_seconds, spare = deadline_ - start - rematch_seconds() - usual;
  const Reply reply =
      exchange(fmt::format("{}\t{}", verb, schedule),
               schedule == subject_.untuned ? INFINITY : std::clamp(spare, 0.2 + 2 * usual, 1 + 5 * usual));
  if (!reply.failure) return reply.value;
  if (reply.is_refusal && verb == "fingerprint") return std::nullopt;
  disqualify(schedule, reply.failure->what());
  if (!child_) demand(subject_.opening, INFINITY);
  subject_.end += now() - start;
  return std::nullopt;
}

bool Worker::admit(const std::string& schedule) {
  const std::optional<std::string> fingerprint = ask("fingerprint", schedule);
  return fingerprint && subject_.fingerprints.insert(*fingerprint).second && ask("load", schedule);
}

bool Worker::is_right(const std::string& schedule) {
  if (subject_.checked.insert(schedule).second && ask("check", schedule) == "wrong")
    disqualify(schedule, "its result is wrong");
  return !subject_.disqualified.contains(schedule);
}

double Worker::seconds(const std::string& schedule, Warmth warmth) {
  const double start = now();
  constexpr int least_tries = 5;
  constexpr double least_patience = 0.5;
  std::optional<std::string> number;
  for (int tries = 1; (number = ask(warmth == Warmth::cold ? "cold" : "warm", schedule)) == busy_reply; ++tries) {
    if (tries >= least_tries && now() > start + least_patience)
      fail(Fault::unsupported,
           "the processors are busy with other work, so no timing is sound; tune when they are idle");
  }
  // The machine may grow busy, and the rematch with it.
  if (number && warmth == Warmth::cold) subject_.sample_seconds += (now() - start - subject_.sample_seconds) / 16;
  return number ? std::stod(*number) : INFINITY;
}

void Worker::move() { demand("move\t", INFINITY); }

}  // namespace cj::tune
