#include "penalties/smoothed_groups.hpp"

#include <algorithm>
#include <cmath>

#include "penalties/spectrum.hpp"
#include "support/gram_eigens.hpp"
#include "support/parallel.hpp"

namespace groupmtl {

SmoothedGroupPenalty::SmoothedGroupPenalty(Index features, GroupPenaltySettings settings,
                                           std::vector<Matrix> shifts)
    : settings_(std::move(settings)), is_tall_(features > settings_.theta.rows()) {
  const auto& [theta, lam, eps, mu] = settings_;
  require(theta.size() > 0 && theta.allFinite(), "theta must be finite and not empty.");
  require(lam >= 0 && eps >= 0 && mu > 0 && std::isfinite(lam + eps + mu),
          "lam and eps must not be negative, and the smoothing must be positive.");
  require(shifts.empty() || static_cast<Index>(shifts.size()) == theta.cols(),
          "A warm start needs one matrix per group.");
  for (const Matrix& shift : shifts) {
    require(shift.rows() == features && shift.cols() == theta.rows(), "A warm start is features x tasks.");
  }
  for (Index l = 0; l < theta.cols(); ++l) {
    Matrix shift;
    if (!shifts.empty()) orient(shifts[l], shift);
    groups_.emplace_back(theta.col(l), is_tall_, std::move(shift), mu);
  }
  const Index side = std::min(features, theta.rows());
  spectra_.resize(side, (side + 1) * theta.cols());
}

void SmoothedGroupPenalty::orient(MatrixView W, Matrix& Z) const {
  if (is_tall_) {
    Z = W.transpose();
  } else if (W.outerStride() == W.rows()) {
    Z.resize(W.rows(), W.cols());
    std::copy_n(W.data(), W.size(), Z.data());
  } else {
    Z = W;
  }
}

void SmoothedGroupPenalty::set_spectra(MatrixView spectra) {
  const Index side = spectra.rows(), count = settings_.theta.cols();
  for (Index l = 0; l < count; ++l)
    groups_[l].set_spectrum(spectra.middleCols(l * side, side), spectra.col(count * side + l));
}

void SmoothedGroupPenalty::add_over_groups(void (SmoothedNorm::*part)(double, MatrixSlot), MatrixSlot out) {
  if (is_tall_) total_.setZero(out.cols(), out.rows());
  for (SmoothedNorm& group : groups_) (group.*part)(settings_.lam, is_tall_ ? MatrixSlot(total_) : out);
  if (is_tall_) out += total_.transpose();
}

double SmoothedGroupPenalty::evaluate(MatrixView W, MatrixSlot gradient) {
  const Index side = spectra_.rows(), count = settings_.theta.cols();
  orient(W, point_);
  parallel_for(count, product_cost(),
               [&](Index l) { groups_[l].form_gram(point_, spectra_.middleCols(l * side, side)); });
  gram_eigens(spectra_.leftCols(count * side), spectra_.rightCols(count));
  set_spectra(spectra_);
  gradient = settings_.eps * W;
  add_over_groups(&SmoothedNorm::add_gradient, gradient);
  double value = settings_.eps * point_.squaredNorm() / 2;
  for (const SmoothedNorm& group : groups_) value += settings_.lam * group.value();
  return value;
}

// Task t's block is eps I + lam sum_l theta_tl^2 (V_l V_l' + mu^2 I)^(-1/2), which majorises the Hessian.
Metric SmoothedGroupPenalty::metric(MatrixView W, bool shaped) const {
  Metric metric{Vector::Constant(W.cols(), settings_.eps), {}, {}};
  const Matrix mix = settings_.lam * settings_.theta.cwiseAbs2().transpose();
  if (shaped) metric.mix = mix;
  for (Index l = 0; l < mix.rows(); ++l) {
    if (shaped) {
      metric.shapes.push_back(groups_[l].shape(point_));
    } else {
      metric.ridge += geometric_mean(groups_[l].weights()) * mix.row(l).transpose();
    }
  }
  return metric;
}

double SmoothedGroupPenalty::cost(Index features, Index tasks) const {
  return groups_.size() * Spectrum::cost(features, tasks);
}

void SmoothedGroupPenalty::differentiate(MatrixView direction) {
  orient(direction, direction_);
  parallel_for(settings_.theta.cols(), 3 * product_cost(),
               [&](Index l) { groups_[l].differentiate(point_, direction_); });
}

void SmoothedGroupPenalty::add_hessian_product(MatrixView direction, MatrixSlot out) {
  differentiate(direction);
  out += settings_.eps * direction;
  add_over_groups(&SmoothedNorm::add_hessian_product, out);
}

void SmoothedGroupPenalty::pull_back(MatrixView adjoint, MatrixSlot theta_adjoint, Matrix* W_adjoint) {
  differentiate(adjoint);
  for (Index l = 0; l < theta_adjoint.cols(); ++l)
    groups_[l].add_theta_adjoint(point_, direction_, settings_.lam, theta_adjoint.col(l));
  if (!W_adjoint) return;
  if (settings_.eps > 0) *W_adjoint += settings_.eps * adjoint;
  add_over_groups(&SmoothedNorm::add_hessian_product, *W_adjoint);
}

void SmoothedGroupPenalty::restore(MatrixView W, MatrixView spectra) {
  orient(W, point_);
  set_spectra(spectra);
}

std::vector<Matrix> SmoothedGroupPenalty::arguments() const {
  std::vector<Matrix> arguments(groups_.size());
  Matrix V;
  for (std::size_t l = 0; l < groups_.size(); ++l) {
    groups_[l].argument(point_, V);
    orient(V, arguments[l]);
  }
  return arguments;
}

}  // namespace groupmtl
