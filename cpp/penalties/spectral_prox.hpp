// Penalties on the singular values of M. Their prox keeps the singular vectors.
#pragma once

#include "penalties/group_envelope.hpp"

namespace groupmtl {

// lam |M|_*
std::unique_ptr<Prox> trace_norm(double lam);
// lam |M|_*^2
std::unique_ptr<Prox> squared_trace_norm(double lam);
// The constraint that the `count` smallest singular values are zero, though never the largest. It is not
// convex, and its value is zero.
std::unique_ptr<Prox> vanishing_values(Index count);

}  // namespace groupmtl
