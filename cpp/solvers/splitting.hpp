// A head start for the method of multipliers, under the squared loss and a convex penalty on groups.
//
// There the augmented Lagrangian is quadratic in x, with a Hessian that never changes, so one factorisation
// gives its exact minimum at any N and U. A round can then shrink to one sweep of Douglas and Rachford's
// splitting, which makes no pass over the data:
//
//     N = prox(M),   U = rho (M - N),   x = argmin f(x) + <U, A W> + rho/2 |A W - N|^2,   M += A W - N.
//
// With Anderson's acceleration about twenty sweeps solve most problems. Unlike the rounds they depend on
// rho, so where they are slow the rounds take over.
#pragma once

#include "penalties/group_envelope.hpp"
#include "solvers/certificate.hpp"

namespace groupmtl {

// As `solve_proximal`, which does all the work where the sweeps do not apply.
CertifiedDescent solve_convex_groups(const Problem& problem, GroupEnvelope& penalty, Vector& x,
                                     const Stopping& stopping, bool certify);

}  // namespace groupmtl
