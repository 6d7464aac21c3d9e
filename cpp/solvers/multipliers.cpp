#include "solvers/multipliers.hpp"

#include <algorithm>
#include <cmath>

#include "penalties/trace_norm.hpp"
#include "solvers/penalized.hpp"

namespace groupmtl {
namespace {

// The first knee, as a share of a typical singular value.
constexpr double kFirstKnee = 0.25;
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
// not interact. Returns the problem's value at the result.
double solve_free_intercepts(const Problem& problem, const Matrix& ridge, Matrix& point, Matrix& gradient) {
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
  return value;
}

// The root mean square of W's singular values after one diagonal Newton step on the loss.
double typical_singular_value(const Problem& problem, MatrixView point, const Matrix& gradient, double eps) {
  Matrix step(point.rows(), point.cols());
  const Metric ridge{Vector::Constant(problem.n_tasks, eps), {}, {}};
  Preconditioner(problem, point, ridge, BlockForm::kDiagonal).solve(gradient, step);
  return (deviations(point) - deviations(step)).norm() /
         std::sqrt(std::clamp<Index>(problem.n_features, 1, problem.n_tasks));
}

}  // namespace

CertifiedDescent solve_trace_norm(const Problem& problem, const Matrix& theta, double lam, double eps,
                                  Vector& x, const Stopping& stopping, bool certify) {
  const Matrix ridge = convexity(problem, eps);
  const Matrix half_inverse = (ridge.array() > 0).select(0.5 / ridge.array(), 0);
  const auto slack = [&](MatrixView gradient) {
    return gradient.cwiseAbs2().cwiseProduct(half_inverse).sum();
  };

  Matrix point = as_point(problem, x), gradient(point.rows(), point.cols());
  Matrix penalty_gradient(problem.n_features, problem.n_tasks);
  const double start = problem.evaluate(point, gradient);
  const bool convex = problem.bend() != Family::Bend::kIndefinite;
  TraceNormEnvelope envelope(theta, problem.n_features, lam, eps);
  const double knee = kFirstKnee * typical_singular_value(problem, point, gradient, eps);
  envelope.start(deviations(gradient) + eps * deviations(point), lam > 0 && knee > 0 ? lam / knee : 1);
  PenalizedObjective objective(problem, envelope);

  CertifiedDescent result{{}, 1, 0};
  Vector iterate = x;
  double primal = INFINITY, dual = 0, estimate = 1;
  for (bool closing = false;;) {
    Stopping inner{0.02 * std::clamp(estimate, stopping.tol, 0.1), stopping.max_iter - result.steps};
    if (closing) {
      inner.is_done = [&](double, const Vector& g) {
        return slack(as_point(problem, g)) <= 0.8 * stopping.tol * primal;
      };
    }
    const auto steps = static_cast<Index>(minimize(objective, iterate, inner).history.size()) - 1;
    result.steps += std::max<Index>(steps, 1);
    const bool exhausted = result.steps >= stopping.max_iter;

    point = as_point(problem, iterate);
    double lagrangian =
        closing ? solve_free_intercepts(problem, ridge, point, gradient) : problem.evaluate(point, gradient);
    lagrangian += envelope.linearized(deviations(point), penalty_gradient);
    deviations(gradient) += penalty_gradient;
    if (closing) dual = std::max(convex ? dual : 0, lagrangian - slack(gradient));

    double value = envelope.round_to_primal(deviations(point));
    value += problem.evaluate(point, gradient);
    if (value < primal) primal = value, as_point(problem, x) = point;
    result.descent.history.push_back(primal);

    const double noise = 1e-14 * problem.rounding_scale(start, primal);
    const auto relative = [&](double bound) {
      return primal - bound > noise ? (primal - bound) / primal : 0;
    };
    const double before = estimate;
    estimate = primal > 0 ? std::abs(value - lagrangian) / (primal + noise) : 0;
    result.gap = certify ? relative(dual) : estimate;
    result.descent.converged = result.gap <= stopping.tol;
    if (result.descent.converged || exhausted) return result;
    closing = certify && estimate <= 3 * stopping.tol;
    envelope.advance(estimate > std::max(stopping.tol / 2, kSlowRound * before) ? kGrowth : 1);
  }
}

}  // namespace groupmtl
