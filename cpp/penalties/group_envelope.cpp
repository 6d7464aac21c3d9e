#include "penalties/group_envelope.hpp"

#include <algorithm>

#include "support/parallel.hpp"

namespace groupmtl {

GroupEnvelope::GroupEnvelope(const MakeProx& make_prox, const Matrix& theta, Index features, double strength)
    : Envelope(strength),
      theta_squares_(theta.rowwise().squaredNorm()),
      disjoint_(((theta.array() > 0).rowwise().count() <= 1).all()) {
  for (Index l = 0; l < theta.cols() && features > 0; ++l) {
    const auto first = static_cast<Index>(task_.size());
    for (Index t = 0; t < theta.rows(); ++t) {
      if (theta(t, l) > 0) task_.push_back(t), theta_.push_back(theta(t, l));
    }
    const Index size = static_cast<Index>(task_.size()) - first;
    if (size > 0) groups_.push_back({make_prox(), first, size, 0});
  }
}

void GroupEnvelope::lift(MatrixView W, Matrix& out) const {
  out.resize(W.rows(), static_cast<Index>(task_.size()));
  for (Index i = 0; i < out.cols(); ++i) out.col(i) = theta_[i] * W.col(task_[i]);
}

void GroupEnvelope::add_adjoint(const Matrix& stacked, double scale, MatrixSlot out) const {
  for (Index i = 0; i < stacked.cols(); ++i) out.col(task_[i]) += scale * theta_[i] * stacked.col(i);
}

double GroupEnvelope::shrink(const Matrix& shifted) {
  nearest_.resizeLike(shifted);
  parallel_for(static_cast<Index>(groups_.size()), cost(shifted.rows(), 0), [&](Index l) {
    auto& [prox, first, size, penalty] = groups_[l];
    penalty = prox->shrink(shifted.middleCols(first, size), rho_, nearest_.middleCols(first, size));
  });
  next_multiplier_ = rho_ * (shifted - nearest_);
  penalty_ = 0;
  for (const Group& group : groups_) penalty_ += group.penalty;
  return penalty_;
}

double GroupEnvelope::evaluate(MatrixView W, MatrixSlot gradient) {
  lift(W, shifted_);
  shifted_ += multiplier_ * (1 / rho_);
  shrink(shifted_);
  gradient = ridge * W;
  add_adjoint(next_multiplier_, 1, gradient);
  return ridge * W.squaredNorm() / 2 + penalty_ + next_multiplier_.squaredNorm() / (2 * rho_);
}

Metric GroupEnvelope::metric(MatrixView W, bool shaped) const {
  Metric metric{Vector::Constant(W.cols(), ridge), {}, Matrix::Zero(shaped ? groups_.size() : 0, W.cols())};
  for (std::size_t l = 0; l < groups_.size(); ++l) {
    const Group& group = groups_[l];
    if (shaped) metric.shapes.push_back(group.prox->shape(shifted_.middleCols(group.first, group.size)));
    const double curvature = shaped ? 1 : group.prox->curvature();
    for (Index i = group.first; i < group.first + group.size; ++i)
      (shaped ? metric.mix(l, task_[i]) : metric.ridge[task_[i]]) += curvature * theta_[i] * theta_[i];
  }
  return metric;
}

double GroupEnvelope::cost(Index features, Index) const {
  double flops = 0;
  for (const Group& group : groups_) flops += group.prox->cost(features, group.size);
  return flops;
}

double GroupEnvelope::exact(MatrixView W) const {
  Matrix stacked;
  lift(W, stacked);
  double total = 0;
  for (const Group& group : groups_) total += group.prox->value(stacked.middleCols(group.first, group.size));
  return total;
}

void GroupEnvelope::start(MatrixView W, MatrixView pull, double stiffness) {
  rho_ = stiffness;
  // The smallest multipliers that add up to the pull.
  lift(Matrix(pull * theta_squares_.cwiseMax(1e-300).cwiseInverse().asDiagonal()), multiplier_);
  lift(W, shifted_);
  shifted_ += multiplier_ * (1 / rho_);
  shrink(shifted_);
  multiplier_ = next_multiplier_;
}

double GroupEnvelope::largest_rho() const {
  double largest = INFINITY;
  for (const Group& group : groups_) largest = std::min(largest, group.prox->largest_rho());
  return largest;
}

void GroupEnvelope::advance(MatrixView, double growth) {
  multiplier_ = next_multiplier_;
  rho_ = std::min(rho_ * growth, largest_rho());
}

double GroupEnvelope::conjugate() const { return next_multiplier_.cwiseProduct(nearest_).sum() - penalty_; }

double GroupEnvelope::round_to_primal(MatrixSlot W) const {
  if (!disjoint_) return exact(W);
  for (Index i = 0; i < nearest_.cols(); ++i) W.col(task_[i]) = nearest_.col(i) / theta_[i];
  return penalty_;
}

}  // namespace groupmtl
