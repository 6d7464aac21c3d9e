// The one driver for Problem + a penalty that offers a prox, in any family: the method of multipliers. Each
// round minimises the penalty's smooth envelope by preconditioned quasi-Newton steps, and its gradient
// becomes the next multiplier. A proximal gradient or proximal Newton step would need the prox in the metric
// of the per-task Hessians, or do without them, and has no closed form when groups overlap.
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
  // The best primal value after each round.
  Descent descent;
  // Primal minus dual, over primal.
  double gap;
  Index steps;
};

// Improves the flattened point x in place. `stopping.tol` bounds the gap, and `max_iter` all inner steps
// together. `certify` needs a convex penalty with a ridge. Without it the last term of the bound is left out,
// and the gap is an estimate that holds once the rounds are solved to `tol`.
CertifiedDescent solve_proximal(const Problem& problem, Envelope& penalty, Vector& x,
                                const Stopping& stopping, bool certify);

}  // namespace groupmtl
