// BiGMTL's upper level: projected stochastic descent on the memberships theta, which are tasks x groups.
//
// Under `fresh` splits each task's step is scaled by its own recent gradients, so that neither the target's
// units nor a task's size sets its pace. The noise of one fixed split never averages out, and theta would fit
// it. There a task is held to its first group, which it leaves only for a gradient above the usual size.
#pragma once

#include <functional>

#include "support/types.hpp"

namespace groupmtl {

// Returns the mean of the later iterates.
Matrix descend_memberships(Matrix theta, const std::function<Matrix(const Matrix&)>& hypergradient,
                           Index steps, bool fresh);

// The nearest non-negative rows that sum to 1.
Matrix project_on_simplex(Matrix rows);

}  // namespace groupmtl
