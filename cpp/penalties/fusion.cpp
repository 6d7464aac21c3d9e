#include "penalties/fusion.hpp"

#include "support/parallel.hpp"

namespace groupmtl {

double FusionEnvelope::sweep(MatrixView W, MatrixSlot gradient, bool keep) {
  gradient = ridge * W;
  stiffness_.setConstant(W.cols(), ridge);
  Vector pull(W.rows());
  double value = 0;
  for (Index t = 0, pair = 0; t < W.cols(); ++t) {
    check_interrupt();
    for (Index u = 0; u < t; ++u, ++pair) {
      pull = rho_ * (W.col(t) - W.col(u)) + multipliers_.col(pair);
      const double length = pull.norm(), share = length > lam_ ? lam_ / length : 1;
      value += share * (1 - share / 2) * length * length;
      gradient.col(t) += share * pull;
      gradient.col(u) -= share * pull;
      stiffness_[t] += share * rho_;
      stiffness_[u] += share * rho_;
      if (keep) multipliers_.col(pair) = share * pull;
    }
  }
  return value / rho_ + ridge * W.squaredNorm() / 2;
}

double FusionEnvelope::exact(MatrixView W) const {
  double total = 0;
  for (Index t = 0; t < W.cols(); ++t) total += (W.leftCols(t).colwise() - W.col(t)).colwise().norm().sum();
  return lam_ * total;
}

void FusionEnvelope::start(MatrixView W, MatrixView pull, double stiffness) {
  // A task's pairs share its stiffness and its pull.
  const Index tasks = W.cols();
  rho_ = stiffness / tasks;
  multipliers_.resize(W.rows(), tasks * (tasks - 1) / 2);
  for (Index t = 0; t < tasks; ++t)
    multipliers_.middleCols(t * (t - 1) / 2, t) = (pull.leftCols(t).colwise() - pull.col(t)) / -tasks;
  advance(W, 1);
}

void FusionEnvelope::advance(MatrixView W, double growth) {
  Matrix gradient(W.rows(), W.cols());
  sweep(W, gradient, true);
  rho_ *= growth;
}

}  // namespace groupmtl
