#include "compiler/ir/builder.h"

#include <algorithm>
#include <utility>

#include "compiler/target/target.h"

namespace cj::ir {

Address Builder::argument(int number, std::string name, Scalar scalar, int64_t elements, bool writable, int alignment) {
  program_.buffers.push_back({std::move(name), scalar, elements, number, 0, writable, "", alignment});
  return {static_cast<BufferId>(program_.buffers.size() - 1), 0};
}

void Builder::may_coincide(const Address& a, const Address& b) {
  for (const BufferId id : {a.buffer, b.buffer}) program_.buffers[static_cast<int>(id)].is_exclusive = false;
}

Address Builder::allocate(int number, std::string name, Scalar scalar, int64_t elements, std::string format) {
  Index start;
  if (part_ && part_->copies > 1 && number != shared_memory) {
    const int64_t slice = round_up(elements, cache_line_bytes / bytes_of(scalar));
    elements = checked_multiply(slice, part_->copies);
    start = part_->copy * slice;
  }
  const Address address = argument(number, std::move(name), scalar, elements, true, cache_line_bytes);
  int64_t& taken = allocated_bytes_[number];
  program_.buffers.back().byte_offset = taken;
  program_.buffers.back().format = std::move(format);
  taken = round_up(checked_add(taken, checked_multiply(elements, bytes_of(scalar))), cache_line_bytes);
  return address + start;
}

void Builder::with_temporary_memory(const Body& body) {
  if (stage_.takes_stages) return body();  // other tasks may still be using it
  const int64_t scratch = allocated_bytes_[scratch_argument_], shared = allocated_bytes_[shared_memory];
  body();
  allocated_bytes_[scratch_argument_] = scratch;
  allocated_bytes_[shared_memory] = shared;
}

Address Builder::task_scratch(std::string name, Scalar scalar, int64_t elements) {
  // Without a gap, a core's prefetcher runs on into the next slice, and takes lines that another core is writing.
  const int64_t gap = stage_.tasks > 1 ? 4096 / bytes_of(scalar) : 0;
  const int64_t slice = round_up(checked_add(elements, gap), cache_line_bytes / bytes_of(scalar));
  return allocate(scratch_argument_, std::move(name), scalar, checked_multiply(slice, stage_.tasks)) +
         Index(stage_.task) * slice;
}

Address Builder::scratch(std::string name, Scalar scalar, int64_t elements) {
  if (stage_.takes_stages) return task_scratch(std::move(name), scalar, elements);
  return allocate(scratch_argument_, std::move(name), scalar, elements);
}

void Builder::append(Statement statement) {
  if (++statements_ > most_statements)
    fail(Fault::unsupported, "the code would have more than the limit of {} statements", most_statements);
  block_.push_back(std::move(statement));
}

Block Builder::nested(const Body& body) {
  Block outer = std::exchange(block_, {});
  const size_t outer_lets = lets_.size();
  if (body) body();
  lets_.resize(outer_lets);
  return std::exchange(block_, std::move(outer));
}

void Builder::stage(std::string name, Phase phase, int64_t tasks, const IndexedBody& body) {
  if (stage_.takes_stages && phase == Phase::run) return loop(tasks, body);
  const Variable task = program_.new_variable({0, tasks - 1});
  const OpenStage outer = std::exchange(stage_, {task, tasks});
  std::vector<Let> outer_lets = std::exchange(lets_, {});
  Block block = nested([&] { body(tasks == 1 ? Index(0) : Index(task)); });
  program_.stages.push_back({std::move(name), phase, tasks, task, std::move(block)});
  lets_ = std::move(outer_lets);
  stage_ = outer;
}

void Builder::within_task(const Body& body) {
  const bool outer = std::exchange(stage_.takes_stages, true);
  body();
  stage_.takes_stages = outer;
}

std::span<Stage> Builder::stages_of(const Body& body) {
  const size_t earlier = program_.stages.size();
  body();
  return std::span(program_.stages).subspan(earlier);
}

void Builder::stage(std::string name, Phase phase, int64_t tasks, int64_t threads,
                    const std::function<void(const Index&, const Index&)>& body) {
  std::vector<Stage>& stages = program_.stages;
  const auto first = stages.begin() + static_cast<ptrdiff_t>(part_ ? part_->first_joinable : stages.size());
  const int64_t all_tasks = checked_multiply(tasks, part_ ? part_->copies : 1);
  if (all_tasks > most_tasks) fail(Fault::invalid, "it has too many tasks for one launch");
  auto stage = std::find_if(first, stages.end(), [&](const Stage& other) {
    return other.name == name && other.phase == phase && other.threads == threads &&
           other.tasks + all_tasks <= most_tasks;
  });
  if (stage == stages.end()) {
    stage = stages.insert(
        first,
        {std::move(name), phase, 0, program_.new_variable({}), {}, threads, program_.new_variable({0, threads - 1})});
  }
  const Range own{stage->tasks, stage->tasks + all_tasks - 1};
  stage->tasks += all_tasks;
  program_.ranges[static_cast<int>(stage->task)] = {0, own.max};
  allocated_bytes_[shared_memory] = 0;
  if (!part_) {
    stage->body = nested([&] { body(tasks == 1 ? Index(0) : Index(stage->task), stage->thread); });
    return;
  }
  part_->first_joinable = stage - stages.begin() + 1;
  Block inside = nested([&] {
    // Later parts widen the task's range, so nothing here may be simplified by it. Copies are the fastest digits,
    // since they read the same memory.
    Index rest = stage->task;
    for (const Variable digit : part_->digits) {
      const int64_t radix = program_[digit].max + 1;
      const Variable quotient = program_.new_variable({0, most_tasks});
      append({Let{digit, IndexOp::modulo, rest, radix}});
      append({Let{quotient, IndexOp::divide, rest, radix}});
      rest = quotient;
    }
    const Variable task = program_.new_variable({0, tasks - 1});
    append({Let{task, IndexOp::modulo, rest, tasks}});
    body(tasks == 1 ? Index(0) : Index(task), stage->thread);
  });
  stage->body.push_back({Guard{stage->task, own, std::move(inside), {}}});
}

void Builder::side_by_side(const std::vector<Part>& parts) {
  const size_t first = program_.stages.size();
  for (const Part& part : parts) {
    OpenPart open{first};
    std::vector<Index> digits;
    for (const int64_t radix : part.radices) {
      digits.push_back(radix == 1 ? Index(0) : open.digits.emplace_back(program_.new_variable({0, radix - 1})));
      open.copy = open.copy * radix + digits.back();
      open.copies = checked_multiply(open.copies, radix);
    }
    if (parts.size() > 1 || open.copies > 1) part_ = std::move(open);
    part.write(digits);
    allocated_bytes_[scratch_argument_] = round_up(argument_bytes(program_, scratch_argument_), cache_line_bytes);
  }
  part_.reset();
}

void Builder::loop(const Index& begin, const Index& end, const IndexedBody& body, bool partition) {
  const Range trips = range_of(end - begin, program_.ranges);
  if (trips.max <= 0) return;
  if (trips == Range{1, 1}) {
    body(begin);
    return;
  }
  const Variable variable =
      program_.new_variable({range_of(begin, program_.ranges).min, range_of(end, program_.ranges).max - 1});
  Block block = nested([&] { body(variable); });
  append({Loop{variable, begin, end, partition, std::move(block)}});
}

void Builder::guard(const Index& index, Range range, const Body& inside, const Body& outside) {
  const Range possible = range_of(index, program_.ranges);
  if (range.contains(possible)) {
    if (inside) inside();
  } else if (intersect(range, possible).empty()) {
    if (outside) outside();
  } else {
    Guard guard{index, range, nested(inside), nested(outside)};
    append({std::move(guard)});
  }
}

void Builder::guard(std::span<const Condition> conditions, const Body& inside) {
  if (conditions.empty()) return inside();
  guard(conditions[0].index, conditions[0].range, [&] { guard(conditions.subspan(1), inside); });
}

Index Builder::let(IndexOp op, const Index& a, const Index& b) {
  const Range range = range_of(op, range_of(a, program_.ranges), range_of(b, program_.ranges));
  if (range.min == range.max) return range.min;
  const auto known =
      std::ranges::find_if(lets_, [&](const Let& let) { return let.op == op && let.a == a && let.b == b; });
  if (known != lets_.end()) return known->variable;
  append({lets_.emplace_back(Let{program_.new_variable(range), op, a, b})});
  return lets_.back().variable;
}

Index Builder::divide(const Index& index, int64_t divisor) {
  return index.granularity() % divisor == 0 ? affine_quotient(index, divisor) : let(IndexOp::divide, index, divisor);
}

Index Builder::modulo(const Index& index, int64_t divisor) {
  if (index.granularity() % divisor == 0) return floor_modulo(index.constant(), divisor);
  if (Range{0, divisor - 1}.contains(range_of(index, program_.ranges))) return index;
  return let(IndexOp::modulo, index, divisor);
}

Index Builder::fetch(Address address, Range clamp) {
  const Variable variable = program_.new_variable(clamp);
  append({Fetch{variable, std::move(address)}});
  return variable;
}

Index Builder::fetch_trusted(Address address, Range range) {
  const Variable variable = program_.new_variable(range);
  append({Fetch{variable, std::move(address), true}});
  return variable;
}

Value Builder::new_value(Type type) {
  if (program_.types.size() == most_values)
    fail(Fault::unsupported, "the code would have more than the limit of {} values", most_values);
  return {this, program_.new_value(type), type};
}

Value Builder::number(Type type, const Index& index) {
  if (index.is_constant()) return constant(type, constant_of(type.scalar, index.constant()));
  const Value result = new_value(type);
  append({Number{result.id, index}});
  return result;
}

Value Builder::constant(Type type, double number) {
  const Value result = new_value(type);
  append({Constant{result.id,
                   type.scalar == Scalar::u32 ? constant_of(type.scalar, static_cast<int64_t>(number)) : number}});
  return result;
}

Value Builder::load(Type type, Address address, int64_t count) {
  const Value result = new_value(type);
  append({Load{result.id, std::move(address), static_cast<int>(count), false}});
  return result;
}

Value Builder::broadcast(Type type, Address address) {
  const Value result = new_value(type);
  append({Load{result.id, std::move(address), 1, true}});
  return result;
}

void Builder::store(Value value, Address address, int64_t count) {
  append({Store{value.id, std::move(address), static_cast<int>(count)}});
}

Value Builder::load_raw(int lanes, Address address, int64_t words) {
  const Value result = new_value({Scalar::u32, lanes});
  append({Load{result.id, std::move(address), static_cast<int>(words), false, true}});
  return result;
}

Value Builder::broadcast_raw(int lanes, Address address) {
  const Value result = new_value({Scalar::u32, lanes});
  append({Load{result.id, std::move(address), 1, true, true}});
  return result;
}

void Builder::store_raw(Value value, Address address, int64_t words) {
  append({Store{value.id, std::move(address), static_cast<int>(words), true}});
}

void Builder::prefetch(Address address, int cache_level) { append({Prefetch{std::move(address), cache_level}}); }

void Builder::copy(Address to, Address from, int64_t count, std::vector<Condition> conditions) {
  std::erase_if(conditions,
                [&](const Condition& condition) { return condition.range.contains(range(condition.index)); });
  append({Copy{std::move(to), std::move(from), static_cast<int>(count), std::move(conditions)}});
}

Value Builder::compute(Op op, Value a, Value b, Value c, Value d) {
  const Type type = op == Op::to_u32         ? Type{Scalar::u32, a.type.lanes}
                    : op == Op::from_u32     ? Type{Scalar::f32, a.type.lanes}
                    : op == Op::select_words ? c.type
                                             : a.type;
  const Value result = new_value(type);
  append({Compute{result.id, op, {a.id, b.id, c.id, d.id}}});
  return result;
}

Value Builder::shuffle(Value a, Value b, std::vector<int> lanes) {
  const Value result = new_value({a.type.scalar, static_cast<int>(lanes.size())});
  append({Shuffle{result.id, {a.id, b.id}, std::move(lanes)}});
  return result;
}

void Builder::assign(Value destination, Value source) {
  append({Compute{destination.id, Op::copy, {source.id, ValueId::none, ValueId::none, ValueId::none}}});
}

void Builder::accumulate(Value sum, Value a, Value b, Op product) {
  if (product == Op::multiply_add && sum.type.scalar == Scalar::u32) return assign(sum, sum + a * b);
  append({Compute{sum.id, product, {a.id, b.id, sum.id, ValueId::none}}});
}

int64_t argument_bytes(const Program& program, int argument) {
  int64_t bytes = 0;
  for (const Buffer& buffer : program.buffers) {
    if (buffer.argument != argument) continue;
    const int64_t end = checked_add(buffer.byte_offset, checked_multiply(buffer.elements, bytes_of(buffer.scalar)));
    bytes = std::max(bytes, end);
  }
  return bytes;
}

}  // namespace cj::ir
