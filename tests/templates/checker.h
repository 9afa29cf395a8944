#pragma once

#include <algorithm>
#include <cmath>
#include <set>

#include "compiler/ir/verify.h"
#include "runtime/jit/specializer.h"
#include "runtime/tools/measure/check.h"
#include "templates/operators.h"
#include "tests/support.h"

namespace cj::test {

/// Tries schedules of one problem on the same data.
class Checker {
 public:
  Checker(const std::string& text, std::string_view options, const Cpu& processor = host())
      : problem_(parse_problem(text)), options_(parse_options(options, processor)) {
    options_.may_fall_back = false;
    // On a CPU, a flat index may name any position of its plane.
    tensors_ = options_.target.is_gpu() ? measure::random_tensors(*problem_, text.size())
                                        : measure::random_tensors(problem_->arguments(), text.size());
  }

  /// Small caches make small problems take the schedules of large ones.
  void shrink_caches() {
    options_.target.l1_bytes = 4 << 10;
    options_.target.l2_bytes = 32 << 10;
    options_.target.l3_share_bytes = 1 << 10;
  }

  /// Makes ties, zeros and, for a maximum, NaNs and infinities common.
  void roughen() {
    if (!tensors_.contains("x") || problem_->canonical().find("pool") == std::string::npos) return;
    const bool is_maximum = problem_->canonical().starts_with("max");
    for (double& x : tensors_["x"])
      x = !is_maximum || (-0.3 < x && x < 1.7) ? std::round(x) : x < 0 ? -INFINITY : x < 2.1 ? NAN : INFINITY;
  }

  /// Gives 8-bit tensors only their extreme values, whose pairs of products overflow 16 bits.
  void saturate() {
    for (const Argument& argument : problem_->arguments()) {
      if (!argument.is_tensor() || argument.is_opaque || !ir::is_8_bit(argument.scalar)) continue;
      const auto [least, most] = ir::range_of(argument.scalar);
      for (double& element : tensors_[argument.name]) element = real(std::fmod(element, 3) == 0 ? least : most);
    }
  }

  void check_all() {
    for (const Candidate& candidate : candidates()) {
      if (!::testing::Test::HasFailure()) check(candidate.schedule);
    }
  }

  void check_each_variant() {
    for (std::set<std::string> seen; const Candidate& candidate : candidates()) {
      if (seen.emplace(variant_name(candidate.schedule)).second) check(candidate.schedule);
    }
  }

  std::vector<Candidate> candidates() const { return problem_->candidates(options_.target, 100000); }

  void check(const std::string& schedule) {
    options_.schedule = schedule;
    SCOPED_TRACE(problem_->canonical() + "  " + options_.canonical());
    std::shared_ptr<const Kernel> kernel;
    ASSERT_NO_THROW(kernel = specialize(*problem_, options_));
    ASSERT_NO_THROW(ir::verify(problem_->build(schedule, options_.target)));
    // QEMU faults on the lanes that a masked load leaves out.
    using enum measure::GuardedMemory::Side;
    ++checks_;
    const measure::Trial trial(kernel, tensors_, !emulator().empty() ? neither : checks_ % 2 == 0 ? start : end);
    if (checks_ == 1) {
      tensors_ = trial.read_all();
      expected_ = measure::reference(*problem_, tensors_);
    }
    ASSERT_NO_THROW(trial.run());
    const measure::Verdict verdict = measure::compare(*kernel, trial, expected_);
    EXPECT_LE(verdict.error, verdict.bound);
    EXPECT_TRUE(measure::keeps_gaps(*kernel, trial));
    for (const Argument& argument : kernel->arguments)
      EXPECT_EQ(expected_.contains(argument.name), argument.role == Role::output && argument.name != "nonzeros");
  }

  bool accepts(const std::string& schedule) const {
    try {
      problem_->build(schedule, options_.target);
      return true;
    } catch (const Error& error) {
      EXPECT_EQ(error.fault(), Fault::invalid) << error.what();
      return false;
    }
  }

 private:
  std::unique_ptr<const Problem> problem_;
  Options options_;
  measure::Arrays tensors_;
  measure::Outputs expected_;
  int checks_ = 0;
};

}  // namespace cj::test
