#include "penalties/smoothed_groups.hpp"

#include <algorithm>
#include <cmath>

#include "support/parallel.hpp"

namespace groupmtl {

SmoothedGroupPenalty::SmoothedGroupPenalty(Index features, GroupPenaltySettings settings,
                                           std::vector<Matrix> shifts)
    : settings_(std::move(settings)), shifts_(std::move(shifts)), groups_(settings_.theta.cols()) {
  const auto& [theta, lam, eps, mu] = settings_;
  require(theta.size() > 0 && theta.allFinite(), "theta must be finite and not empty.");
  require(lam >= 0 && eps >= 0 && mu > 0 && std::isfinite(lam + eps + mu),
          "lam and eps must not be negative, and the smoothing must be positive.");
  require(shifts_.empty() || shifts_.size() == groups_.size(), "A warm start needs one matrix per group.");
  for (const Matrix& shift : shifts_) {
    require(shift.rows() == features && shift.cols() == theta.rows(), "A warm start is features x tasks.");
  }
  for (Group& group : groups_) group.gradient.resize(features, theta.rows());
}

void SmoothedGroupPenalty::set_argument(Index l, MatrixView W) {
  groups_[l].argument = W * settings_.theta.col(l).asDiagonal();
  if (!shifts_.empty()) groups_[l].argument += shifts_[l];
}

void SmoothedGroupPenalty::add_over_groups(Matrix Group::* part, MatrixSlot out) const {
  parallel_for(out.cols(), 4.0 * out.size() * groups_.size(), [&](Index t) {
    for (Index l = 0; l < settings_.theta.cols(); ++l) {
      out.col(t) += settings_.lam * settings_.theta(t, l) * (groups_[l].*part).col(t);
    }
  });
}

double SmoothedGroupPenalty::evaluate(MatrixView W, MatrixSlot gradient) {
  parallel_for(groups_.size(), cost(W.rows(), W.cols()), [&](Index l) {
    set_argument(l, W);
    groups_[l].norm.decompose(groups_[l].argument, settings_.mu);
    groups_[l].norm.gradient(groups_[l].gradient);
  });
  gradient = settings_.eps * W;
  add_over_groups(&Group::gradient, gradient);
  double value = settings_.eps * W.squaredNorm() / 2;
  for (const Group& group : groups_) value += settings_.lam * group.norm.value();
  return value;
}

// Task t's block is eps I + lam sum_l theta_tl^2 (V_l V_l' + mu^2 I)^(-1/2), which majorises the Hessian.
Metric SmoothedGroupPenalty::metric(MatrixView W, bool shaped) const {
  Metric metric{Vector::Constant(W.cols(), settings_.eps), {}, {}};
  const Matrix mix = settings_.lam * settings_.theta.cwiseAbs2().transpose();
  if (shaped) metric.mix = mix;
  for (Index l = 0; l < mix.rows(); ++l) {
    const Group& group = groups_[l];
    const Vector weights = group.norm.roots().cwiseInverse();
    if (shaped) {
      metric.shapes.push_back(group.norm.spectrum().row_metric(group.argument, weights, 1 / settings_.mu));
    } else {
      metric.ridge += geometric_mean(weights) * mix.row(l).transpose();
    }
  }
  return metric;
}

double SmoothedGroupPenalty::cost(Index features, Index tasks) const {
  return groups_.size() * Spectrum::cost(features, tasks);
}

double SmoothedGroupPenalty::product_cost() const {
  const Matrix& sample = groups_.front().gradient;
  return 8.0 * groups_.size() * sample.size() * std::min(sample.rows(), sample.cols());
}

void SmoothedGroupPenalty::hessian_product(MatrixView direction, MatrixSlot out) {
  parallel_for(groups_.size(), product_cost(), [&](Index l) {
    Group& group = groups_[l];
    group.change = direction * settings_.theta.col(l).asDiagonal();
    group.norm.hessian_product(group.change, group.change);
  });
  out = settings_.eps * direction;
  add_over_groups(&Group::change, out);
}

// theta_l enters twice: as the last factor of G_l diag(theta_l), and inside G_l through V_l.
void SmoothedGroupPenalty::pull_back(MatrixView W, MatrixView adjoint, MatrixSlot W_adjoint,
                                     MatrixSlot theta_adjoint) {
  Matrix product(W.rows(), W.cols());
  hessian_product(adjoint, product);
  W_adjoint += product;
  for (Index l = 0; l < theta_adjoint.cols(); ++l) {
    const Group& group = groups_[l];
    theta_adjoint.col(l) +=
        settings_.lam *
        (adjoint.cwiseProduct(group.gradient) + W.cwiseProduct(group.change)).colwise().sum().transpose();
  }
}

std::vector<Spectrum> SmoothedGroupPenalty::spectra() const {
  std::vector<Spectrum> spectra;
  for (const Group& group : groups_) spectra.push_back(group.norm.spectrum());
  return spectra;
}

void SmoothedGroupPenalty::restore(MatrixView W, std::vector<Spectrum> spectra) {
  parallel_for(groups_.size(), product_cost() / 2, [&](Index l) {
    set_argument(l, W);
    groups_[l].norm.restore(groups_[l].argument, settings_.mu, std::move(spectra[l]));
    groups_[l].norm.gradient(groups_[l].gradient);
  });
}

std::vector<Matrix> SmoothedGroupPenalty::arguments() const {
  std::vector<Matrix> arguments;
  for (const Group& group : groups_) arguments.push_back(group.argument);
  return arguments;
}

}  // namespace groupmtl
