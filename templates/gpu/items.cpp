#include "templates/gpu/items.h"

#include <algorithm>
#include <bit>

namespace cj::gpu {
namespace {

struct Vectors {
  Vectors(const Layout& layout, int64_t most)
      : along(layout.fastest(layout.extents)),
        lanes(run_along(layout, along, most)),
        patches(layout, Box().with(along, {0, lanes}).extents) {}

  int along;
  int64_t lanes;
  Patchwork patches;
};

}  // namespace

void Team::combine(const Values& values, const std::function<void(const Values&, const Values&)>& merge) const {
  if (shape.size == 1) return;
  const Type type = values.front().type;
  const int64_t step = shape.is_adjacent ? 1 : task_threads / shape.size;  // from member to member
  builder.with_temporary_memory([&] {
    const Address slots = builder.shared("team", type.scalar, std::ssize(values) * task_threads * type.lanes);
    const auto slot = [&](size_t i, const Index& owner) {
      return slots + (owner + static_cast<int64_t>(i) * task_threads) * type.lanes;
    };
    const auto publish = [&](ir::Range members) {
      builder.guard(member, members, [&] {
        for (size_t i = 0; i < values.size(); ++i) builder.store(values[i], slot(i, thread));
      });
      builder.barrier();
    };
    for (int64_t half = shape.size / 2; half > 0; half /= 2) {
      publish({half, 2 * half - 1});
      builder.guard(member, {0, half - 1}, [&] {
        Values others(values.size());
        for (size_t i = 0; i < values.size(); ++i) others[i] = builder.load(type, slot(i, thread + half * step));
        merge(values, others);
      });
    }
    publish({0, 0});
    for (size_t i = 0; i < values.size(); ++i)
      builder.assign(values[i], builder.load(type, slot(i, thread - member * step)));
    builder.barrier();
  });
}

void Team::add_up(const Values& values, const Monoid& monoid) const {
  constexpr size_t most_at_once = 5;  // which bounds the shared memory
  for (size_t first = 0; first < values.size(); first += most_at_once) {
    const auto some = std::span(values).subspan(first, std::min(most_at_once, values.size() - first));
    combine({some.begin(), some.end()}, [&](const Values& totals, const Values& others) {
      for (size_t i = 0; i < totals.size(); ++i) builder.assign(totals[i], monoid.combine(totals[i], others[i]));
    });
  }
}

void Team::lead(const Builder::Body& body) const {
  builder.guard(std::array{ir::Condition{member, {0, 0}}, has_item}, body);
}

void for_each_item(Builder& builder, const std::string& name, ir::Phase phase, int64_t items, Team::Shape shape,
                   const std::function<void(const Index&, const Team&)>& body) {
  const int64_t teams = task_threads / shape.size, wanted = ceil_divide(items, teams),
                tasks = std::min(wanted, ir::most_tasks);
  builder.stage(name, phase, tasks, task_threads, [&](const Index& task, const Index& thread) {
    const auto digits =
        digits_of(builder, thread, shape.is_adjacent ? std::array{teams, shape.size} : std::array{shape.size, teams});
    builder.loop(ceil_divide(wanted, tasks), [&](const Index& round) {
      const Index number = (round * tasks + task) * teams + digits[shape.is_adjacent ? 0 : 1];
      // The minimum also tells the passes the range of each digit.
      const Index item = items % (tasks * teams) == 0 ? number : builder.min(number, items - 1);
      const ir::Condition has_item{number, {.max = items - 1}};
      if (shape.size > 1) return body(item, {builder, shape, thread, digits[shape.is_adjacent ? 1 : 0], has_item});
      builder.guard(number, has_item.range, [&] { body(item, {builder, shape, thread, 0, {}}); });
    });
  });
}

void for_each_vector(Builder& builder, const std::string& name, ir::Phase phase, const Layout& layout, int64_t lanes,
                     const std::function<void(const Lanes&)>& body) {
  const Vectors vectors(layout, lanes);
  for_each_item(builder, name, phase, vectors.patches.count(), {}, [&](const Index& item, const Team&) {
    body({vectors.patches.origin(builder, item), vectors.along, vectors.lanes});
  });
}

void add_parts(const Tensor& first, ir::Scalar scalar, int64_t parts, int64_t part_step, int64_t lanes,
               const std::function<void(Value, const Lanes&)>& finish, const Monoid& monoid) {
  Builder& builder = *first.builder;
  const Vectors vectors(first.layout, lanes);
  const Type type{scalar, static_cast<int>(vectors.lanes)};
  const auto members =
      static_cast<int64_t>(std::bit_floor(static_cast<std::uint64_t>(std::clamp<int64_t>(parts / 8, 1, 32))));
  for_each_item(builder, "add_parts", ir::Phase::run, vectors.patches.count(), {members},
                [&](const Index& item, const Team& team) {
                  const Point point = vectors.patches.origin(builder, item);
                  const Value sum = builder.constant(type, monoid.identity);
                  builder.loop(ceil_divide(parts, members), [&](const Index& round) {
                    const Index part = round * members + team.member;
                    const Value term = builder.constant(type, monoid.identity);
                    builder.guard(part, {.max = parts - 1}, [&] {
                      builder.assign(term, builder.load(type, first.at(point) + part * part_step));
                    });
                    builder.assign(sum, monoid.combine(sum, term));
                  });
                  team.add_up({sum}, monoid);
                  team.lead([&] { finish(sum, {point, vectors.along, vectors.lanes}); });
                });
}

}  // namespace cj::gpu
