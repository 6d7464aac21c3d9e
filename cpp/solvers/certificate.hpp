// The duality gap of  f(x) + g(A W),  where f is a Problem plus the penalty's ridge on W.
//
// For any multipliers U, the minimum over x of the Lagrangian f(x) + <U, A W> - g*(U) is a dual value. f is
// strongly convex, with the penalty's ridge on W and the problem's ridges elsewhere, so with r the
// Lagrangian's gradient at any x that minimum is at least
//
//     Lagrangian(x) - sum_i r_i^2 / (2 ridge_i).
//
// Intercepts without a ridge are first solved for exactly, which makes their r zero. A loss that is not
// convex has no such bound. The same formula, at the latest point alone, then measures how far that point is
// from stationary.
#pragma once

#include "data/problem.hpp"
#include "penalties/envelope.hpp"
#include "solvers/lbfgs.hpp"

namespace groupmtl {

struct CertifiedDescent {
  // The best primal value at each assessment.
  Descent descent;
  // Primal minus dual, over primal.
  double gap = 1;
  Index steps = 0;
};

// Keeps the best primal point and the best dual value that a solver has shown it.
class Certificate {
 public:
  // Borrows all three. `best` is the flattened start, and is then overwritten by better points.
  Certificate(const Problem& problem, const Envelope& penalty, Vector& best);

  // Takes in a point and the penalty's latest multipliers, for which `pull` is A'U, and returns an estimate
  // of the gap that leaves out the slack. Without `bound` the dual value is left as it was, and the problem
  // must have been evaluated at `point` last.
  double assess(Matrix point, const Matrix& pull, bool bound);

  // The last term of the bound.
  double slack(MatrixView gradient) const { return gradient.cwiseAbs2().cwiseProduct(half_inverse_).sum(); }
  double primal() const { return primal_; }
  double gap() const { return relative(primal_ - dual_); }

  // The problem's value and gradient at the start.
  double start_value;
  Matrix start_gradient;

 private:
  void solve_free_intercepts(Matrix& point, Matrix& gradient) const;
  double smooth_value(const Matrix& point) const;
  double relative(double gap) const;

  const Problem& problem_;
  const Envelope& penalty_;
  Vector& best_;
  // Each entry's modulus of strong convexity, and half its inverse or zero.
  Matrix ridge_, half_inverse_;
  double primal_ = INFINITY, dual_ = 0;
};

}  // namespace groupmtl
