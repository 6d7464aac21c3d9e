#include "solvers/proximal.hpp"

#include <algorithm>
#include <cmath>

#include "solvers/penalized.hpp"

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

}  // namespace

double like_ridge(const Problem& problem, const Envelope& penalty, MatrixView point, const Matrix& gradient) {
  Matrix step(point.rows(), point.cols());
  const Metric ridge{Vector::Constant(problem.n_tasks, penalty.ridge), {}, {}};
  Preconditioner(problem, point, ridge, BlockForm::kDiagonal).solve(gradient, step);
  const Matrix W = deviations(point) - deviations(step);
  const double cost = penalty.exact(W), size = W.norm();
  const double like = (cost > 0 ? cost / size : deviations(gradient).norm()) / size;
  return std::isnormal(like) ? like : 1;
}

CertifiedDescent solve_proximal(const Problem& problem, Envelope& penalty, Vector& x,
                                const Stopping& stopping, bool certify) {
  Certificate certificate(problem, penalty, x);
  Vector iterate = x;
  const auto point = [&] { return as_point(problem, iterate); };
  const auto W = [&] { return Matrix(deviations(point())); };
  penalty.start(W(), -deviations(certificate.start_gradient) - penalty.ridge * W(),
                kFirstStiffness * like_ridge(problem, penalty, point(), certificate.start_gradient));
  PenalizedObjective objective(problem, penalty);

  CertifiedDescent result;
  double estimate = 1;
  for (bool closing = false;;) {
    Stopping inner{kRoundShare * std::max(std::min(estimate, kFirstGap), stopping.tol),
                   stopping.max_iter - result.steps};
    if (closing) {
      inner.is_done = [&](double, const Vector& g) {
        return certificate.slack(as_point(problem, g)) <= kSlackShare * stopping.tol * certificate.primal();
      };
    }
    const auto steps = static_cast<Index>(minimize(objective, iterate, inner).history.size()) - 1;
    result.steps += std::max<Index>(steps, 1);

    // The penalty's gradient is ridge W + A'U at the next multipliers.
    const double before = estimate;
    estimate = certificate.assess(point(), objective.penalty_gradient() - penalty.ridge * W(), closing);
    result.descent.history.push_back(certificate.primal());
    result.gap = certify ? certificate.gap() : estimate;
    result.descent.converged = result.gap <= stopping.tol && (certify || inner.tol <= stopping.tol);
    if (result.descent.converged || result.steps >= stopping.max_iter) return result;
    closing = certify && estimate <= kNearlyDone * stopping.tol;
    penalty.advance(W(), estimate > std::max(stopping.tol / 2, kSlowRound * before) ? kGrowth : 1);
  }
}

}  // namespace groupmtl
