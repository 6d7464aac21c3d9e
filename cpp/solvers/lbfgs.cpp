#include "solvers/lbfgs.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "solvers/inverse_hessian.hpp"

namespace groupmtl {
namespace {

// A rough objective gets fewer, since the exact one is there to take over.
constexpr int kMostTrials = 30, kMostRoughTrials = 8;
// Wolfe's constants.
constexpr double kDecrease = 1e-4, kFlattening = 0.9;
// Differences of the objective below this share of it are rounding.
constexpr double kNoise = 1e-13, kRoughNoise = 1e-8;
// The descent's rate is taken over this many steps.
constexpr Index kHorizon = 6;
// A rough objective is accurate enough for this tolerance.
constexpr double kRoughTolerance = 1e-5;

struct Trial {
  Recycled<Vector> x, gradient;
  double length = 0, value = 0, slope = 0;
};

// Looks along -direction for a point that meets Wolfe's conditions, or failing that one that descends.
// `slope` is the initial rate of decrease. Once values differ by rounding alone the slope decides, as in
// Hager and Zhang's search, so the gradient can be driven far below the square root of the precision.
bool search_line(Objective& objective, const Vector& x, double value, const Vector& direction, double slope,
                 double noise, Trial& trial) {
  const auto attempt = [&](double length) {
    trial.length = length;
    combine(trial.x, x, -length, direction);
    trial.value = objective.evaluate(trial.x, trial.gradient);
    trial.slope = dot(trial.gradient, direction);
    return trial.value <= value - kDecrease * length * slope ||
           (trial.value <= value + noise && length * slope <= noise && trial.slope >= -kFlattening * slope);
  };
  double length = 1, good = 0;
  for (int i = 0; i < (objective.is_rough() ? kMostRoughTrials : kMostTrials); ++i) {
    check_interrupt();
    if (attempt(length)) {
      if (trial.slope <= kFlattening * slope || length < 1 || length > 1e3) return true;
      good = length;
      length *= 4;
    } else if (good > 0) {
      return attempt(good);
    } else {
      const double excess = trial.value - value + length * slope;
      const double parabola = excess > 0 ? length * slope / (2 * excess) : 0;
      length *= std::clamp(parabola, 0.05, 0.5);
    }
  }
  return false;
}

}  // namespace

Descent minimize(Objective& objective, Vector& x, const Stopping& stopping) {
  Recycled<Vector> gradient, direction;
  gradient.resize(x.size());
  double value = objective.evaluate(x, gradient), decrease = INFINITY;
  Descent descent{{value}};
  // Returns whether the objective was rough.
  const auto sharpen = [&] {
    if (!objective.is_rough()) return false;
    objective.sharpen();
    value = objective.evaluate(x, gradient);
    for (double& earlier : descent.history) earlier = std::max(earlier, value);
    descent.history.back() = value;
    return true;
  };
  if (!std::isfinite(value)) sharpen();
  require(std::isfinite(value), "The objective overflowed: rescale the features, target or strengths.");
  InverseHessian inverse(x.size());
  Trial trial;
  trial.gradient.resize(x.size());
  int steps_within_noise = 0;
  std::array<double, kHorizon> earlier_slopes{};
  objective.steps_left = INFINITY;

  for (Index step = 0;; ++step) {
    if (stopping.is_done && stopping.is_done(value, gradient)) break;
    objective.prepare_step(x);
    double slope = 0, noise = 0;
    const auto has_settled = [&] {
      slope = inverse.apply(objective, gradient, direction);
      noise = (objective.is_rough() ? kRoughNoise : kNoise) *
              (std::abs(value) + 1e-2 * std::abs(objective.rounding_scale(descent.history[0], value)));
      const double enough = std::max(stopping.tol * std::abs(value), noise);
      return !stopping.is_done && std::abs(slope) <= 2 * enough &&
             (decrease <= enough || std::abs(slope) <= 1e-2 * enough);
    };
    if (has_settled()) {
      const bool is_accurate = stopping.tol >= kRoughTolerance && noise <= stopping.tol * std::abs(value);
      if (is_accurate || !sharpen() || has_settled()) break;
    }
    if (step >= stopping.max_iter) return descent;
    double& earlier = earlier_slopes[step % kHorizon];
    const double to_go = std::log(slope / (stopping.tol * std::abs(value)));
    const bool is_falling = !stopping.is_done && 0 < slope && slope < earlier && std::isfinite(to_go);
    objective.steps_left = is_falling ? kHorizon * to_go / std::log(earlier / slope) : INFINITY;
    earlier = slope;

    if (!(slope > 0) || !search_line(objective, x, value, direction, slope, noise, trial)) {
      if (sharpen()) {
        inverse.forget();
        continue;
      }
      objective.evaluate(x, gradient);
      // Not even the preconditioned gradient descends: x is as good as the arithmetic can tell.
      if (inverse.empty()) {
        require(std::isfinite(slope), "The gradient overflowed: rescale the features, target or strengths.");
        break;
      }
      inverse.forget();
      continue;
    }
    if (trial.slope < (1 - 1e-8) * slope)
      inverse.learn(direction, trial.length, slope - trial.slope, gradient, trial.gradient);
    x.swap(trial.x);
    gradient.swap(trial.gradient);
    decrease = value - trial.value;
    value = trial.value;
    descent.history.push_back(std::min(value, descent.history.back()));
    steps_within_noise = decrease <= noise ? steps_within_noise + 1 : 0;
    if (steps_within_noise > 100) {
      if (!sharpen()) break;
      steps_within_noise = 0;
      inverse.forget();
    }
  }
  descent.converged = true;
  return descent;
}

}  // namespace groupmtl
