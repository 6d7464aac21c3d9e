// From a point, as problem.hpp lays it out, to what a fitted model keeps.
#pragma once

#include "support/types.hpp"

namespace groupmtl {

// Writes each task's slopes and intercept in the user's units, and last the population's. That is the mean of
// the tasks that have rows, and those without get it too. `baseline` is the margin at the zero point.
void fitted_coefficients(MatrixView point, VectorView task_rows, VectorView center, VectorView multiplier,
                         double baseline, MatrixSlot out);

}  // namespace groupmtl
