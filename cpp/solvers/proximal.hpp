// The driver for Problem + a penalty that offers a prox, in any family: the method of multipliers. Each round
// minimises the penalty's smooth envelope by preconditioned quasi-Newton steps, and its gradient becomes the
// next multiplier. A proximal gradient or proximal Newton step would need the prox in the metric of the
// per-task Hessians, or do without them, and has no closed form when groups overlap.
#pragma once

#include "solvers/certificate.hpp"

namespace groupmtl {

// Improves the flattened point x in place. `stopping.tol` bounds the gap, and `max_iter` all inner steps
// together. `certify` needs a convex penalty with a ridge. Without it the bound's slack is left out, and the
// gap is an estimate that holds once the rounds are solved to `tol`.
CertifiedDescent solve_proximal(const Problem& problem, Envelope& penalty, Vector& x,
                                const Stopping& stopping, bool certify);

// The ridge that costs what the penalty does, one diagonal Newton step on the loss from `point`. A constraint
// costs nothing, and gets the ridge that pulls as hard as the loss.
double like_ridge(const Problem& problem, const Envelope& penalty, MatrixView point, const Matrix& gradient);

}  // namespace groupmtl
