#include "solvers/lbfgs.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "support/parallel.hpp"

namespace groupmtl {
namespace {

constexpr int kMemory = 8;
constexpr int kMostTrials = 30;
// Wolfe's constants.
constexpr double kDecrease = 1e-4, kFlattening = 0.9;
// Differences of the objective below this share of it are rounding.
constexpr double kNoise = 1e-13;

// Sums visit(first, count) over fixed pieces of a vector.
template <class Visit>
double sum_over_pieces(Index size, const Visit& visit) {
  constexpr Index kShortest = 4096, kMostPieces = 64;
  const Index pieces = std::clamp<Index>(size / kShortest, 1, kMostPieces);
  std::array<double, kMostPieces> sums;
  parallel_for(pieces, 12.0 * size, [&](Index i) {
    const Index first = size * i / pieces;
    sums[i] = visit(first, size * (i + 1) / pieces - first);
  });
  return std::accumulate(sums.begin(), sums.begin() + pieces, 0.0);
}

double dot(const Vector& a, const Vector& b) {
  return sum_over_pieces(a.size(), [&](Index i, Index n) { return a.segment(i, n).dot(b.segment(i, n)); });
}

// out = a + scale * b. Returns out . probe, taken while each piece is still in cache.
double combine(Vector& out, const Vector& a, double scale, const Vector& b, const Vector& probe) {
  out.resize(a.size());
  return sum_over_pieces(a.size(), [&](Index i, Index n) {
    out.segment(i, n) = a.segment(i, n) + scale * b.segment(i, n);
    return out.segment(i, n).dot(probe.segment(i, n));
  });
}

// A vector whose storage outlives it, for the thread's next minimisation. A search runs thousands of short
// ones, and fresh pages cost each as much as several steps.
class Recycled : public Vector {
 public:
  Recycled() {
    if (spares().empty()) return;
    swap(spares().back());
    spares().pop_back();
  }
  ~Recycled() {
    constexpr Index kLargestKept = 1 << 17;  // 1 MB
    if (size() <= kLargestKept) swap(spares().emplace_back());
  }

 private:
  static std::vector<Vector>& spares() {
    thread_local std::vector<Vector> kept;
    return kept;
  }
};

class InverseHessian {
 public:
  // The step was -length * direction. Takes over `direction`'s storage.
  void learn(Vector& direction, double length, const Vector& before, const Vector& after) {
    Pair& pair = pairs_[(newest_ + 1) % kMemory];
    pair.direction.swap(direction);
    pair.length = length;
    pair.curvature = combine(pair.change, before, -1, after, pair.direction);
    newest_ = (newest_ + 1) % kMemory;
    count_ = std::min(count_ + 1, kMemory);
  }

  void forget() { count_ = 0; }
  bool empty() const { return count_ == 0; }

  // The two-loop recursion. Returns gradient . out.
  double apply(Objective& objective, const Vector& gradient, Vector& out) {
    out.resize(gradient.size());
    if (empty()) {
      objective.precondition(gradient, out);
      return dot(gradient, out);
    }
    if (!objective.preconditioner_has_scale()) objective.precondition(pair(0).change, out);
    const double scale = objective.preconditioner_has_scale()
                             ? 1
                             : pair(0).length * pair(0).curvature / dot(pair(0).change, out);

    std::array<double, kMemory> alpha;
    double probed = dot(gradient, pair(0).direction);
    for (int age = 0; age < count_; ++age) {
      alpha[age] = probed / pair(age).curvature;
      probed = combine(reduced_, age ? reduced_ : gradient, -alpha[age], pair(age).change,
                       pair(std::min(age + 1, count_ - 1)).direction);
    }
    objective.precondition(reduced_, out);
    probed = combine(out, out, scale - 1, out, pair(count_ - 1).change);
    for (int age = count_ - 1; age >= 0; --age) {
      const double correction = alpha[age] * pair(age).length - probed / pair(age).curvature;
      probed = combine(out, out, correction, pair(age).direction, age ? pair(age - 1).change : gradient);
    }
    return probed;
  }

 private:
  // The usual pair is s = -length * direction and y = -change; curvature = direction . change.
  struct Pair {
    Recycled direction, change;
    double length, curvature;
  };
  const Pair& pair(int age) const { return pairs_[(newest_ - age + kMemory) % kMemory]; }

  std::array<Pair, kMemory> pairs_;
  Recycled reduced_;
  int newest_ = 0, count_ = 0;
};

struct Trial {
  Recycled x, gradient;
  double length = 0, value = 0, slope = 0;
};

// Looks along -direction for a point that meets Wolfe's conditions, or failing that one that descends.
// `slope` is the initial rate of decrease. Once values differ by rounding alone the slope decides, as in
// Hager and Zhang's search, so the gradient can be driven far below the square root of the precision.
bool search_line(Objective& objective, const Vector& x, double value, const Vector& direction, double slope,
                 double noise, Trial& trial) {
  const auto attempt = [&](double length) {
    trial.length = length;
    combine(trial.x, x, -length, direction, direction);
    trial.value = objective.evaluate(trial.x, trial.gradient);
    trial.slope = dot(trial.gradient, direction);
    return trial.value <= value - kDecrease * length * slope ||
           (trial.value <= value + noise && length * slope <= noise && trial.slope >= -kFlattening * slope);
  };
  double length = 1, good = 0;
  for (int i = 0; i < kMostTrials; ++i) {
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
  Recycled gradient, direction;
  gradient.resize(x.size());
  double value = objective.evaluate(x, gradient), decrease = INFINITY;
  require(std::isfinite(value), "The objective overflowed: rescale the features, target or strengths.");
  Descent descent{{value}};
  InverseHessian inverse;
  Trial trial;
  trial.gradient.resize(x.size());
  int steps_within_noise = 0;

  for (Index step = 0;; ++step) {
    if (stopping.is_done && stopping.is_done(value, gradient)) break;
    objective.prepare_step(x);
    const double slope = inverse.apply(objective, gradient, direction);
    const double noise =
        kNoise * (std::abs(value) + 1e-2 * std::abs(objective.rounding_scale(descent.history[0], value)));
    const double enough = std::max(stopping.tol * std::abs(value), noise);
    if (!stopping.is_done && std::abs(slope) <= 2 * enough &&
        (decrease <= enough || std::abs(slope) <= 1e-2 * enough))
      break;
    if (step >= stopping.max_iter) return descent;

    if (!(slope > 0) || !search_line(objective, x, value, direction, slope, noise, trial)) {
      objective.evaluate(x, gradient);
      // Not even the preconditioned gradient descends: x is as good as the arithmetic can tell.
      if (inverse.empty()) {
        require(std::isfinite(slope), "The gradient overflowed: rescale the features, target or strengths.");
        break;
      }
      inverse.forget();
      continue;
    }
    if (trial.slope < (1 - 1e-8) * slope) inverse.learn(direction, trial.length, gradient, trial.gradient);
    x.swap(trial.x);
    gradient.swap(trial.gradient);
    decrease = value - trial.value;
    value = trial.value;
    descent.history.push_back(std::min(value, descent.history.back()));
    steps_within_noise = decrease <= noise ? steps_within_noise + 1 : 0;
    if (steps_within_noise > 100) break;
  }
  descent.converged = true;
  return descent;
}

}  // namespace groupmtl
