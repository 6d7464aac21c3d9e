#include "solvers/certificate.hpp"

#include <algorithm>
#include <cmath>

#include "solvers/penalized.hpp"
#include "support/linalg.hpp"

namespace groupmtl {

Certificate::Certificate(const Problem& problem, const Envelope& penalty, Vector& best)
    : problem_(problem),
      penalty_(penalty),
      best_(best),
      ridge_(Matrix::Constant(problem.n_features + 1, problem.n_tasks + 1, penalty.ridge)) {
  ridge_.row(problem.n_features).head(problem.n_tasks) = problem.space.offset_ridge.transpose();
  ridge_.col(problem.n_tasks) = problem.space.shared_ridge;
  half_inverse_ = (ridge_.array() > 0).select(0.5 / ridge_.array(), 0);
  start_gradient.resizeLike(ridge_);
  start_value = problem.evaluate(as_point(problem, best), start_gradient);
}

double Certificate::assess(Matrix point, const Matrix& pull, bool bound) {
  Matrix gradient(point.rows(), point.cols());
  if (bound) solve_free_intercepts(point, gradient);
  const double lagrangian =
      smooth_value(point) + pull.cwiseProduct(deviations(point)).sum() - penalty_.conjugate();
  if (bound) {
    deviations(gradient) += pull + penalty_.ridge * deviations(point);
    const bool convex = problem_.bend() != Family::Bend::kIndefinite;
    dual_ = std::max(convex ? dual_ : 0, lagrangian - slack(gradient));
  }

  double value = penalty_.round_to_primal(deviations(point));
  problem_.evaluate(point, gradient);
  value += smooth_value(point);
  require(std::isfinite(value), kOverflow);
  if (value < primal_) primal_ = value, as_point(problem_, best_) = point;
  return relative(std::abs(value - lagrangian));
}

// Newton's method on the intercepts that have no ridge. They are either offsets or the global one, so they do
// not interact. Leaves the problem evaluated at the result.
void Certificate::solve_free_intercepts(Matrix& point, Matrix& gradient) const {
  const Index d = problem_.n_features;
  double value = problem_.evaluate(point, gradient);
  Matrix free = Matrix::Zero(point.rows(), point.cols()), bends = free;
  free.row(d) = (ridge_.row(d).array() == 0 && gradient.row(d).array() != 0).cast<double>();
  // Close to the optimum Newton's method needs two or three, and a one-sided task gains a factor e by each.
  constexpr int kMostSteps = 20;
  for (int i = 0; i < kMostSteps && !free.isZero(0); ++i) {
    problem_.hessian_product(problem_.curvature(point), free, bends);
    Vector step =
        (free.row(d).array() * gradient.row(d).array() / bends.row(d).array().max(1e-300)).transpose();
    if (step.dot(gradient.row(d).transpose()) <= 1e-22 * value) break;
    // Under a log or logit link a longer step can overshoot without bound, and raise the dual value with it.
    if (problem_.bend() == Family::Bend::kBounded || problem_.bend() == Family::Bend::kSteep)
      step = step.cwiseMax(-1.0).cwiseMin(1.0);
    point.row(d) -= step.transpose();
    value = problem_.evaluate(point, gradient);
  }
}

// f, once the problem has been evaluated at `point`.
double Certificate::smooth_value(const Matrix& point) const {
  return problem_.task_losses().sum() + point.cwiseAbs2().cwiseProduct(ridge_).sum() / 2;
}

double Certificate::relative(double gap) const {
  // A hundred roundings of the largest terms.
  const double noise = 1e-14 * problem_.rounding_scale(start_value, primal_);
  return gap > noise && primal_ > 0 ? gap / primal_ : 0;
}

}  // namespace groupmtl
