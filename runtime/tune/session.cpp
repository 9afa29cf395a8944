#include "runtime/tune/session.h"

#include <cmath>
#include <numeric>

#include "runtime/specializer.h"
#include "runtime/tune/search.h"
#include "templates/cost.h"

namespace cj::tune {
namespace {

// Shares of the budget: what the searches aim for, and when whatever runs is stopped.
constexpr double planned_share = 0.98, final_share = 1.04;
constexpr double even_share = 0.15;  // for compiling, which takes as long for a small layer
constexpr size_t most_estimates = 400;

/// What a network touches between two runs of a layer. Activations take turns in the same memory.
double network_bytes(const std::vector<cli::ListedProblem>& list) {
  if (list.size() == 1) return 1e18;  // a layer out of its network, which is taken to be large
  double filters = 0, largest = 0;
  for (const cli::ListedProblem& listed : list) {
    filters += real(listed.count) * tensor_bytes(*listed.problem, true);
    largest = std::max(largest, tensor_bytes(*listed.problem));
  }
  return filters + largest;
}

class Session {
 public:
  Session(const std::vector<cli::ListedProblem>& list, const Settings& settings, Observer& observer)
      : settings_(settings),
        observer_(observer),
        latest_(settings.start + planned_share * settings.budget),
        worker_(settings.options, network_bytes(list), settings.start + final_share * settings.budget,
                {[this] { tick(); }, [this](const std::string& text) { note(text); }}) {
    for (const cli::ListedProblem& listed : shard_of(list, settings.shard)) results_.jobs.push_back({listed});
  }

  Results run() {
    append_lines(settings_.path, {}, Durability::cached);  // so that a file that cannot be written fails first
    read_records();
    for (const std::string& text : records_.notes_for({Hardware::of(settings_.options)})) observer_.note(text);
    weigh();
    if (settings_.measures_ceilings) measure_ceilings();
    for (; done_ < queue_.size(); ++done_) {
      Job& job = *queue_[done_].job;
      read_records();
      if (!adopt_record(job)) attempt(job);
      if (!job.lacked_time) observer_.finished(job, done_ + 1, queue_.size());
    }
    return std::move(results_);
  }

 private:
  struct Turn {
    Job* job;
    double weight;
  };

  void tick() {
    if (done_ < queue_.size())
      observer_.progress(*queue_[done_].job, done_, queue_.size(), std::max(end_ - now(), 0.0));
  }
  void note(const std::string& text) { observer_.note(fmt::format("{}: {}", queue_[done_].job->label(), text)); }

  /// Again for each problem, since other sessions may be adding to the file.
  void read_records() {
    if (std::string text = read_file(settings_.path); text != text_)
      records_.add(text_ = std::move(text), settings_.path);
  }

  /// The record that the library would use, unless the cost model has changed its mind since.
  bool adopt_record(Job& job) {
    if (settings_.again) return false;
    Options options = settings_.options;
    options.records = {std::shared_ptr<void>(), &records_};
    const Problem& problem = *job.listed.problem;
    if (records_.of(problem.canonical()).empty()) return false;
    const Plan plan = plan_for(problem, options);
    if (!plan.note.empty() && noted_.insert(plan.note).second) observer_.note(plan.note);
    if (!plan.record || plan.record->untuned.schedule != default_schedule(problem, options)) return false;
    job.record = *plan.record;
    return job.was_recorded = true;
  }

  /// The heaviest go first. A session that resumes takes only the share of the problems that are left.
  void weigh() {
    std::vector<Turn> all;
    double total = 0;
    for (Job& job : results_.jobs) {
      default_schedule(*job.listed.problem, settings_.options);  // throws before any work, if the type is not served
      const double cycles = job.listed.problem->candidates(settings_.options.target, 1).front().cycles;
      total += all.emplace_back(Turn{&job, real(job.listed.count) * (cycles + 1)}).weight;
    }
    for (const auto& [job, weight] : all) {
      if (!adopt_record(*job))
        queue_.push_back({job, (1 - even_share) * weight / total + even_share / real(std::ssize(all))});
    }
    std::ranges::stable_sort(queue_, std::greater(), &Turn::weight);
    end_ = settings_.start + weight_left() * (latest_ - settings_.start);
  }

  double weight_left() const {
    return std::accumulate(queue_.begin() + static_cast<std::ptrdiff_t>(done_), queue_.end(), 0.0,
                           [](double sum, const Turn& turn) { return sum + turn.weight; });
  }

  void measure_ceilings() try {
    if (results_.jobs.empty()) return;
    results_.ceilings = worker_.ceilings(results_.jobs.front().listed.problem->arguments().front().scalar);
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
    const double start = now(), share = (end_ - start) * queue_[done_].weight / weight_left();
    if (start >= latest_) throw Worker::OutOfTime();
    const std::vector<Candidate> ranking = problem.candidates(settings_.options.target, most_estimates);
    constexpr double least_patience = 30;
    worker_.open(problem, ranking.front().schedule, std::max(share, least_patience));
    // A search that is too short finds nothing, so the lightest problems are better left to another session.
    const double least = 2 * worker_.rematch_seconds();
    if (now() + least > latest_) throw Worker::OutOfTime();
    worker_.allow(std::max(start + share, now() + least), latest_);

    const Hardware hardware = Hardware::of(settings_.options);
    std::vector<std::string> earlier;
    for (const Record& record : records_.of(problem.canonical())) {
      if (record.hardware == hardware) earlier.push_back(record.tuned.schedule);
    }
    const Finding finding = search(worker_, ranking, earlier);
    return {problem.canonical(), hardware,           finding.tuned,          finding.untuned,
            finding.runs,        finding.candidates, Record::current_date(), CONVJIT_VERSION};
  }

  const Settings& settings_;
  Observer& observer_;
  double latest_, end_ = 0;
  Worker worker_;
  Results results_;
  std::vector<Turn> queue_;
  size_t done_ = 0;
  std::string text_;
  Records records_;
  std::set<std::string> noted_;
};

}  // namespace

std::string Job::label() const {
  return listed.name.empty() ? fmt::format("line {}", listed.line) : cli::without_controls(listed.name);
}

double tensor_bytes(const Problem& problem, bool only_filters) {
  double bytes = 0;
  for (const Argument& argument : problem.arguments()) {
    if (only_filters ? argument.is_filter() : argument.is_tensor()) bytes += static_cast<double>(argument.bytes());
  }
  return bytes;
}

std::vector<cli::ListedProblem> shard_of(const std::vector<cli::ListedProblem>& list, Shard shard) {
  const auto work = [](const cli::ListedProblem& listed) {
    constexpr double operations_per_byte = 4;
    return real(listed.count) *
           (listed.problem->operations() + operations_per_byte * tensor_bytes(*listed.problem) + 1);
  };
  std::vector<cli::ListedProblem> heaviest_first = list, own;
  std::ranges::stable_sort(heaviest_first, std::greater(), work);
  std::vector<double> loads(std::min(shard.count, std::ssize(list)));
  for (const cli::ListedProblem& listed : heaviest_first) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += work(listed);
    if (lightest - loads.begin() == (shard.number + shard.count - 1) % shard.count) own.push_back(listed);
  }
  std::ranges::stable_sort(own, {}, &cli::ListedProblem::line);
  return own;
}

Results run_session(const std::vector<cli::ListedProblem>& list, const Settings& settings, Observer& observer) {
  return Session(list, settings, observer).run();
}

}  // namespace cj::tune
