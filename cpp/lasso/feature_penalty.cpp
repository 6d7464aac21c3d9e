#include "lasso/feature_penalty.hpp"

#include <algorithm>
#include <cmath>

namespace groupmtl {
namespace {

// Golden sections shrink a bracket to rounding in this many steps, and false position in far fewer.
constexpr int kBracketSteps = 80;

}  // namespace

const Vector& FeaturePenalty::deviations_from(double mean, VectorView v) const {
  scratch_ = v;
  scratch_.head(space_.task_weight.size()).array() -= mean;
  return scratch_;
}

double FeaturePenalty::value_at(Index feature, VectorView v, double mean) const {
  return own_.value(feature, deviations_from(mean, v)) + space_.shared_ridge[feature] * mean * mean / 2;
}

double FeaturePenalty::mean(Index feature, VectorView v) const {
  if (!has_mean(feature)) return 0;
  const double golden = (std::sqrt(5.0) - 1) / 2;
  double far = std::min(v.minCoeff(), 0.0), near = std::max(v.maxCoeff(), 0.0);
  double best = far + golden * (near - far), least = value_at(feature, v, best);
  for (int step = 0; step < kBracketSteps; ++step) {
    const double trial = far + golden * (best - far), value = value_at(feature, v, trial);
    if (value < least) {
      near = best, best = trial, least = value;
    } else {
      far = near, near = trial;
    }
  }
  // The minimum is often at a kink, where some deviations are exactly zero.
  Index nearest = 0;
  (v.array() - best).abs().minCoeff(&nearest);
  return value_at(feature, v, v[nearest]) <= least * (1 + 1e-15) ? v[nearest] : best;
}

double FeaturePenalty::value(Index feature, VectorView v) const {
  return has_mean(feature) ? value_at(feature, v, mean(feature, v)) : own_.value(feature, v);
}

void FeaturePenalty::minimise(Index feature, VectorView bends, bool is_even, Vector& pull) const {
  if (!has_mean(feature)) return own_.minimise(feature, bends, is_even, pull);
  const double ridge = space_.shared_ridge[feature], total = bends.sum(), pulls = pull.sum();
  // The derivative in m, with the deviations at their best. Its own slope is from ridge to ridge + total.
  const auto slope = [&](double mean) {
    scratch_ = pull - mean * bends;
    own_.minimise(feature, bends, is_even, scratch_);
    return (total + ridge) * mean + bends.dot(scratch_) - pulls;
  };
  const double rounding = 1e-15 * pull.lpNorm<1>();
  double mean = pulls / (total + ridge), here = slope(mean);
  if (std::abs(here) > rounding) {
    // False position, in its Illinois form.
    double other = mean, there = here;
    mean -= here / ridge;
    here = slope(mean);
    for (int step = 0; step < kBracketSteps && std::abs(here) > rounding && here * there < 0; ++step) {
      const double next = other - there * (mean - other) / (here - there), value = slope(next);
      if (value * here < 0) {
        other = mean, there = here;
      } else {
        there /= 2;
      }
      mean = next, here = value;
    }
  }
  pull = scratch_;
  pull.head(space_.task_weight.size()).array() += mean;
}

double FeaturePenalty::add_terms(Index feature, VectorView gradient, GapTerms& terms) const {
  const double pressure = own_.add_terms(feature, gradient, terms);
  if (!has_mean(feature) || gradient.sum() == 0) return pressure;
  terms.mean_slack += std::pow(gradient.sum(), 2) / (2 * space_.shared_ridge[feature]);
  return pressure + 2;  // nothing holds the mean at zero
}

void FeaturePenalty::add_terms(Index feature, VectorView gradient, VectorView v, GapTerms& terms) const {
  if (!has_mean(feature)) return own_.add_terms(feature, gradient, v, terms);
  const double ridge = space_.shared_ridge[feature], m = mean(feature, v);
  own_.add_terms(feature, gradient, deviations_from(m, v), terms);
  terms.mean_ridge += ridge * m * m / 2;
  terms.mean_slack += std::pow(gradient.sum() + ridge * m, 2) / (2 * ridge);
}

}  // namespace groupmtl
