// Problem + Penalty, as an objective for L-BFGS over the flattened point.
#pragma once

#include "solvers/adaptive_preconditioner.hpp"
#include "solvers/lbfgs.hpp"

namespace groupmtl {

// What every objective on a problem leaves to it.
class ProblemObjective : public Objective {
 public:
  double rounding_scale(double start, double value) const override {
    return problem_.rounding_scale(start, value);
  }
  bool is_rough() const override { return problem_.is_rough(); }
  void sharpen() override { problem_.sharpen(); }

 protected:
  explicit ProblemObjective(const Problem& problem) : problem_(problem) {}
  const Problem& problem_;
};

class PenalizedObjective final : public ProblemObjective {
 public:
  // Borrows both. The penalty may change between minimisations.
  PenalizedObjective(const Problem& problem, Penalty& penalty);

  double evaluate(const Vector& x, Vector& gradient) override;
  void prepare_step(const Vector& x) override;
  void precondition(const Vector& gradient, Vector& out) override;
  bool preconditioner_has_scale() const override { return preconditioner_.is_exact(); }

  // At the last evaluation.
  const Matrix& penalty_gradient() const { return penalty_gradient_; }

 private:
  Penalty& penalty_;
  AdaptivePreconditioner preconditioner_;
  Matrix penalty_gradient_;
};

// The leading entries of a vector, as a point.
inline Eigen::Map<const Matrix> as_point(const Problem& problem, const Vector& x) {
  return {x.data(), problem.n_features + 1, problem.n_tasks + 1};
}
inline Eigen::Map<Matrix> as_point(const Problem& problem, Vector& x) {
  return {x.data(), problem.n_features + 1, problem.n_tasks + 1};
}

// Returns the problem's value plus the penalty's; `penalty_gradient` is scratch space.
double evaluate_penalized(const Problem& problem, Penalty& penalty, MatrixView point, MatrixSlot gradient,
                          Matrix& penalty_gradient);

}  // namespace groupmtl
