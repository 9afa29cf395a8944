#include "templates/conv/sparse/route.h"

#include "templates/blocks/copy.h"
#include "templates/conv/backward_data.h"
#include "templates/conv/backward_filter.h"
#include "templates/conv/forward.h"
#include "templates/conv/sparse/scatter.h"
#include "templates/operator/sweep.h"
#include "templates/plan/cost.h"

namespace cj::conv {
namespace {

Candidate best_dense(Result result, const Convolution& conv, const Target& target) {
  if (result == Result::w) return backward_filter_candidates(conv, nullptr, target, 1).front();
  return (result == Result::y ? forward_candidates : backward_data_candidates)(conv, target, 1).front();
}

void write_dense(Result result, const Site& site) {
  const std::string schedule = best_dense(result, site.conv, site.target).schedule;
  if (result == Result::w) return write_backward_filter(site, std::nullopt, schedule);
  (result == Result::y ? write_forward : write_backward_data)(site, schedule);
}

class Plan : Route {
 public:
  explicit Plan(const Route& route) : Route(route), alone_(target) { alone_.threads = 1; }

  double cycles(double density) const {
    if (is_whole()) return best_dense(sparse.result, whole(), target).cycles;
    const Pieces pieces = cut();
    const Piece piece = prepared(pieces.largest());
    const Convolution& conv = piece.conv;
    const double sources = volume((sparse.is_anchored_in_y() ? conv.x : conv.y).extents);
    const double weights = volume(conv.w.extents);
    double cycles = sparse.result == Result::w ? weights / 2
                    : expands_filter()         ? expansion_cycles(weights, weights * filter_density)
                                               : 0;
    if (scatters) {
      const std::optional<ScatterCycles> own = scatter_cycles(sparse, alone_, piece);
      cycles += own ? own->fixed + own->per_entry * density * sources : INFINITY;
    } else {
      cycles += best_dense(sparse.result, conv, alone_).cycles;
      if (sparse.has_sparse_activations())
        cycles +=
            expansion_cycles(sources, density * sources) + overflow_cycles(target, sources * conv.element_bytes());
    }
    return cycles * pieces.count() * pieces.grid().largest_share();
  }

  void write(const SparseSite& site) const {
    if (is_whole()) return write_dense(sparse.result, with_target(site.dense.for_same_memory(whole()), target));
    const std::span<ir::Stage> stages = site.builder.stages_of([&] { write_pieces(site); });
    if (sparse.conv.is_filter_constant) return;
    for (ir::Stage& stage : stages) stage.phase = ir::Phase::run;
  }

 private:
  static Site with_target(Site site, const Target& own) {
    site.target = own;
    return site;
  }

  bool expands_filter() const { return sparse.is_w_sparse && !sparse.conv.is_filter_constant; }
  bool is_whole() const { return sparse.conv.pixels() == 0 || (!sparse.has_sparse_activations() && !expands_filter()); }
  Convolution whole() const {
    Convolution conv = sparse.conv;
    conv.filter_density = filter_density;
    return conv;
  }
  Pieces cut() const { return {sparse, target, piece_bytes, scatters}; }
  Layout partial_layout() const { return dense_layout(sparse.conv.w.extents, sparse.filter_order()); }

  Piece prepared(Piece piece) const {
    Convolution& conv = piece.conv;
    conv.filter_density = filter_density;
    if (sparse.result == Result::w) {
      conv.w = partial_layout();
      conv.accumulate = 0;
    } else if (!expands_filter()) {
      conv.is_filter_constant = true;  // for as long as a call lasts, so all pieces share its packing
    }
    return piece;
  }

  void write_pieces(const SparseSite& site) const {
    Builder& builder = site.builder;
    const Pieces pieces = cut();
    const int64_t tasks = pieces.grid().tasks();
    const auto for_each_piece = [&](const Index& task, const std::function<void(const Piece&)>& body) {
      builder.within_task([&] {
        pieces.grid().for_each_box(builder, task, [&](const Grid::Spans& at) { body(prepared(pieces.at(at))); });
      });
    };
    const std::string name = scatters ? "scatter" : filter_density < 1 ? "pruned_pieces" : "pieces";
    if (sparse.result != Result::w) {
      return builder.stage(name, ir::Phase::run, tasks, [&](const Index& task) {
        for_each_piece(task, [&](const Piece& piece) { write_piece(site, piece, site.dense.w.base); });
      });
    }

    // Each task adds its pieces' gradients in f64, so that errors do not grow with their number.
    const Layout flat = dense_layout({1, 1, 1, 1, partial_layout().span()}, channels_first);
    const Address all_totals = builder.scratch("totals", ir::Scalar::f64, checked_multiply(tasks, flat.span()));
    const auto totals = [&](const Index& task) { return Tensor{&builder, all_totals + task * flat.span(), flat}; };
    builder.stage(name, ir::Phase::run, tasks, [&](const Index& task) {
      const Tensor partial{&builder, builder.task_scratch("partial", sparse.conv.scalar, flat.span()), flat};
      clear_box(target, ir::Scalar::f64, totals(task), Box(flat.extents));
      for_each_piece(task, [&](const Piece& piece) {
        write_piece(site, piece, partial.base);
        copy_box(target, ir::Scalar::f64, partial, Box(flat.extents), totals(task), 1);
      });
    });
    const Sweep sweep{builder, target, ir::Scalar::f64, Sweep::usual_elements(target)};
    sweep.regions("add_tasks", site.dense.w.layout, {}, [&](const Region& region) {
      const auto of = [&](const Index& task) { return Tensor{&builder, totals(task).base, partial_layout()}; };
      builder.loop(1, tasks,
                   [&](const Index& task) { copy_box(target, sweep.scalar, of(task), region.box, of(0), 1); });
      copy_box(target, sweep.scalar, of(0), region.box, site.dense.w, sparse.conv.accumulate);
    });
  }

  void write_piece(const SparseSite& site, const Piece& piece, const Address& filter) const {
    const Site& all = site.dense;
    const bool in_y = sparse.is_anchored_in_y();
    const auto start = [&](const Tensor& tensor, const std::optional<Csr>& csr, const Box& box, bool is_read_dense) {
      return csr && is_read_dense ? csr->expanded(target, sparse.conv.scalar, box) : tensor.at(box.origin);
    };
    Site part = with_target(all.for_same_memory(piece.conv), alone_);
    part.x.base = start(all.x, site.x, piece.x, !scatters || !in_y);
    part.y.base = start(all.y, site.y, piece.y, !scatters || in_y);
    part.w.base = expands_filter() ? start(all.w, site.w, piece.w, true) : filter;
    if (part.bias && all.bias) part.bias->base = all.bias->at(piece.y.origin);
    if (part.residual && all.residual) part.residual->base = all.residual->at(piece.y.origin);
    if (!sparse.conv.is_filter_constant) part.packed_argument = site.builder.scratch_argument();
    const std::optional<Csr>& source = in_y ? site.x : site.y;
    if (scatters && source) return scatter(sparse, part, *source, in_y ? piece.x : piece.y);
    write_dense(sparse.result, part);
  }

  Target alone_;
};

}  // namespace

double Route::cycles(double density) const { return Plan(*this).cycles(density); }
void Route::write(const SparseSite& site) const { Plan(*this).write(site); }

}  // namespace cj::conv
