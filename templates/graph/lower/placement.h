// Chooses where each node's elements lie. Convolutions write channels-last, and other nodes follow their inputs. A node
// writes straight into the concatenation or the output that it ends up in, and views read their inputs in place.
#pragma once

#include "templates/graph/ir/graph.h"

namespace cj::graph {

/// A stretch of memory that some nodes share.
struct Storage {
  enum class Kind { input, output, literal, temporary };
  Kind kind = Kind::temporary;
  size_t number = 0;  // of the input, the output, or the literal's node
  ir::Scalar scalar = ir::Scalar::f32;
  int64_t elements = 0;
  ir::Phase phase = ir::Phase::run;  // in which it is written

  int64_t bytes() const { return elements * ir::bytes_of(scalar); }
};

struct Place {
  size_t storage = 0;
  View view;

  bool operator==(const Place&) const = default;
};

struct Placement {
  std::vector<Storage> storages;
  std::vector<std::optional<Place>> places;  // by node; none if it is inlined or not needed

  /// New memory that a view covers from its start.
  Place add(const Storage& storage, View view);
};

Placement place_nodes(const Graph& graph, const std::vector<Ids>& readers, const std::vector<bool>& is_inlined);

/// The part of a concatenation that each of its inputs fills.
std::vector<Place> parts_of(const Graph& graph, const Node& concat, const Place& whole);
/// Also of a table of indices.
ir::Scalar inner_scalar(Element element);

}  // namespace cj::graph
