#include "penalties/trace_norm.hpp"

#include <algorithm>
#include <cmath>

#include "support/linalg.hpp"
#include "support/parallel.hpp"

namespace groupmtl {
namespace {

// Spectrum squares the singular values, so one at the knee has the relative error 1e-16 (largest / knee)^2.
// This bound keeps the multipliers within 1e-8 of the spectral ball.
constexpr double kLowestKnee = 1e-4;

// Singular values as the lengths of M's images of the basis, which keeps the small ones to full precision.
double trace_norm(const Matrix& M) {
  Spectrum spectrum;
  spectrum.decompose(M);
  return product(Factor(M, spectrum.on_rows()), spectrum.basis()).colwise().norm().sum();
}

}  // namespace

TraceNormEnvelope::TraceNormEnvelope(const Matrix& theta, Index features, double lam, double eps)
    : theta_squares_(theta.rowwise().squaredNorm()), lam_(lam), eps_(eps) {
  disjoint_ = ((theta.array() > 0).rowwise().count() <= 1).all();
  for (Index l = 0; l < theta.cols(); ++l) {
    Group group{};
    for (Index t = 0; t < theta.rows(); ++t) {
      if (theta(t, l) > 0) group.tasks.push_back(t);
    }
    if (group.tasks.empty() || features == 0) continue;
    group.theta = theta.col(l)(group.tasks);
    group.multiplier.setZero(features, group.theta.size());
    group.next_multiplier = group.multiplier;
    groups_.push_back(std::move(group));
  }
}

void TraceNormEnvelope::gather(const Group& group, MatrixView W, Matrix& out) const {
  out.resize(W.rows(), group.theta.size());
  for (Index i = 0; i < out.cols(); ++i) out.col(i) = group.theta[i] * W.col(group.tasks[i]);
}

void TraceNormEnvelope::envelope(Group& group) const {
  group.spectrum.decompose(group.shifted);
  const Vector& squares = group.spectrum.squares();
  group.weights.resize(squares.size());
  group.value = 0;
  for (Index i = 0; i < squares.size(); ++i) {
    const double sigma = std::sqrt(squares[i]);
    const bool clipped = rho_ * sigma > lam_;
    group.weights[i] = clipped ? lam_ / sigma : lam_ > 0 ? rho_ : 0;
    group.value += clipped ? lam_ * (sigma - lam_ / (2 * rho_)) : rho_ * squares[i] / 2;
  }
  group.spectrum.reweigh(group.shifted, group.weights, group.next_multiplier);
}

double TraceNormEnvelope::evaluate(MatrixView W, MatrixSlot gradient) {
  parallel_for(static_cast<Index>(groups_.size()), cost(W.rows(), W.cols()), [&](Index l) {
    Group& group = groups_[l];
    gather(group, W, group.shifted);
    group.shifted += group.multiplier * (1 / rho_);
    envelope(group);
  });
  linearized(W, gradient);
  double value = eps_ * W.squaredNorm() / 2;
  for (const Group& group : groups_) value += group.value;
  return value;
}

double TraceNormEnvelope::linearized(MatrixView W, MatrixSlot gradient) const {
  gradient = eps_ * W;
  for (const Group& group : groups_) {
    for (Index i = 0; i < group.theta.size(); ++i) {
      gradient.col(group.tasks[i]) += group.theta[i] * group.next_multiplier.col(i);
    }
  }
  return (gradient - eps_ / 2 * W).cwiseProduct(W).sum();
}

Metric TraceNormEnvelope::metric(MatrixView W, bool shaped) const {
  Metric metric{Vector::Constant(W.cols(), eps_), {}, Matrix::Zero(shaped ? groups_.size() : 0, W.cols())};
  for (std::size_t l = 0; l < groups_.size(); ++l) {
    const Group& group = groups_[l];
    if (shaped) {
      // Directions that M does not reach turn with its singular vectors, at about the cost of its weakest.
      metric.shapes.push_back(group.spectrum.row_metric(group.shifted, group.weights, group.weights[0]));
      metric.mix.row(l)(group.tasks) = group.theta.cwiseAbs2().transpose();
    } else {
      metric.ridge(group.tasks) += geometric_mean(group.weights) * group.theta.cwiseAbs2();
    }
  }
  return metric;
}

double TraceNormEnvelope::cost(Index features, Index) const {
  double flops = 0;
  for (const Group& group : groups_) flops += Spectrum::cost(features, group.theta.size());
  return flops;
}

void TraceNormEnvelope::start(MatrixView loss_gradient, double rho) {
  const Matrix share = -loss_gradient * theta_squares_.cwiseMax(1e-300).cwiseInverse().asDiagonal();
  rho_ = 1;
  for (Group& group : groups_) {
    gather(group, share, group.shifted);
    envelope(group);
    group.multiplier = group.next_multiplier;
  }
  rho_ = rho;
}

void TraceNormEnvelope::advance(double growth) {
  double largest = 0;
  for (Group& group : groups_) {
    group.multiplier = group.next_multiplier;
    largest = std::max(largest, std::sqrt(group.spectrum.squares().maxCoeff()));
  }
  if (lam_ > 0 && largest > 0) rho_ = std::min(rho_ * growth, lam_ / (kLowestKnee * largest));
}

double TraceNormEnvelope::round_to_primal(MatrixSlot W) const {
  double norms = 0;
  Matrix member;
  for (const Group& group : groups_) {
    if (disjoint_) {
      const Eigen::ArrayXd kept = (group.spectrum.squares().array().sqrt() - lam_ / rho_).max(0.0);
      member = group.shifted - group.next_multiplier * (1 / rho_);
      if (kept.isZero(0)) member.setZero();
      for (Index i = 0; i < member.cols(); ++i) W.col(group.tasks[i]) = member.col(i) / group.theta[i];
      norms += kept.sum();
    } else {
      gather(group, W, member);
      norms += trace_norm(member);
    }
  }
  return eps_ * W.squaredNorm() / 2 + lam_ * norms;
}

}  // namespace groupmtl
