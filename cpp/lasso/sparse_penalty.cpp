#include "lasso/sparse_penalty.hpp"

#include <algorithm>
#include <cmath>

namespace groupmtl {

double GapTerms::gap(double objective, double ridge, bool is_quadratic) const {
  const double tangent = pull + ridge * squares, scale = 1 / (1 + growth);
  double bound =
      is_quadratic ? omega + scale * tangent + (1 - scale) * ((1 - scale) * (objective - omega) + mean_ridge)
                   : omega + tangent + objective * growth;
  if (ridge > 0) bound = std::min(bound, omega + ridge / 2 * squares + pull + outside / (2 * ridge));
  // No loss is negative, so zero is a dual value too.
  return std::max(std::min(objective, bound + mean_slack), 0.0);
}

SparsePenalty::SparsePenalty(std::vector<Index> groups, SparseStrengths given, Matrix weights)
    : strengths(given), groups_(std::move(groups)), weights_(std::move(weights)) {
  const auto tasks = static_cast<double>(groups_.size());
  joint_.setZero(*std::max_element(groups_.begin(), groups_.end()) + 1);
  for (const Index group : groups_) ++joint_[group];
  joint_ = strengths.joint * (joint_ / tasks).cwiseSqrt();
  own_ = strengths.own / std::sqrt(tasks);
  lengths_.resize(joint_.size());
}

double SparsePenalty::omega(Index feature, VectorView w) const {
  if (joint_.size() == 1) return weight(0, feature) * (joint_[0] * w.norm() + own_ * w.lpNorm<1>());
  double total = 0;
  lengths_.setZero();
  for (std::size_t t = 0; t < groups_.size(); ++t) {
    lengths_[groups_[t]] += w[t] * w[t];
    total += weight(groups_[t], feature) * own_ * std::abs(w[t]);
  }
  for (Index g = 0; g < joint_.size(); ++g) total += weight(g, feature) * joint_[g] * std::sqrt(lengths_[g]);
  return total;
}

double SparsePenalty::value(Index feature, VectorView w) const {
  return omega(feature, w) + strengths.ridge / 2 * w.squaredNorm();
}

void SparsePenalty::threshold(Index feature, Vector& v) const {
  if (joint_.size() == 1) {
    if (const double cut = own_ * weight(0, feature); cut > 0) v -= v.cwiseMax(-cut).cwiseMin(cut);
    lengths_[0] = v.norm();
    return;
  }
  lengths_.setZero();
  for (std::size_t t = 0; t < groups_.size(); ++t) {
    const double cut = own_ * weight(groups_[t], feature);
    v[t] -= std::max(-cut, std::min(v[t], cut));
    lengths_[groups_[t]] += v[t] * v[t];
  }
  lengths_ = lengths_.cwiseSqrt();
}

void SparsePenalty::minimise(Index feature, VectorView bends, bool is_even, Vector& pull) const {
  threshold(feature, pull);
  const auto radius = [&](Index g) { return joint_[g] * weight(g, feature); };
  const auto bend = [&](Index t) { return bends[t] + strengths.ridge; };
  if (is_even && joint_.size() == 1) {
    const double excess = lengths_[0] - radius(0);
    pull *= excess > 0 && bend(0) > 0 ? excess / lengths_[0] / bend(0) : 0;
    return;
  }
  // With v the thresholded pull, a group's slopes are  w_t = r v_t / (bend_t r + radius),  where its length r
  // makes  phi(r) = sum_t v_t^2 / (bend_t r + radius)^2  equal 1. As in a trust region, phi^(-1/2) is concave
  // and nearly linear, so Newton's method on it climbs to the root from below in a few steps.
  const auto tasks = static_cast<Index>(groups_.size());
  sums_.setZero(joint_.size());
  for (Index t = 0; t < tasks; ++t) sums_[groups_[t]] = std::max(sums_[groups_[t]], bend(t));
  sizes_.resize(joint_.size());
  for (Index g = 0; g < joint_.size(); ++g)
    sizes_[g] = lengths_[g] > radius(g) && sums_[g] > 0 ? (lengths_[g] - radius(g)) / sums_[g] : 0;
  constexpr int kMostSteps = 30;
  // The step after one of this relative length would be at rounding.
  constexpr double kLastStep = 1e-8;
  bool moves = !is_even && !sizes_.isZero(0);
  for (int step = 0; moves && step < kMostSteps; ++step) {
    sums_.setZero();
    slopes_.setZero(joint_.size());
    for (Index t = 0; t < tasks; ++t) {
      const Index g = groups_[t];
      if (sizes_[g] == 0 || pull[t] == 0) continue;
      const double inverse = 1 / (bend(t) * sizes_[g] + radius(g)), share = pull[t] * inverse;
      sums_[g] += share * share;
      slopes_[g] += share * share * inverse * bend(t);
    }
    moves = false;
    for (Index g = 0; g < joint_.size(); ++g) {
      if (!(slopes_[g] > 0 && sums_[g] > 1)) continue;
      const double stride = sums_[g] * (std::sqrt(sums_[g]) - 1) / slopes_[g];
      sizes_[g] += stride;
      moves |= stride > kLastStep * sizes_[g];
    }
  }
  for (Index t = 0; t < tasks; ++t) {
    const double size = sizes_[groups_[t]];
    pull[t] = size > 0 && pull[t] != 0 ? pull[t] * size / (bend(t) * size + radius(groups_[t])) : 0;
  }
}

double SparsePenalty::distance(Index feature, double& squares) const {
  threshold(feature, scratch_);
  // Stands for an infinite growth, and still has a finite square.
  constexpr double kUnbounded = 1e100;
  double growth = -1;
  for (Index g = 0; g < joint_.size(); ++g) {
    // The dual ball is a ball plus a cube, so it holds the round ball of the two radii together.
    const double excess = lengths_[g] - joint_[g] * weight(g, feature);
    const double inner = (joint_[g] + own_) * weight(g, feature);
    if (excess > 0) squares += excess * excess;
    if (lengths_[g] > 0)
      growth = std::max(growth, inner > 0 ? std::min(excess / inner, kUnbounded) : kUnbounded);
  }
  return growth;
}

double SparsePenalty::add_terms(Index feature, VectorView gradient, GapTerms& terms) const {
  scratch_ = gradient;
  const double growth = distance(feature, terms.outside);
  terms.growth = std::max(terms.growth, growth);
  return 1 + growth;
}

void SparsePenalty::add_terms(Index feature, VectorView gradient, VectorView w, GapTerms& terms) const {
  terms.omega += omega(feature, w);
  terms.squares += w.squaredNorm();
  terms.pull += gradient.dot(w);
  if (strengths.ridge > 0) {
    scratch_ = gradient;
    distance(feature, terms.outside);
  }
  double unused = 0;
  scratch_ = gradient + strengths.ridge * w;
  terms.growth = std::max(terms.growth, distance(feature, unused));
}

}  // namespace groupmtl
