#include "solvers/memberships.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "support/linalg.hpp"

namespace groupmtl {

Matrix descend_memberships(Matrix theta, const std::function<Matrix(const Matrix&)>& hypergradient,
                           Index steps, bool fresh) {
  // How far a task's memberships move for a gradient of its usual size.
  constexpr double kStride = 0.1;
  // The smoothed penalty depends on theta^2, so a membership at zero would get no gradient and never return.
  constexpr double kFloor = 0.05;
  // A task that the validation rows say little about should not be moved by its noise, so this share of all
  // tasks' mean square is added to its own.
  constexpr double kQuietShare = 0.01;
  constexpr Index kRecentSteps = 10;
  require(theta.size() > 0 && theta.allFinite() && steps > 0, "The descent needs a finite theta and a step.");

  const Index tasks = theta.rows(), groups = theta.cols();
  const Matrix first = theta;
  Matrix direction = Matrix::Zero(tasks, groups), total = direction;
  Vector power = Vector::Zero(tasks);
  for (Index step = 0; step < steps; ++step) {
    Matrix gradient = hypergradient((1 - kFloor) * theta.array() + kFloor / groups);
    gradient.colwise() -= Vector(gradient.rowwise().mean());
    direction += (gradient - direction) / 2;
    const Vector squares = gradient.cwiseAbs2().rowwise().mean();
    if (fresh) {
      power += (squares - power) / std::min(step + 1, kRecentSteps);
    } else if (step == 0) {
      power.setConstant(squares.mean());
    }
    const double quiet = kQuietShare * power.mean();
    for (Index t = 0; t < tasks; ++t) {
      const double size = std::sqrt(power[t] + quiet), home = first.row(t).maxCoeff();
      for (Index l = 0; l < groups; ++l) {
        const double move = -direction(t, l) / (size > 0 ? size : 1);
        theta(t, l) += kStride * (fresh ? move : std::clamp(move, -2.0, 2.0) + (first(t, l) == home));
      }
    }
    theta = project_on_simplex(std::move(theta));
    if (step >= steps / 2) total += theta;
  }
  return total.rowwise().sum().cwiseInverse().asDiagonal() * total;
}

// The threshold is the largest sorted partial mean.
Matrix project_on_simplex(Matrix rows) {
  require(rows.allFinite(), kOverflow);
  std::vector<double> sorted(rows.cols());
  for (Index t = 0; t < rows.rows(); ++t) {
    for (Index l = 0; l < rows.cols(); ++l) sorted[l] = rows(t, l);
    std::sort(sorted.begin(), sorted.end(), std::greater<>());
    double excess = -1, threshold = -INFINITY;
    for (Index l = 0; l < rows.cols(); ++l) threshold = std::max(threshold, (excess += sorted[l]) / (l + 1));
    rows.row(t) = (rows.row(t).array() - threshold).max(0.0);
  }
  return rows;
}

}  // namespace groupmtl
