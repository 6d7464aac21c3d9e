#include "penalties/group_envelope.hpp"

#include <algorithm>

#include "support/parallel.hpp"

namespace groupmtl {

GroupEnvelope::GroupEnvelope(const MakeProx& make_prox, const Matrix& theta, Index features, double strength)
    : Envelope(strength),
      theta_squares_(theta.rowwise().squaredNorm()),
      disjoint_(((theta.array() > 0).rowwise().count() <= 1).all()) {
  for (Index l = 0; l < theta.cols(); ++l) {
    Group group{};
    for (Index t = 0; t < theta.rows(); ++t) {
      if (theta(t, l) > 0) group.tasks.push_back(t);
    }
    if (group.tasks.empty() || features == 0) continue;
    group.prox = make_prox();
    group.theta = theta.col(l)(group.tasks);
    groups_.push_back(std::move(group));
  }
}

void GroupEnvelope::Group::gather(MatrixView W, Matrix& out) const {
  out.resize(W.rows(), theta.size());
  for (Index i = 0; i < out.cols(); ++i) out.col(i) = theta[i] * W.col(tasks[i]);
}

void GroupEnvelope::Group::shrink(MatrixView W, double rho) {
  gather(W, shifted);
  shifted += multiplier * (1 / rho);
  nearest.resizeLike(shifted);
  penalty = prox->shrink(shifted, rho, nearest);
  next_multiplier = rho * (shifted - nearest);
  envelope = penalty + next_multiplier.squaredNorm() / (2 * rho);
}

double GroupEnvelope::evaluate(MatrixView W, MatrixSlot gradient) {
  parallel_for(static_cast<Index>(groups_.size()), cost(W.rows(), W.cols()),
               [&](Index l) { groups_[l].shrink(W, rho_); });
  gradient = ridge * W;
  double value = ridge * W.squaredNorm() / 2;
  for (const Group& group : groups_) {
    value += group.envelope;
    for (Index i = 0; i < group.theta.size(); ++i)
      gradient.col(group.tasks[i]) += group.theta[i] * group.next_multiplier.col(i);
  }
  return value;
}

Metric GroupEnvelope::metric(MatrixView W, bool shaped) const {
  Metric metric{Vector::Constant(W.cols(), ridge), {}, Matrix::Zero(shaped ? groups_.size() : 0, W.cols())};
  for (std::size_t l = 0; l < groups_.size(); ++l) {
    const Group& group = groups_[l];
    if (shaped) {
      metric.shapes.push_back(group.prox->shape(group.shifted));
      metric.mix.row(l)(group.tasks) = group.theta.cwiseAbs2().transpose();
    } else {
      metric.ridge(group.tasks) += group.prox->curvature() * group.theta.cwiseAbs2();
    }
  }
  return metric;
}

double GroupEnvelope::cost(Index features, Index) const {
  double flops = 0;
  for (const Group& group : groups_) flops += group.prox->cost(features, group.theta.size());
  return flops;
}

double GroupEnvelope::exact(MatrixView W) const {
  double total = 0;
  Matrix member;
  for (const Group& group : groups_) {
    group.gather(W, member);
    total += group.prox->value(member);
  }
  return total;
}

void GroupEnvelope::start(MatrixView W, MatrixView pull, double stiffness) {
  // The smallest multipliers that add up to the pull.
  const Matrix share = pull * theta_squares_.cwiseMax(1e-300).cwiseInverse().asDiagonal();
  rho_ = stiffness;
  for (Group& group : groups_) {
    group.gather(share, group.multiplier);
    group.shrink(W, rho_);
    group.multiplier = group.next_multiplier;
  }
}

void GroupEnvelope::advance(MatrixView, double growth) {
  rho_ *= growth;
  for (Group& group : groups_) {
    group.multiplier = group.next_multiplier;
    rho_ = std::min(rho_, group.prox->largest_rho());
  }
}

double GroupEnvelope::conjugate() const {
  double total = 0;
  for (const Group& group : groups_)
    total += group.next_multiplier.cwiseProduct(group.nearest).sum() - group.penalty;
  return total;
}

double GroupEnvelope::round_to_primal(MatrixSlot W) const {
  if (!disjoint_) return exact(W);
  double total = 0;
  for (const Group& group : groups_) {
    for (Index i = 0; i < group.theta.size(); ++i)
      W.col(group.tasks[i]) = group.nearest.col(i) / group.theta[i];
    total += group.penalty;
  }
  return total;
}

}  // namespace groupmtl
