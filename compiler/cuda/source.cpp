#include "compiler/cuda/source.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "compiler/cuda/indices.h"
#include "compiler/cuda/prelude.h"
#include "compiler/ir/walk.h"

namespace cj::cuda {
namespace {

using namespace ir;

constexpr int widest_access_bytes = 16;

const char* type_name(Scalar scalar) {
  return std::array{"float",         "double",     "f16",      "bf16",
                    "unsigned char", "long long",  "unsigned", "unsigned long long",
                    "int",           "signed char"}[static_cast<int>(scalar)];
}

std::string literal(Scalar scalar, double number) {
  if (scalar == Scalar::u32) return fmt::format("{}u", static_cast<std::uint32_t>(number));
  const auto single = static_cast<float>(number);
  if (scalar == Scalar::f32) {
    return std::isfinite(single) ? fmt::format("{:#}f", single)
                                 : fmt::format("__uint_as_float({:#x})", std::bit_cast<std::uint32_t>(single));
  }
  return std::isfinite(number) ? fmt::format("{:#}", number)
                               : fmt::format("__longlong_as_double({:#x})", std::bit_cast<std::uint64_t>(number));
}

/// In terms of the operands {0} to {3}. Overloads choose by type, and NVRTC is told to fuse nothing by itself.
const char* formula(Op op, Scalar scalar) {
  const bool is_single = scalar == Scalar::f32;
  switch (op) {
    case Op::copy: return "{0}";
    case Op::add: return "{0} + {1}";
    case Op::subtract: return "{0} - {1}";
    case Op::multiply: return "{0} * {1}";
    case Op::bit_xor: return "{0} ^ {1}";
    case Op::shift_right: return "{0} >> {1}";
    case Op::bit_and: return "{0} & {1}";
    case Op::shift_left: return "{0} << {1}";
    case Op::to_u32: return "(unsigned)(int){0}";
    case Op::from_u32: return "(float)(int){0}";
    case Op::pick_bytes:
    case Op::dot_halves:
    case Op::dot_bytes:
    case Op::dot_signed_bytes:
    case Op::dot_bf16: fail(Fault::internal, "threads keep one element in a lane");
    case Op::divide: return "{0} / {1}";
    case Op::min: return "{0} < {1} ? {0} : {1}";
    case Op::max: return "{0} > {1} ? {0} : {1}";
    case Op::multiply_add: return "fma({0}, {1}, {2})";
    case Op::square_root: return "sqrt({0})";
    case Op::round: return "rint({0})";
    case Op::power_of_two:
      return is_single ? "{0} != {0} ? {0} : __int_as_float(((int){0} + 127) << 23)"
                       : "{0} != {0} ? {0} : __longlong_as_double((long long)((int){0} + 1023) << 52)";
    case Op::exponent:
      return is_single ? "(__float_as_int({0}) >> 23) - 127" : "(int)(__double_as_longlong({0}) >> 52) - 1023";
    case Op::select_less: return "{0} < {1} ? {2} : {3}";
    case Op::select_words: return "(int){0} < (int){1} ? {2} : {3}";
    case Op::select_equal: return "{0} == {1} ? {2} : {3}";
    case Op::select_evicts: break;
  }
  return "{0} > {1} || {0} != {0} ? {2} : {3}";
}

class StageWriter {
 public:
  StageWriter(const Program& program, const Stage& stage, Needs& needs)
      : program_(program), stage_(stage), needs_(needs), indices_(program), is_declared_(program.types.size()) {
    if (stage.threads == 0) fail(Fault::internal, "stage {} has no threads", stage.name);
    needs.copies |= has_copies_;
    std::map<std::string, int> namesakes;
    for (const BufferId id : buffers_of(stage)) {
      const Buffer& buffer = program[id];
      const int earlier = namesakes[buffer.name]++;
      pointers_[id] = {buffer.name + (earlier == 0 ? "" : std::to_string(earlier + 1)), 1};
      needs.halves |= is_half(buffer.scalar);
    }
  }

  /// Appends the stage's functions to `text`.
  Launch write(const std::string& name, std::string& text) {
    Launch launch{name,         name,           stage_.phase,
                  stage_.tasks, stage_.threads, shared_bytes(program_, stage_) + (has_ring_ ? ring_bytes : 0)};
    write_body();
    std::vector<std::string> parameters, names;
    for (const auto& [id, pointer] : pointers_) {
      const Buffer& buffer = program_[id];
      if (buffer.argument == shared_memory) continue;
      launch.parameters.push_back({buffer.argument, buffer.byte_offset, pointer.alignment});
      parameters.push_back(fmt::format("{}{}* {}{}", buffer.writable ? "" : "const ", type_name(buffer.scalar),
                                       buffer.is_exclusive ? "__restrict__ " : "", pointer.name));
      names.push_back(pointer.name);
    }
    const std::string pointers = fmt::to_string(fmt::join(parameters, ",\n    "));
    std::string maps, references;
    for (size_t i = 0; const TensorMap& map : maps_) {
      const Buffer& buffer = program_[map.buffer];
      launch.parameters.push_back({buffer.argument, buffer.byte_offset + map.offset * bytes_of(buffer.scalar),
                                   MapEncoding::tensor_alignment, MapEncoding(map, buffer.scalar)});
      names.push_back(fmt::format("map{}", i++));
      maps += ",\n    const __grid_constant__ Map " + names.back();
      references += ",\n    const Map& " + names.back();
    }
    const std::string signature = fmt::format("(\n    {}{})", pointers, maps);
    const std::string entry = fmt::format("extern \"C\" __global__ void __launch_bounds__({}) ", stage_.threads);
    text += fmt::format("\n// {} blocks, with {} bytes of shared memory.\n", stage_.tasks, launch.shared_bytes);
    if (!relies_on_alignment_ && !has_ring_) {
      text += fmt::format("{}{}{} {{\n{}}}\n", entry, name, signature, body_);
      return launch;
    }
    launch.narrow_function += "_narrow";
    text += fmt::format("template <bool aligned> INLINE void {}_body(\n    {}{}) {{\n{}}}\n", name, pointers,
                        references, body_);
    for (const std::string& function : {launch.function, launch.narrow_function}) {
      text += fmt::format("{}{}{} {{\n  {}_body<{}>({});\n}}\n", entry, function, signature, name, function == name,
                          fmt::join(names, ", "));
    }
    // It would often spill, and so cost a second compile.
    text = with_all_registers(std::move(text), launch.narrow_function);
    return launch;
  }

 private:
  struct Pointer {
    std::string name;
    int alignment;
  };

  struct OpenLoop {
    Variable variable{INT32_MAX};
    size_t start = 0, indentation = 0;                // of its text
    std::map<std::string, std::string> invariants{};  // their names
  };

  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    body_.append(2 * depth_, ' ');
    body_ += fmt::format(format, std::forward<Arguments>(arguments)...);
    body_ += '\n';
  }

  void write_body() {
    for (const auto& [id, pointer] : pointers_) {
      const Buffer& buffer = program_[id];
      if (buffer.argument == shared_memory)
        line("{0}* const {1} = ({0}*)(shared + {2});", type_name(buffer.scalar), pointer.name, buffer.byte_offset);
    }
    if (has_ring_) line("const unsigned ring = __cvta_generic_to_shared(shared + {});", shared_bytes(program_, stage_));
    line("{} = blockIdx.x;", indices_.declaration(stage_.task));
    line("{} = threadIdx.x;", indices_.declaration(stage_.thread));
    write(stage_.body);
  }

  static std::string name(ValueId value) { return fmt::format("v{}", static_cast<int>(value)); }
  static std::string lane(ValueId value, int number) { return fmt::format("{}[{}]", name(value), number); }
  std::string pointer(const Address& address) const {
    const std::string& base = pointers_.at(address.buffer).name;
    return address.offset == 0 ? base : fmt::format("&{}[{}]", base, indices_.text(address.offset));
  }

  /// The compiler would move no such expression out of a condition, or would take it apart again.
  std::string hoisted(const std::string& expression) {
    if (!loop_.indentation) return expression;
    const auto [entry, is_new] = loop_.invariants.try_emplace(expression, fmt::format("h{}", hoisted_count_));
    if (!is_new) return entry->second;
    ++hoisted_count_;
    body_.insert(loop_.start,
                 fmt::format("{:{}}const auto {} = opaque({});\n", "", loop_.indentation, entry->second, expression));
    return entry->second;
  }

  /// For the asynchronous copies and the matrix units. It leaves the innermost loop one addition, and an offset that
  /// the instruction holds.
  std::string place(const Address& address) {
    const auto [outer, inner] = split(address.offset, loop_.variable);
    const int64_t constant = address.offset.constant(), held = std::abs(constant) < 1 << 20 ? constant : 0;
    const Buffer& buffer = program_[address.buffer];
    const char* const space = buffer.argument == shared_memory ? "shared" : "global";
    const std::string start = hoisted(fmt::format("{}_address({} + ({}))", space, pointers_.at(address.buffer).name,
                                                  indices_.text(outer + (constant - held))));
    return fmt::format("in_{}<{}, {}>({}, {})", space, type_name(buffer.scalar), held, start, indices_.text(inner));
  }

  /// The elements that one instruction moves. A caller's tensor may turn out to be less aligned.
  std::string width(std::initializer_list<const Address*> addresses, int count) {
    const int bytes = bytes_of(program_[(*addresses.begin())->buffer].scalar);
    int64_t elements = std::gcd(count, widest_access_bytes / bytes);
    for (const Address* address : addresses) elements = std::gcd(elements, indices_.divisor_of(address->offset));
    int64_t certain = elements;
    for (const Address* address : addresses) {
      int& alignment = pointers_.at(address->buffer).alignment;
      alignment = std::max(alignment, static_cast<int>(elements) * bytes);
      certain = std::min<int64_t>(certain, program_[address->buffer].alignment / bytes);
    }
    relies_on_alignment_ |= certain < elements;
    return certain == elements ? std::to_string(elements) : fmt::format("aligned ? {} : {}", elements, certain);
  }

  /// Returns whether it is new. NVRTC takes exponential time over initializers that name earlier arrays, so
  /// they are all empty.
  bool declare(ValueId value) {
    if (is_declared_[static_cast<int>(value)]) return false;
    is_declared_[static_cast<int>(value)] = true;
    line("{} {}[{}] = {{}};", type_name(program_[value].scalar), name(value), program_[value].lanes);
    return true;
  }

  template <class Text>
  void assign(ValueId result, const Text& text_of, int first_lane = 0) {
    declare(result);
    std::vector<std::string> lanes;
    for (int i = first_lane; i < program_[result].lanes; ++i)
      lanes.push_back(fmt::format("{} = {};", lane(result, i), text_of(i)));
    if (!lanes.empty()) line("{}", fmt::join(lanes, " "));
  }

  void write(const Block& block) {
    // A block's products by warpgroups are one group, so that a barrier can spare them all.
    std::vector<const Statement*> group;
    std::set<ValueId> sums;
    for (const Statement& statement : block) {
      const auto* const product = std::get_if<MatrixProduct>(&statement.node);
      if (!product || !product->is_of_warpgroup) continue;
      group.push_back(&statement);
      sums.insert(product->result);
    }
    for (const Statement& statement : block) {
      if (!group.empty() && &statement == group.front()) start_products(sums);
      std::visit([&](const auto& node) { write(node); }, statement.node);
      if (!group.empty() && &statement == group.back()) line("commit_products();");
    }
  }
  void start_products(const std::set<ValueId>& sums) {
    for (const ValueId value : sums) line("pin({});", name(value));
    line("start_products();");
    running_sums_.insert(sums.begin(), sums.end());
  }
  void write_nested(const Block& block) {
    ++depth_;
    write(block);
    --depth_;
  }

  void write(const Loop& loop) {
    // Unrolling a short body lets its loads overlap. A long one would only take registers and time to compile.
    constexpr int64_t short_body = 16;
    const bool is_long =
        statement_count(loop.body) > short_body || contains<MatrixProduct>(loop.body) || contains<BulkCopy>(loop.body);
    OpenLoop outer = std::exchange(loop_, {loop.variable, body_.size(), 2 * depth_});
    if (is_long) line("#pragma unroll 1");
    line("for ({0} = {1}; {2} < {3}; ++{2}) {{", indices_.counter(loop), indices_.text(loop.begin),
         IndexWriter::name(loop.variable), indices_.text(loop.end));
    write_nested(loop.body);
    loop_ = std::move(outer);
    line("}}");
  }
  void write(const Guard& first) {
    std::vector<std::string> conditions;
    const Guard* last = nullptr;
    for (const Guard* next = &first; next && (!last || next->outside.empty());) {
      last = next;
      conditions.push_back(indices_.text(Condition{last->index, last->range}));
      next = last->outside.empty() && last->inside.size() == 1 ? std::get_if<Guard>(&last->inside[0].node) : nullptr;
    }
    line("if ({}) {{", fmt::join(conditions, " && "));
    write_nested(last->inside);
    if (!first.outside.empty()) line("}} else {{");
    write_nested(first.outside);
    line("}}");
  }
  void write(const Let& let) { line("{} = {};", indices_.declaration(let.variable), indices_.bind(let)); }
  void write(const Fetch& fetch) {
    const Range clamp = program_[fetch.variable];
    const std::string element = "*" + pointer(fetch.address);
    if (const Buffer& buffer = program_[fetch.address.buffer]; buffer.alignment < bytes_of(buffer.scalar))
      fail(Fault::internal, "a GPU cannot fetch from {}, which may be misaligned", buffer.name);
    const std::string number = is_real(program_[fetch.address.buffer].scalar)
                                   ? fmt::format("fabs({0}) < 0x1p63 ? (long long){0} : {1}LL", element, clamp.min)
                                   : "(long long)" + element;
    line("{} = min(max({}, {}LL), {}LL);", indices_.declaration(fetch.variable), number, clamp.min, clamp.max);
  }
  void write(const Constant& constant) {
    if (declare(constant.result) && std::bit_cast<std::uint64_t>(constant.number) == 0) return;
    assign(constant.result, [&](int) { return literal(program_[constant.result].scalar, constant.number); });
  }
  void write(const Number& number) {
    assign(number.result, [&](int) {
      return fmt::format("({})({})", type_name(program_[number.result].scalar), indices_.text(number.index));
    });
  }
  void write(const Load& load) {
    write(Constant{load.result, 0});
    line("load<{}, {}>({}, {});", load.count, width({&load.address}, load.count), name(load.result),
         pointer(load.address));
    if (load.broadcast) assign(load.result, [&](int) { return lane(load.result, 0); }, 1);
  }
  void write(const Store& store) {
    line("store<{}, {}>({}, {});", store.count, width({&store.address}, store.count), pointer(store.address),
         name(store.value));
  }
  void write(const Compute& compute) {
    const auto [a, b, c, d] = compute.operands;
    const Scalar scalar = program_[compute.result].scalar;
    assign(compute.result, [&, a = a, b = b, c = c, d = d](int i) {
      const std::string text =
          fmt::format(fmt::runtime(formula(compute.op, scalar)), lane(a, i), lane(b, i), lane(c, i), lane(d, i));
      return compute.op == Op::exponent ? fmt::format("({})({})", type_name(scalar), text) : text;
    });
  }
  void write(const Shuffle& shuffle) {
    const int lanes = program_[shuffle.operands[0]].lanes;
    const auto source = [&](int i) {
      return lane(shuffle.operands[shuffle.lanes[i] / lanes], shuffle.lanes[i] % lanes);
    };
    assign(shuffle.result, source);
  }
  void write(const Prefetch&) {}
  template <class Node>
    requires std::same_as<Node, TileMove> || std::same_as<Node, TileProduct>
  void write(const Node&) {
    fail(Fault::internal, "threads have no tiles");
  }
  void write(const Barrier& barrier) {
    if (!running_sums_.empty()) line("wait_for_products<{}>();", barrier.spared);
    for (; barrier.spared == 0 && !running_sums_.empty(); running_sums_.erase(running_sums_.begin()))
      line("pin({});", name(*running_sums_.begin()));
    line("{}__syncthreads();", has_copies_ ? fmt::format("wait_for_copies<{}>(); ", barrier.spared) : "");
  }
  void write(const Copy& copy) {
    const std::string to = place(copy.to), from = place(copy.from);
    const std::string reads =
        indices_.text(copy.conditions, loop_.variable, std::bind_front(&StageWriter::hoisted, this));
    line("copy<{}, {}>({}, {}, {});", copy.count, width({&copy.to, &copy.from}, copy.count), to, from, reads);
  }
  void write(const MatrixProduct& product) {
    const auto& [sums, a, b, is_of_warpgroup] = product;
    const std::string rows = place(a.first), columns = place(b.first);
    if (is_of_warpgroup)
      return line("{}({}, {}, {});", needed(define_product(program_, product)), name(sums), rows, columns);
    needs_.matrices = true;
    const auto shape = [](const Matrix& matrix) {
      return fmt::format("Matrix<{}, {}, {}, {}>", matrix.rows, matrix.row_step, matrix.depth_step, matrix.is_nudged);
    };
    line("add_product<{}, {}>({}, {}, {});", shape(a), shape(b), name(sums), rows, columns);
  }

  std::string needed(Definition definition) {
    needs_.of_hopper[definition.name] = std::move(definition.text);
    return definition.name;
  }
  void write(const OpenRing& ring) {
    ring_ = ring;
    line("open_ring<aligned, {}, {}>(ring);", ring.copies, ring.length);
  }
  void write(const Await& await) { line("await<aligned, {}>(ring, {});", ring_.length, indices_.text(await.round)); }
  // Each copy of a round falls to another warp, since it takes a thread some hundred cycles.
  void write(const BulkCopy& copy) {
    const TensorMap& map = copy.from;
    const size_t number = std::ranges::find(maps_, map) - maps_.begin();
    if (number == maps_.size()) maps_.push_back(map);
    std::string coordinates, shifts, axes;
    for (size_t i = 0; const auto& [extent, stride, count, first, step, most_shift] : map.axes) {
      const auto& [place, shift] = copy.starts[i];
      coordinates += ", " + indices_.text(place * step + first);
      if (count > 0) shifts += ", " + indices_.text(shift);
      if (i++ > 0)
        axes += fmt::format(", Axis<{}, {}, {}, {}, {}>{{int({}), int({})}}", extent, stride, count, first, step,
                            indices_.text(place), indices_.text(shift));
    }
    line("if constexpr (!aligned) {{");
    line("  gather_lines<{}, {}, {}>({}, {}, {}{});", map.lines, stage_.threads, map.axes[0].extent, pointer(copy.to),
         pointer({map.buffer, map.offset}), indices_.text(copy.starts[0].place), axes);
    line("}} else if (threadIdx.x == {}) {{", bulk_copies_++ % ring_.copies * warp_threads % stage_.threads);
    line("  const unsigned barrier = ring + (unsigned)({}) % {} * 8;", indices_.text(copy.round), ring_.length);
    line("  expect_bytes(barrier, {});", map.lines * line_bytes);
    line("  {}({}, map{}, barrier{}{});", needed(define_bulk_copy(map)), pointer(copy.to), number, coordinates, shifts);
    line("}}");
  }

  const Program& program_;
  const Stage& stage_;
  Needs& needs_;
  IndexWriter indices_;
  std::map<BufferId, Pointer> pointers_;
  std::vector<bool> is_declared_;  // by ValueId
  const bool has_copies_ = contains<Copy>(stage_.body), has_ring_ = contains<OpenRing>(stage_.body);
  bool relies_on_alignment_ = false;
  std::string body_;
  size_t depth_ = 1;
  OpenLoop loop_;  // the innermost
  int hoisted_count_ = 0;
  OpenRing ring_{1, 1};
  int bulk_copies_ = 0;
  std::vector<TensorMap> maps_;
  std::set<ValueId> running_sums_;  // to which a warpgroup may still be adding
};

}  // namespace

std::string with_all_registers(std::string text, std::string_view function) {
  const size_t end = text.find(fmt::format(") {}(", function));
  return text.compare(end - 3, 3, ", 1") == 0 ? text : text.insert(end, ", 1");
}

Source write_source(std::span<const Program> programs) {
  Source source;
  Needs needs;
  for (const Program& program : programs) {
    for (const Stage& stage : program.stages) {
      const std::string name = fmt::format("{}_{}", stage.name, source.launches.size());
      source.launches.push_back(StageWriter(program, stage, needs).write(name, source.text));
    }
  }
  source.text = prelude(needs) + source.text;
  return source;
}

}  // namespace cj::cuda
