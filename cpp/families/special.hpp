// What the families share: the range of margins, and special functions that keep their digits.
#pragma once

#include <cmath>

#include "families/family.hpp"
#include "support/linalg.hpp"

namespace groupmtl {

constexpr double kHalfLogTwoPi = 0.91893853320467274178;

template <class Margins>
auto within_range(const Margins& margins) {
  return margins.max(-kWidestMargin).min(kWidestMargin);
}

// log(sum) for sum = 1 + x, with the digits of x that the sum has lost.
template <class Batch, class Small>
Batch log_of_sum(const Batch& sum, const Small& x) {
  return log_of(sum) + (x - (sum - 1)) / sum.max(1.0);
}

// log Gamma(x) - ((x - 1/2) log x - x + log(2 pi) / 2). Densities written with it have no large terms that
// cancel, however large a count or a shape.
inline double stirling_remainder(double x) {
  // From here on the first term that the series omits is below 3e-16.
  constexpr double kSeriesFrom = 15;
  // std::lgamma writes a global sign, so threads may not share it.
  if (x < kSeriesFrom) return std::log(std::tgamma(x + 1)) - (x + 0.5) * std::log(x) + x - kHalfLogTwoPi;
  const double s = 1 / (x * x);
  return (1.0 / 12 - s * (1.0 / 360 - s * (1.0 / 1260 - s * (1.0 / 1680 - s / 1188)))) / x;
}

// log(y!) - y log y + y: minus the log of the Poisson probability of y at the mean y.
inline double poisson_normaliser(double y) {
  return y > 0 ? kHalfLogTwoPi + std::log(y) / 2 + stirling_remainder(y) : 0;
}

// The mean mu = exp(m) and r = log(mu / y), or r = m where y = 0. The mean is taken as y exp(r), so that near
// a fit mu - y and y r carry the same rounding, which cancels in a deviance.
template <class Batch>
struct CountMean {
  template <class Margins, class Targets>
  CountMean(const Margins& margins, const Targets& targets) {
    const Batch unit = (targets > std::exp(-kWidestMargin)).select(targets, 1.0);
    log_ratio = within_range(margins) - log_of(unit);
    mean = unit * exp_of(log_ratio);
    beyond = margins - within_range(margins);
  }
  // `beyond` is the part of each margin that lies outside the range.
  Batch mean, log_ratio, beyond;
};

}  // namespace groupmtl
