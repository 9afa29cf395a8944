#include "templates/conv/sparse/route.h"

#include "templates/conv/solvers/solvers.h"
#include "templates/conv/winograd/screen.h"
#include "templates/operator/sweep.h"

namespace cj::conv {
namespace {

Plan best_dense(const Convolution& conv, const Target& target) {
  return screened(conv, target, solve(conv, target, {})).front();
}

}  // namespace

Outline Route::outline(double density) const {
  if (is_whole()) return whole();
  const Pieces pieces(sparse, target, piece_bytes, scatters);
  const Convolution conv = prepared(pieces.largest()).conv;
  if (scatters && !can_scatter(sparse, conv)) return {{.cycles = INFINITY}};
  const double repeats = pieces.count() * pieces.grid().largest_share();
  const double sources = volume((sparse.is_anchored_in_y() ? conv.x : conv.y).extents),
               weights = volume(conv.w.extents);
  const Target alone = target.with_threads(1);
  const Cost own = cost_of(alone, [&](const Tally& tally) {
    const Tally expanding = tally.times(repeats).step("source");
    if (conv.result == Result::w) tally.times(repeats).step("sink").add(Price::arithmetic, weights);
    if (expands_filter()) count_expansion(expanding, weights, filter_density);
    if (scatters) return count_scatter(tally.times(repeats), sparse, conv, density * sources);
    if (!sparse.has_sparse_activations()) return;
    count_expansion(expanding, sources, density);
    expanding.overflow(sources * conv.element_bytes());
  });
  std::vector<Outline> parts;
  if (!scatters) parts.emplace_back(best_dense(conv, alone)).repeats = repeats;
  return Outline::of(name(), own, parts);
}

void Route::write(const SparseMemory& memory) const {
  if (is_whole()) return whole().write(memory.dense);
  const std::span<ir::Stage> stages = memory.builder.stages_of([&] { write_pieces(memory); });
  if (sparse.conv.is_filter_constant) return;
  for (ir::Stage& stage : stages) stage.phase = ir::Phase::run;
}

Plan Route::whole() const {
  Convolution conv = sparse.conv;
  conv.filter_density = filter_density;
  return best_dense(conv, target);
}

Piece Route::prepared(Piece piece) const {
  Convolution& conv = piece.conv;
  conv.filter_density = filter_density;
  if (conv.result == Result::w) {
    conv.w = partial_layout();
    conv.epilogue = {};
  } else if (!expands_filter()) {
    conv.is_filter_constant = true;  // for as long as a call lasts, so all pieces share its packing
  }
  return piece;
}

void Route::write_pieces(const SparseMemory& memory) const {
  Builder& builder = memory.builder;
  const Pieces pieces(sparse, target, piece_bytes, scatters);
  const int64_t tasks = pieces.grid().tasks();
  if (sparse.conv.result != Result::w) {
    return pieces.grid().drive(builder, name(), ir::Phase::run, [&](const Grid::Spans& at) {
      builder.within_task([&] { write_piece(memory, prepared(pieces.at(at)), memory.dense.w); });
    });
  }

  // Each task adds its pieces' gradients in f64, so that errors do not grow with their number.
  const Layout flat = dense_layout({1, 1, 1, 1, partial_layout().span()}, channels_first);
  const Address all_totals = builder.scratch("totals", ir::Scalar::f64, checked_multiply(tasks, flat.span()));
  const auto totals = [&](const Index& task, const Layout& layout) {
    return Tensor{&builder, all_totals + task * flat.span(), layout};
  };
  builder.stage(name(), ir::Phase::run, tasks, [&](const Index& task) {
    const Tensor partial = task_buffer(builder, "partial", sparse.conv.scalar, flat);
    clear_box(target, ir::Scalar::f64, totals(task, flat), Box(flat.extents));
    pieces.grid().for_each_box(builder, task, [&](const Grid::Spans& at) {
      builder.within_task([&] { write_piece(memory, prepared(pieces.at(at)), partial.base); });
      copy_box(target, ir::Scalar::f64, partial, Box(flat.extents), totals(task, flat), 1);
    });
  });
  const Sweep sweep{builder, target, ir::Scalar::f64, Sweep::usual_elements(target)};
  sweep.regions("add_tasks", sparse.conv.w, {}, [&](const Region& region) {
    const Tensor first = totals(0, partial_layout());
    builder.loop(1, tasks, [&](const Index& task) {
      copy_box(target, sweep.scalar, totals(task, first.layout), region.box, first, 1);
    });
    memory.dense.with(sparse.conv, target).result.finish(target, sweep.scalar, first, region.box);
  });
}

void Route::write_piece(const SparseMemory& memory, const Piece& piece, const Address& filter) const {
  const bool in_y = sparse.is_anchored_in_y();
  const auto expand = [&](Address& start, const std::optional<Csr>& csr, const Box& box, bool is_read_dense) {
    if (csr && is_read_dense) start = csr->expanded(target, sparse.conv.scalar, box);
  };
  Memory part = memory.dense.from(sparse.conv, piece.x.origin, {}, piece.y.origin);
  part.w = filter;
  expand(part.x, memory.x, piece.x, !scatters || !in_y);
  expand(part.y, memory.y, piece.y, !scatters || in_y);
  expand(part.w, memory.w, piece.w, expands_filter());
  if (!sparse.conv.is_filter_constant) part.packed_argument = memory.builder.scratch_argument();
  const Target alone = target.with_threads(1);
  const std::optional<Csr>& source = in_y ? memory.x : memory.y;
  if (scatters && source) return scatter(sparse, part.with(piece.conv, alone), *source, in_y ? piece.x : piece.y);
  best_dense(piece.conv, alone).write(part);
}

}  // namespace cj::conv
