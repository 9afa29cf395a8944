#include "templates/graph/lower/chain_model.h"

namespace cj::graph {
namespace {

constexpr int64_t most_strips = 1024;

/// A step's part of one strip, which stands for all.
Step sample(const Chain& chain, const Rows& rows, int64_t height) {
  const int64_t size = std::max<int64_t>(chain.rows_after(rows, height, 1), 1),
                first = 2 * size < rows.height() ? size : 0;
  return rows.cut(first, first + size).front();
}

/// Whether all the steps go through the tensors between them from start to end, at one pace. If one took them in
/// another order, the others would have to work far ahead, in parts of many sizes.
bool is_in_step(const Chain& chain, int64_t height) {
  std::map<size_t, int> uses;
  for (const Rows& rows : chain.steps()) {
    for (const Place& place : rows.step().places) ++uses[place.storage];
  }
  return std::ranges::all_of(chain.steps(), [&](const Rows& rows) {
    const auto is_a_band = [&](const Place& part, const Place& whole) {
      const auto density = [](const View& view) { return real(count_of(view.shape)) / real(view.span()); };
      return uses[whole.storage] == 1 || !chain.writes(whole.storage) ||
             (part.view.shape != whole.view.shape && density(part.view) > 0.9 * density(whole.view));
    };
    return (rows.images() == chain.leader().images() || rows.count() % chain.leader().count() == 0) &&
           std::ranges::equal(sample(chain, rows, height).places, rows.step().places, is_a_band);
  });
}

}  // namespace

double ChainModel::bytes_of(const Place& place, bool with_gaps) const {
  const int each = place.storage == Chain::row_totals ? 4 : ir::bytes_of(storages_[place.storage].scalar);
  return real(with_gaps ? place.view.span() : std::min(count_of(place.view.shape), place.view.span())) * each;
}

double ChainModel::bytes_of(const Step& step) const {
  double bytes = 0;
  for (const Place& place : step.places) bytes += bytes_of(place);
  return bytes;
}

/// Lower strips cost more, so only the highest that fits each of a few sizes of cache is worth an estimate.
std::vector<int64_t> ChainModel::heights_for(const Chain& chain) const {
  const Rows& leader = chain.leader();
  const std::array sizes{real(target_.l3_share_bytes) / 2, 2 * room(), room(), room() / 2};
  std::vector<int64_t> heights;
  double least = INFINITY;  // of the bytes so far
  for (int64_t strips = 2; strips <= std::min(leader.count(), most_strips) && least > sizes.back();
       strips += ceil_divide(strips, 4)) {
    const int64_t height = strips <= leader.images()
                               ? ceil_divide(leader.images(), strips) * leader.height()
                               : round_up(ceil_divide(leader.height(), ceil_divide(strips, leader.images())), 2);
    if (chain.strips(height) == 1) continue;
    if (!is_in_step(chain, height)) break;
    const double bytes = working_bytes(chain, height);
    if (std::ranges::any_of(sizes, [&](double size) { return bytes <= size && size < least; }))
      heights.push_back(height);
    least = std::min(least, bytes);
  }
  return heights;
}

double ChainModel::working_bytes(const Chain& chain, int64_t height) const {
  std::map<size_t, double> bytes;  // by storage
  for (const Rows& rows : chain.steps()) {
    for (const Place& place : sample(chain, rows, height).places)
      bytes[place.storage] = std::max(bytes[place.storage], bytes_of(place, chain.is_buffered(place.storage)));
  }
  double all = 0;
  for (const auto& [storage, own] : bytes) all += own;
  return all;
}

/// A part's estimate knows only of its own bytes. But the tensors that the chain meets first come from where they
/// did, and the others have to outlast the whole strip.
double ChainModel::cycles_of(const Chain& chain, int64_t height) {
  const double threads = real(target_.threads);
  // Not a thread's share of them, since each step may share out the rows in another way.
  const double strip_bytes = working_bytes(chain, height);
  std::map<size_t, double> written;  // by storage, in one strip
  double all = 0;
  for (const Rows& rows : chain.steps()) {
    const Step& step = rows.step();
    const Step part = sample(chain, rows, height).described();
    const double parts = real(count_of(step.places.back().view.shape)) / real(count_of(part.places.back().view.shape));
    const auto count = [&](const Tally& tally) {
      // A short last part takes about as long as any.
      tally.add(Price::cycle, std::ceil(parts - 0.1) * cycles_of(*part.problem));
      for (size_t i = 0; i < step.places.size(); ++i) {
        const size_t storage = step.places[i].storage;
        const bool is_far = written.try_emplace(storage).second && rows.cuts(i) && !chain.is_buffered(storage);
        const double bytes = parts * bytes_of(part.places[i]) / threads;
        // From where they will be, in place of where the estimate had them.
        tally.meanwhile().fetch(bytes, is_far ? bytes_of(step) / threads : strip_bytes);
        tally.meanwhile().times(-1).fetch(bytes, std::min(bytes_of(part), bytes_of(step)) / threads);
      }
      if (const Place& x = part.places.front(); chain.is_buffered(x.storage))
        tally.step("slide").times(2 * parts).stream(std::max(bytes_of(x) - written[x.storage], 0.0), strip_bytes);
    };
    all += cost_of(target_, count).cycles();
    written[step.places.back().storage] += bytes_of(part.places.back());
  }
  return all;
}

double ChainModel::cycles_of(const Problem& problem) {
  const auto [known, is_new] = estimates_.try_emplace(problem.canonical());
  if (is_new) known->second = problem.candidates(target_, 1).front().cycles;
  return known->second;
}

std::pair<int64_t, double> ChainModel::best_height(const Chain& chain, std::span<const Step* const> whole) {
  // Smaller gains are as often errors of the estimates. Threads also wait for each other after every part.
  const double least_gain = target_.threads == 1 ? 0.05 : 0.1;
  std::pair<int64_t, double> best{0, 0};
  for (const int64_t height : heights_for(chain)) {
    double apart = 0;
    for (const Step* step : whole) apart += cycles_of(*step->problem);
    const double saving = apart - cycles_of(chain, height);
    if (saving > std::max(best.second, least_gain * apart)) best = {height, saving};
  }
  return best;
}

}  // namespace cj::graph
