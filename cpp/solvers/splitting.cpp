#include "solvers/splitting.hpp"

#include <algorithm>
#include <cmath>

#include "solvers/anderson.hpp"
#include "solvers/penalized.hpp"
#include "solvers/proximal.hpp"

namespace groupmtl {
namespace {

// Beyond 1 a sweep is longer, and from 2 on the iteration need not converge.
constexpr double kRelaxation = 1.8;
// The sweeps give way once the squared residual has not fallen to this share within so many.
constexpr double kProgress = 0.25;
constexpr Index kPatience = 10;
// Where groups overlap, the primal value errs in proportion to the residual rather than to its square, so
// rho is raised by this factor to close the residual sooner.
constexpr double kOverlapStiffness = 6;
// One rho cannot suit features whose curvatures exceed the typical one by more than this factor.
constexpr double kWidestUnits = 300;
// A factorisation may cost as much as this many steps without one: about half of those that a fit takes.
constexpr double kDearestBlocks = 40;
// The gap is assessed once it is predicted to be this share of the tolerance.
constexpr double kSafeShare = 0.8;

bool has_exact_blocks(const Problem& problem, const GroupEnvelope& penalty) {
  const BlockPlan plan(problem);
  const double step_cost = problem.data().pass_cost() + penalty.cost(problem.n_features, problem.n_tasks);
  // The row space has only a stand-in for the shared column.
  const bool is_exact =
      plan.form == BlockForm::kDense || (plan.form == BlockForm::kRowSpace && problem.space.shared.isZero(0));
  return is_exact && plan.build_cost <= kDearestBlocks * step_cost;
}

// The loss's curvature along a typical coefficient of a typical task, or zero if none is typical.
double typical_curvature(const Problem& problem, MatrixView point) {
  Matrix spread, lean;
  problem.task_moments(problem.curvature(point), spread, lean);
  const Vector by_feature = spread.topRows(problem.n_features).rowwise().mean();
  double logs = 0, count = 0;
  for (const double each : by_feature) {
    if (each > 1e-12 * by_feature.maxCoeff()) logs += std::log(each), ++count;
  }
  const double typical = count > 0 ? std::exp(logs / count) : 0;
  return by_feature.maxCoeff() <= kWidestUnits * typical ? typical : 0;
}

CertifiedDescent sweep(const Problem& problem, GroupEnvelope& penalty, Vector& x, const Stopping& stopping,
                       bool certify) {
  const Matrix start = as_point(problem, x);
  const double curvature = typical_curvature(problem, start);
  CertifiedDescent result;
  if (curvature == 0) return result;
  Certificate certificate(problem, penalty, x);
  Matrix slope = certificate.start_gradient;
  const double like = like_ridge(problem, penalty, start, slope);
  deviations(slope) += penalty.ridge * deviations(start);
  // Between two quadratics the splitting is fastest at the geometric mean of their curvatures.
  const double rho = std::sqrt(like) * std::sqrt(curvature + penalty.ridge) *
                     (penalty.is_disjoint() ? 1 : kOverlapStiffness) / penalty.theta_squares().mean();
  if (!std::isnormal(rho)) return result;
  penalty.start(deviations(start), -deviations(slope), rho);
  const Preconditioner inverse(problem, start,
                               {rho * penalty.theta_squares().array() + penalty.ridge, {}, {}},
                               BlockPlan(problem).form);

  Matrix point = start, right = start, shifted, residual;
  Matrix pull(problem.n_features, problem.n_tasks);
  // The augmented Lagrangian's gradient at the start is this, less A'(rho N - U).
  deviations(slope) += rho * deviations(start) * penalty.theta_squares().asDiagonal();
  // Leaves x in `point`, and A W in `residual`.
  const auto minimize_lagrangian = [&](const Matrix& nearest) {
    right = slope;
    residual = penalty.next_multiplier() - rho * nearest;
    penalty.add_adjoint(residual, 1, deviations(right));
    inverse.solve(right, point);
    point = start - point;
    penalty.lift(deviations(point), residual);
  };
  penalty.lift(deviations(start), shifted);
  minimize_lagrangian(shifted);
  shifted = residual + penalty.next_multiplier() / rho;

  // The Lagrangian's gradient is rho A' times the residual, which gives the slack. Where the gap is only
  // estimated, half the penalty's curvature may stand beside the ridge in it.
  const double slack_rate =
      rho * rho * penalty.theta_squares().mean() / (2 * (penalty.ridge + (certify ? 0 : like / 2)));
  double due = stopping.tol * certificate.start_value / (slack_rate + rho), milestone = INFINITY;
  Anderson anderson;
  for (Index stalled = 0;;) {
    check_interrupt();
    penalty.shrink(shifted);
    if (rho > penalty.largest_rho()) return result;
    minimize_lagrangian(penalty.nearest());
    residual -= penalty.nearest();
    const double size = residual.squaredNorm();
    stalled = size < kProgress * milestone ? (milestone = size, 0) : stalled + 1;
    const bool is_last = ++result.steps >= stopping.max_iter || stalled >= kPatience;

    if (size <= due || is_last) {
      pull.setZero();
      penalty.add_adjoint(penalty.next_multiplier(), 1, pull);
      if (!certify) problem.evaluate(point, right);
      const double estimate = certificate.assess(point, pull, certify), primal = certificate.primal();
      result.descent.history.push_back(primal);
      result.gap = certify ? certificate.gap() : estimate + (estimate > 0 ? slack_rate * size / primal : 0);
      result.descent.converged = result.gap <= stopping.tol;
      if (result.descent.converged || is_last) return result;
      due = size * kSafeShare * stopping.tol / result.gap;
    }
    residual *= kRelaxation;
    anderson.advance(Vector::Map(shifted.data(), shifted.size()),
                     Vector::Map(residual.data(), residual.size()));
  }
}

}  // namespace

CertifiedDescent solve_convex_groups(const Problem& problem, GroupEnvelope& penalty, Vector& x,
                                     const Stopping& stopping, bool certify) {
  CertifiedDescent first;
  if (problem.bend() == Family::Bend::kConstant && problem.n_features > 0 &&
      has_exact_blocks(problem, penalty)) {
    first = sweep(problem, penalty, x, stopping, certify);
    if (first.descent.converged || (first.steps > 0 && first.steps >= stopping.max_iter)) return first;
  }
  CertifiedDescent result =
      solve_proximal(problem, penalty, x, {stopping.tol, stopping.max_iter - first.steps}, certify);
  result.steps += first.steps;
  return result;
}

}  // namespace groupmtl
