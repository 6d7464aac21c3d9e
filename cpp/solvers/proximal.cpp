#include "solvers/proximal.hpp"

#include <algorithm>
#include <cmath>

#include "solvers/penalized.hpp"
#include "support/linalg.hpp"

namespace groupmtl {
namespace {

// The first envelope follows a norm down to about a quarter of its argument's typical size.
constexpr double kFirstStiffness = 4;
// A round is solved to this share of the gap that the last one left, and the first as if that were a tenth.
constexpr double kRoundShare = 0.02, kFirstGap = 0.1;
// The certificate is sought once the estimate is this many tolerances, and its slack may take this share.
constexpr double kNearlyDone = 3, kSlackShare = 0.8;
// A larger rho speeds the rounds and slows the steps within them, so it grows only after a slow round: one
// that leaves more than this share of the gap.
constexpr double kGrowth = 2, kSlowRound = 0.2;

// Each entry's modulus of strong convexity, shaped like a point.
Matrix convexity(const Problem& problem, double eps) {
  Matrix ridge = Matrix::Constant(problem.n_features + 1, problem.n_tasks + 1, eps);
  ridge.row(problem.n_features).head(problem.n_tasks) = problem.space.offset_ridge.transpose();
  ridge.col(problem.n_tasks) = problem.space.shared_ridge;
  return ridge;
}

// Newton's method on the intercepts that have no ridge. They are either offsets or the global one, so they do
// not interact. Leaves the problem evaluated at the result.
void solve_free_intercepts(const Problem& problem, const Matrix& ridge, Matrix& point, Matrix& gradient) {
  const Index d = problem.n_features;
  double value = problem.evaluate(point, gradient);
  Matrix free = Matrix::Zero(point.rows(), point.cols()), bends = free;
  free.row(d) = (ridge.row(d).array() == 0 && gradient.row(d).array() != 0).cast<double>();
  // Close to the optimum Newton's method needs two or three, and a one-sided task gains a factor e by each.
  constexpr int kMostSteps = 20;
  for (int i = 0; i < kMostSteps && !free.isZero(0); ++i) {
    problem.hessian_product(problem.curvature(point), free, bends);
    Vector step =
        (free.row(d).array() * gradient.row(d).array() / bends.row(d).array().max(1e-300)).transpose();
    if (step.dot(gradient.row(d).transpose()) <= 1e-22 * value) break;
    // Under a log or logit link a longer step can overshoot without bound, and raise the dual value with it.
    if (problem.bend() == Family::Bend::kBounded || problem.bend() == Family::Bend::kSteep)
      step = step.cwiseMax(-1.0).cwiseMin(1.0);
    point.row(d) -= step.transpose();
    value = problem.evaluate(point, gradient);
  }
}

// The ridge that costs what the penalty does, one diagonal Newton step on the loss from `point`. A constraint
// costs nothing, and gets the ridge that pulls as hard as the loss.
double like_ridge(const Problem& problem, const Envelope& penalty, MatrixView point, const Matrix& gradient) {
  Matrix step(point.rows(), point.cols());
  const Metric ridge{Vector::Constant(problem.n_tasks, penalty.ridge), {}, {}};
  Preconditioner(problem, point, ridge, BlockForm::kDiagonal).solve(gradient, step);
  const Matrix W = deviations(point) - deviations(step);
  const double cost = penalty.exact(W), size = W.norm();
  const double like = (cost > 0 ? cost / size : deviations(gradient).norm()) / size;
  return std::isnormal(like) ? like : 1;
}

}  // namespace

CertifiedDescent solve_proximal(const Problem& problem, Envelope& penalty, Vector& x,
                                const Stopping& stopping, bool certify) {
  const Matrix ridge = convexity(problem, penalty.ridge);
  const Matrix half_inverse = (ridge.array() > 0).select(0.5 / ridge.array(), 0);
  const auto slack = [&](MatrixView gradient) {
    return gradient.cwiseAbs2().cwiseProduct(half_inverse).sum();
  };
  const bool convex = problem.bend() != Family::Bend::kIndefinite;

  Matrix point = as_point(problem, x), gradient(point.rows(), point.cols());
  const auto W = [&] { return deviations(point); };
  // f, once the problem has been evaluated at `point`.
  const auto smooth = [&] {
    return problem.task_losses().sum() + point.cwiseAbs2().cwiseProduct(ridge).sum() / 2;
  };
  const double start = problem.evaluate(point, gradient);
  penalty.start(W(), -deviations(gradient) - penalty.ridge * W(),
                kFirstStiffness * like_ridge(problem, penalty, point, gradient));
  PenalizedObjective objective(problem, penalty);

  CertifiedDescent result{{}, 1, 0};
  Vector iterate = x;
  double primal = INFINITY, dual = 0, estimate = 1;
  for (bool closing = false;;) {
    Stopping inner{kRoundShare * std::max(std::min(estimate, kFirstGap), stopping.tol),
                   stopping.max_iter - result.steps};
    if (closing) {
      inner.is_done = [&](double, const Vector& g) {
        return slack(as_point(problem, g)) <= kSlackShare * stopping.tol * primal;
      };
    }
    const auto steps = static_cast<Index>(minimize(objective, iterate, inner).history.size()) - 1;
    result.steps += std::max<Index>(steps, 1);

    point = as_point(problem, iterate);
    if (closing) solve_free_intercepts(problem, ridge, point, gradient);
    // The penalty's gradient is ridge W + A'U at the next multipliers.
    const Matrix& pull = objective.penalty_gradient();
    const double lagrangian =
        smooth() + (pull - penalty.ridge * W()).cwiseProduct(W()).sum() - penalty.conjugate();
    if (closing) {
      deviations(gradient) += pull;
      dual = std::max(convex ? dual : 0, lagrangian - slack(gradient));
    }

    double value = penalty.round_to_primal(W());
    problem.evaluate(point, gradient);
    value += smooth();
    require(std::isfinite(value), kOverflow);
    if (value < primal) primal = value, as_point(problem, x) = point;
    result.descent.history.push_back(primal);

    // A hundred roundings of the largest terms.
    const double noise = 1e-14 * problem.rounding_scale(start, primal);
    const auto relative = [&](double gap) { return gap > noise && primal > 0 ? gap / primal : 0; };
    const double before = estimate;
    estimate = relative(std::abs(value - lagrangian));
    result.gap = certify ? relative(primal - dual) : estimate;
    result.descent.converged = result.gap <= stopping.tol && (certify || inner.tol <= stopping.tol);
    if (result.descent.converged || result.steps >= stopping.max_iter) return result;
    closing = certify && estimate <= kNearlyDone * stopping.tol;
    penalty.advance(deviations(as_point(problem, iterate)),
                    estimate > std::max(stopping.tol / 2, kSlowRound * before) ? kGrowth : 1);
  }
}

}  // namespace groupmtl
