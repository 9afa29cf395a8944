#include "templates/plan/plan.h"

namespace cj {

std::vector<Query> Query::for_parts(size_t count) const {
  std::vector<Query> queries(count, *this);
  if (!schedule) return queries;
  for (size_t i = 0; const std::string_view part : schedule_parts(*schedule, count)) queries[i++].schedule = part;
  return queries;
}

std::vector<Query> Query::for_group(size_t count) const {
  Query inner = *this;
  if (schedule && schedule->starts_with(group_begin) && schedule->ends_with(group_end) && *schedule != "begin/end")
    inner.schedule = schedule->substr(group_begin.size(), schedule->size() - group_begin.size() - group_end.size());
  return inner.for_parts(count);
}

bool Query::declines(const char* objection) const {
  if (objection && schedule) fail(Fault::invalid, "it does not suit this problem: {}", objection);
  return objection != nullptr;
}

Outline Outline::of(std::string title, Cost own, std::vector<Outline> parts) {
  Outline whole{.title = std::move(title), .cost = std::move(own), .parts = std::move(parts)};
  for (const Outline& part : whole.parts) {
    whole.schedule += (whole.schedule.empty() ? "" : "/") + part.schedule;
    whole.cost.include(part.cost, part.repeats);
  }
  whole.cycles = whole.cost.cycles();
  return whole;
}

}  // namespace cj
