#include "runtime/tools/tune/session.h"

#include <cmath>
#include <numeric>

#include "runtime/jit/specializer.h"
#include "runtime/tools/tune/search.h"
#include "templates/plan/cost.h"

namespace cj::tune {
namespace {

// Shares of the budget: what the searches aim for, and when whatever runs is stopped.
constexpr double planned_share = 0.98, final_share = 1.04;
constexpr double even_share = 0.15;  // for compiling, which takes as long for a small layer
constexpr size_t most_estimates = 400;

/// What a network touches between two runs of a layer. Activations take turns in the same memory.
double network_bytes(const std::vector<ListedProblem>& list) {
  if (list.size() == 1) return 1e18;  // a layer out of its network, which is taken to be large
  double filters = 0, largest = 0;
  for (const ListedProblem& listed : list) {
    filters += real(listed.count) * tensor_bytes(*listed.problem, true);
    largest = std::max(largest, tensor_bytes(*listed.problem));
  }
  return filters + largest;
}

/// A rough measure of its time, which is the same on any hardware.
double work_of(const ListedProblem& listed) {
  constexpr double operations_per_byte = 4;
  return real(listed.count) * (listed.problem->operations() + operations_per_byte * tensor_bytes(*listed.problem) + 1);
}

class Session {
 public:
  Session(const std::vector<ListedProblem>& list, const Settings& settings, Observer& observer)
      : settings_(settings),
        observer_(observer),
        latest_(settings.start + planned_share * settings.budget),
        worker_(settings.options, network_bytes(list), settings.start + final_share * settings.budget,
                {[this] { tick(); }, [this](const std::string& text) { note(text); }}) {
    for (const ListedProblem& listed : shard_of(list, settings.shard)) {
      if (settings.only.empty() || listed.problem->canonical() == settings.only) results_.jobs.push_back({listed});
    }
    if (results_.jobs.empty() && !settings.only.empty())
      fail(Fault::invalid, "the list does not have '{}'", settings.only);
  }

  Results run() {
    append_lines(settings_.path, {}, Durability::cached);  // so that a file that cannot be written fails first
    read_records();
    for (const std::string& text : records_.notes_for({Hardware::of(settings_.options)})) observer_.note(text);
    std::erase_if(results_.jobs, [&](const Job& job) {
      if (job.listed.problem->is_sparse())
        observer_.note(fmt::format("{}: skipped, since {}", job.label(), sparse_is_not_tuned));
      return job.listed.problem->is_sparse();
    });
    if (settings_.again) round_ = next_round();
    weigh();
    if (settings_.is_dry) return std::move(results_);
    if (settings_.measures_ceilings) measure_ceilings();
    for (; done_ < queue_.size(); ++done_) {
      Job& job = *queue_[done_];
      if (now() < latest_) read_records();
      if (!adopt_record(job)) attempt(job);
      if (!job.lacked_time) observer_.finished(job, done_ + 1, queue_.size());
    }
    return std::move(results_);
  }

 private:
  void tick() {
    if (done_ < queue_.size()) observer_.progress(*queue_[done_], done_, queue_.size(), std::max(end_ - now(), 0.0));
  }
  void note(const std::string& text) { observer_.note(fmt::format("{}: {}", queue_[done_]->label(), text)); }

  /// Again for each problem, since other sessions may be adding to the file.
  void read_records() {
    if (std::string text = read_file(settings_.path); text != text_)
      records_.add(text_ = std::move(text), settings_.path);
  }

  /// The record that the library would use, if any, and whether the cost model still has its default.
  std::pair<const Record*, bool> record_for(const Problem& problem) try {
    if (records_.of(problem.canonical()).empty()) return {};
    Options options = settings_.options;
    options.records = {std::shared_ptr<void>(), &records_};
    const Scheduled plan = plan_for(problem, options);
    if (!plan.note.empty() && noted_.insert(plan.note).second) observer_.note(plan.note);
    return {plan.record, is_settled(plan, problem, options)};
  } catch (const Error&) {
    return {};  // tuning it will fail for the same cause
  }

  bool adopt_record(Job& job) {
    const auto [record, is_settled] = record_for(*job.listed.problem);
    if (!is_settled || record->round < round_) return false;
    job.record = *record;
    return job.was_recorded = true;
  }

  /// The one after the lowest that the list has, so that a session which tunes again can resume too.
  int64_t next_round() {
    std::set<int64_t> rounds;
    for (const Job& job : results_.jobs) {
      if (const Record* record = record_for(*job.listed.problem).first) rounds.insert(record->round);
    }
    return rounds.empty() ? 1 : *rounds.begin() + 1;
  }

  /// The heaviest go first. A session that resumes takes only the share of the problems that are left.
  void weigh() {
    constexpr double estimates_in_budget = 50;  // for each second of it
    const bool can_estimate = real(std::ssize(results_.jobs)) < estimates_in_budget * settings_.budget;
    double total = 0;
    for (Job& job : results_.jobs) {
      const auto cycles = [&] { return job.listed.problem->candidates(settings_.options.target, 1).front().cycles; };
      total += job.share = can_estimate ? real(job.listed.count) * (cycles() + 1) : work_of(job.listed);
    }
    for (Job& job : results_.jobs) {
      job.share = (1 - even_share) * job.share / total + even_share / real(std::ssize(results_.jobs));
      if (!adopt_record(job)) queue_.push_back(&job);
    }
    std::ranges::stable_sort(queue_, std::greater(), &Job::share);
    end_ = settings_.start + share_left() * (latest_ - settings_.start);
  }

  double share_left() const {
    return std::accumulate(queue_.begin() + static_cast<std::ptrdiff_t>(done_), queue_.end(), 0.0,
                           [](double sum, const Job* job) { return sum + job->share; });
  }

  void measure_ceilings() try {
    if (results_.jobs.empty()) return;
    results_.ceilings = worker_.ceilings(results_.jobs.front().listed.problem->scalar());
  } catch (const std::exception&) {
    observer_.note("the ceilings of the roofline could not be measured");
  }

  void attempt(Job& job) {
    try {
      job.record = tune(*job.listed.problem);
    } catch (const Worker::OutOfTime&) {
      job.lacked_time = true;
      job.failure = Error(Fault::invalid, "the budget is too small to tune it");
    } catch (const Error& error) {
      job.failure = error;
    }
    if (job.record) append_lines(settings_.path, {job.record->spell()}, Durability::on_disk);
  }

  Record tune(const Problem& problem) {
    const double start = now();
    if (start >= latest_) throw Worker::OutOfTime();
    const double share = (end_ - start) * queue_[done_]->share / share_left();
    const std::string untuned = default_schedule(problem, settings_.options);
    std::vector<Candidate> ranking = problem.candidates(settings_.options.target, most_estimates);
    // The search starts from the first, and the default passes over plans whose code is too large.
    const double least_cycles = ranking.front().cycles;
    ranking.erase(ranking.begin(), std::ranges::find(ranking, untuned, &Candidate::schedule));
    if (ranking.empty()) ranking.push_back({untuned, least_cycles});
    // A problem that cannot be tuned in the time that is left must not take that time from the others.
    constexpr double least_runs = 50, fastest_clock = 6e9, least_patience = 30;
    if (least_runs * least_cycles / fastest_clock > latest_ - start) throw Worker::OutOfTime();
    worker_.open(problem, untuned, std::min(std::max(share, least_patience), (latest_ - start) / 4));
    const Record* const holder = record_for(problem).first;
    // A search that is too short finds nothing, so the lightest problems are better left to another session.
    const double least = (holder ? 3 : 2) * worker_.rematch_seconds();
    if (now() + least > latest_) throw Worker::OutOfTime();
    worker_.allow(std::max(start + share, now() + least), latest_);

    const Finding finding = search(worker_, ranking, holder ? holder->tuned.schedule : "");
    const bool needs_extensions = ir::is_8_bit(problem.scalar()) ||
                                  finding.tuned.schedule.find("dot=1") != std::string::npos ||
                                  finding.tuned.schedule.find("matrix") != std::string::npos;
    return {problem.canonical(),
            Hardware::of(settings_.options),
            finding.tuned,
            finding.untuned,
            finding.runs,
            finding.candidates,
            Record::current_date(),
            CONVJIT_VERSION,
            std::max(round_, holder ? holder->round + 1 : 1),
            needs_extensions ? settings_.options.narrowed_to(problem.scalar()).target.extensions : Extensions::none};
  }

  const Settings& settings_;
  Observer& observer_;
  double latest_, end_ = 0;
  Worker worker_;
  Results results_;
  std::vector<Job*> queue_;
  size_t done_ = 0;
  int64_t round_ = 1;
  std::string text_;
  Records records_;
  std::set<std::string> noted_;
};

}  // namespace

std::string Job::label() const {
  return listed.name.empty() ? fmt::format("line {}", listed.line) : without_controls(listed.name);
}

double tensor_bytes(const Problem& problem, bool only_filters) {
  double bytes = 0;
  for (const Argument& argument : problem.arguments()) {
    if (only_filters ? argument.is_filter() : argument.is_tensor()) bytes += static_cast<double>(argument.bytes());
  }
  return bytes;
}

std::vector<ListedProblem> shard_of(const std::vector<ListedProblem>& list, Shard shard) {
  std::vector<ListedProblem> heaviest_first = list, own;
  std::ranges::stable_sort(heaviest_first, std::greater(), work_of);
  std::vector<double> loads(std::min(shard.count, std::ssize(list)));
  for (const ListedProblem& listed : heaviest_first) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += work_of(listed);
    if (lightest - loads.begin() == (shard.number + shard.count - 1) % shard.count) own.push_back(listed);
  }
  std::ranges::stable_sort(own, {}, &ListedProblem::line);
  return own;
}

Results run_session(const std::vector<ListedProblem>& list, const Settings& settings, Observer& observer) {
  return Session(list, settings, observer).run();
}

}  // namespace cj::tune
