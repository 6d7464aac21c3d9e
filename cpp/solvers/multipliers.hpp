// The method of multipliers for Problem + the groupwise trace norm, to a certified duality gap.
//
// For any U_l with spectral norm at most lam, the minimum over x of the Lagrangian f(x) + sum_l <U_l, W D_l>
// is a dual value. f is strongly convex, with eps on W and the problem's ridges elsewhere, so with g the
// Lagrangian's gradient at any x that minimum is at least
//
//     Lagrangian(x) - sum_i g_i^2 / (2 ridge_i).
//
// Intercepts without a ridge are first solved for exactly, which makes their g zero. A loss that is not
// convex has no such bound. The same formula, at the latest point alone, then measures how far that point is
// from stationary.
//
// Proximal gradient would need no inner solver, but has no closed form when groups overlap, and cannot use
// the per-task preconditioner.
#pragma once

#include "data/problem.hpp"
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
// together. Unless `certify`, the last term of the bound is left out: the gap is then only an estimate, which
// is enough to compare strengths.
CertifiedDescent solve_trace_norm(const Problem& problem, const Matrix& theta, double lam, double eps,
                                  Vector& x, const Stopping& stopping, bool certify);

}  // namespace groupmtl
