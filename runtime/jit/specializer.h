// The one path from a problem to code.
#pragma once

#include "compiler/passes/passes.h"
#include "runtime/jit/kernel.h"
#include "runtime/records/records.h"

namespace cj {

/// The cost model's. Throws if the back end lacks the problem's type.
std::string default_schedule(const Problem& problem, const Options& options);

ir::Program lowered_program(const Problem& problem, std::string_view schedule, const Target& target,
                            const passes::Observer& observe = {});

struct Scheduled {
  std::string schedule;
  std::string origin;              // `option`, `model`, or `record FILE:LINE`
  const Record* record = nullptr;  // one of those of the options
  std::string note;                // on a record that no longer builds, if any
  ir::Program program;
};
/// With the schedule that the options name, or else the latest record's that builds, or else the cost model's.
Scheduled plan_for(const Problem& problem, const Options& options, const passes::Observer& observe = {});

/// Whether the plan has a record that was measured against the default of this release.
bool is_settled(const Scheduled& plan, const Problem& problem, const Options& options);

/// A kernel, but for its code.
struct PlannedKernel {
  std::shared_ptr<Kernel> kernel;
  ir::Program program;
};
PlannedKernel plan_kernel(const Problem& problem, const Options& options);
std::shared_ptr<const Kernel> specialize(const Problem& problem, const Options& given);

}  // namespace cj
