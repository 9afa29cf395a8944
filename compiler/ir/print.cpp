#include "compiler/ir/print.h"

#include <fmt/ranges.h>

#include "compiler/ir/walk.h"

namespace cj::ir {
namespace {

constexpr std::array op_names{
    "copy",         "add",          "subtract",     "multiply",   "bit_xor",      "bit_and",
    "shift_left",   "shift_right",  "pick_bytes",   "dot_halves", "dot_bytes",    "dot_signed_bytes",
    "dot_bf16",     "divide",       "min",          "max",        "multiply_add", "square_root",
    "round",        "power_of_two", "exponent",     "to_u32",     "from_u32",     "select_less",
    "select_words", "select_equal", "select_evicts"};
constexpr std::array index_op_names{"divide", "modulo", "min", "max"};

std::string name_of(ValueId value) { return fmt::format("v{}", static_cast<int>(value)); }
std::string name_of(Variable variable) { return fmt::format("i{}", static_cast<int>(variable)); }

class Printer {
 public:
  explicit Printer(const Program& program) : program_(program) {}

  std::string print() && {
    for (const Buffer& buffer : program_.buffers) {
      line("buffer {}: {} {}[{}] at {} + {}", buffer.name,
           buffer.is_streamed ? "streamed"
           : buffer.writable  ? "writable"
                              : "constant",
           ir::name_of(buffer.scalar), buffer.elements,
           buffer.argument == shared_memory ? "shared memory" : fmt::format("argument {}", buffer.argument),
           buffer.byte_offset);
    }
    for (const Stage& stage : program_.stages) {
      line("{} {}: task {} of {}{}", stage.phase == Phase::run ? "run" : "prepare", stage.name, name_of(stage.task),
           stage.tasks,
           stage.threads == 0 ? "" : fmt::format(", thread {} of {}", name_of(stage.thread), stage.threads));
      for (const auto& [address, range] : stage.gates)
        line("  only if {} <= {} <= {}", range.min, text(address), range.max);
      print(stage.body);
    }
    return std::move(text_);
  }

 private:
  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    text_.append(2 * depth_, ' ');
    text_ += fmt::format(format, std::forward<Arguments>(arguments)...);
    text_ += '\n';
  }

  std::string text(const Address& address) const {
    return fmt::format("{}[{}]", program_[address.buffer].name, to_string(address.offset));
  }
  template <class Access>
  std::string place(const Access& access) const {
    return (access.is_raw ? "words of " : "") + text(access.address);
  }
  static std::string text(const Condition& condition) {
    const auto& [index, range] = condition;
    return (range.min == Range().min ? "" : fmt::format("{} <= ", range.min)) + to_string(index) +
           (range.max == Range().max ? "" : fmt::format(" <= {}", range.max));
  }
  std::string text(const Matrix& matrix) const {
    return fmt::format("{} {}rows at {} by {} and {}{}", matrix.rows, matrix.is_nudged ? "nudged " : "",
                       text(matrix.first), matrix.row_step, matrix.depth_step,
                       matrix.block_step == 0 ? "" : fmt::format(" in blocks by {}", matrix.block_step));
  }
  std::string typed(ValueId value) const {
    return fmt::format("{}: {}x{}", name_of(value), ir::name_of(program_[value].scalar), program_[value].lanes);
  }
  std::string part(ValueId value, int count) const {
    return count == program_[value].lanes ? "" : fmt::format(" first {}", count);
  }

  void print(const Block& block) {
    ++depth_;
    for (const Statement& statement : block) std::visit([&](const auto& node) { print(node); }, statement.node);
    --depth_;
  }
  void print(const Loop& loop) {
    line("for {} from {} below {}{}", name_of(loop.variable), to_string(loop.begin), to_string(loop.end),
         loop.partition ? ", partitioned" : "");
    print(loop.body);
  }
  void print(const Guard& guard) {
    line("if {}", text(Condition{guard.index, guard.range}));
    print(guard.inside);
    if (guard.outside.empty()) return;
    line("else");
    print(guard.outside);
  }
  void print(const Let& let) {
    line("{} = {}({}, {})", name_of(let.variable), index_op_names[static_cast<int>(let.op)], to_string(let.a),
         to_string(let.b));
  }
  void print(const Constant& constant) { line("{} = {}", typed(constant.result), constant.number); }
  void print(const Fetch& fetch) {
    const Range clamp = program_[fetch.variable];
    line("{} = {}({}, {}, {})", name_of(fetch.variable), fetch.is_trusted ? "within" : "clamp", text(fetch.address),
         clamp.min, clamp.max);
  }
  void print(const Number& number) { line("{} = {}", typed(number.result), to_string(number.index)); }
  void print(const Load& load) {
    if (load.broadcast) {
      line("{} = broadcast {}", typed(load.result), place(load));
    } else {
      line("{} = {}{}", typed(load.result), place(load), part(load.result, load.count));
    }
  }
  void print(const Store& store) {
    line("{} = {}{}", place(store), name_of(store.value), part(store.value, store.count));
  }
  void print(const Compute& compute) {
    std::string operands = name_of(compute.operands[0]);
    for (int i = 1; i < operand_count(compute.op); ++i) operands += ", " + name_of(compute.operands[i]);
    line("{} = {}({})", name_of(compute.result), op_names[static_cast<int>(compute.op)], operands);
  }
  void print(const Shuffle& shuffle) {
    line("{} = shuffle({}, {}; {})", name_of(shuffle.result), name_of(shuffle.operands[0]),
         name_of(shuffle.operands[1]), fmt::join(shuffle.lanes, " "));
  }
  void print(const Prefetch& prefetch) { line("prefetch {} to L{}", text(prefetch.address), prefetch.cache_level); }
  void print(const TileMove& move) {
    const std::string rows = fmt::format("rows at {} by {}", text(move.address), move.row_step);
    move.is_store ? line("{} = tile{}", rows, move.tile) : line("tile{} = {}", move.tile, rows);
  }
  void print(const TileProduct& product) {
    line("tile{} += {}(tile{}, tile{})", product.sums, op_names[static_cast<int>(product.op)], product.a, product.b);
  }
  void print(const Barrier& barrier) {
    line("barrier{}", barrier.spared == 0 ? "" : fmt::format(" sparing {}", barrier.spared));
  }
  void print(const Copy& copy) {
    std::string conditions;
    for (const Condition& condition : copy.conditions) conditions += " if " + text(condition);
    line("copy {} from {} to {}{}", copy.count, text(copy.from), text(copy.to), conditions);
  }
  void print(const MatrixProduct& product) {
    line("{} += {}product({}, {})", name_of(product.result), product.is_of_warpgroup ? "warpgroup_" : "",
         text(product.a), text(product.b));
  }
  void print(const BulkCopy& copy) {
    line("in round {}, copy {} lines of {} to {}", to_string(copy.round), copy.from.lines,
         text(Address{copy.from.buffer, copy.from.offset}), text(copy.to));
    for (size_t i = 0; const auto& [extent, stride, count, first, step, most_shift] : copy.from.axes) {
      const auto& [place, shift] = copy.starts[i++];
      line("  along {} by {}, from {}{}", extent, stride, to_string(place),
           count == 0 ? "" : fmt::format(" of {} places at {} by {}", count, to_string(shift + first), step));
    }
  }
  void print(const OpenRing& ring) { line("open a ring of {} rounds, each of {} copies", ring.length, ring.copies); }
  void print(const Await& await) { line("await round {}", to_string(await.round)); }

  const Program& program_;
  std::string text_;
  size_t depth_ = 0;
};

}  // namespace

std::string to_string(const Index& index) {
  std::string text;
  const auto append = [&](int64_t number, const std::string& variable) {
    if (!text.empty()) text += number < 0 ? " - " : " + ";
    if (text.empty() && number < 0) text += '-';
    const std::string digits = std::to_string(number).substr(number < 0 ? 1 : 0);
    if (digits != "1" || variable.empty()) text += variable.empty() ? digits : digits + "*";
    text += variable;
  };
  for (const auto& [variable, coefficient] : index.terms()) append(coefficient, name_of(variable));
  if (index.constant() != 0 || index.is_constant()) append(index.constant(), "");
  return text;
}

std::string to_string(const Program& program) { return Printer(program).print(); }

}  // namespace cj::ir
