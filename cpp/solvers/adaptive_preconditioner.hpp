// Decides which preconditioner is worth building, and when, from operation counts and never from the clock.
//
// An exact one can cost many iterations, and an easy problem is done before it would pay. So unless it is
// cheap, the diagonal form runs until the iterations have cost about as much, and is then replaced only if it
// leaves the loss ill conditioned. Renewals are spaced by their price too, and ever further apart.
// One is put off while the descent is about to end without it.
// Under a steep loss they also come whenever some task's loss has changed so much that its curvature has.
#pragma once

#include <functional>
#include <optional>

#include "solvers/preconditioner.hpp"

namespace groupmtl {

class AdaptivePreconditioner {
 public:
  // Borrows `problem`.
  AdaptivePreconditioner(const Problem& problem, double penalty_cost)
      : problem_(problem), penalty_cost_(penalty_cost) {}

  // Call before each step, at the point last evaluated. `metric(shaped)` is asked for only on a renewal.
  // Returns whether there was one.
  bool advance(MatrixView point, double steps_left, const std::function<Metric(bool)>& metric);
  void solve(MatrixView gradient, MatrixSlot out) const { current_->solve(gradient, out); }
  // The same for unknowns whose deviations reach the problem multiplied by `gain`.
  void solve(MatrixView gradient, double gain, MatrixSlot out) const;
  bool is_exact() const { return exact_; }

 private:
  bool is_outgrown() const;
  double diagonal_condition(MatrixView point, const Vector& ridge) const;

  const Problem& problem_;
  double penalty_cost_;
  std::optional<Preconditioner> current_;
  mutable Matrix scaled_;
  Vector losses_at_renewal_;
  Index steps_ = 0, due_ = 0, renewals_ = 0;
  double interval_ = 0;
  bool exact_ = false;
};

}  // namespace groupmtl
