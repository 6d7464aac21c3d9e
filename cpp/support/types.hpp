// Matrices are column-major. W is features x tasks, so a task's coefficients are contiguous.
#pragma once

#include <Eigen/Core>
#include <stdexcept>

#include "loops/loops.hpp"

namespace groupmtl {

using Matrix = Eigen::MatrixXd;
using Vector = Eigen::VectorXd;
using MatrixView = Eigen::Ref<const Matrix>;
using MatrixSlot = Eigen::Ref<Matrix>;
using VectorView = Eigen::Ref<const Vector>;
using VectorSlot = Eigen::Ref<Vector>;

// Reaches Python as a ValueError.
inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

}  // namespace groupmtl
