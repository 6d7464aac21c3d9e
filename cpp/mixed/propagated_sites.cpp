// Expectation propagation. With few rows a level, Laplace's method and variational bounds misjudge the
// variances by a third and more. This agrees with adaptive quadrature to a few percent, and takes any number
// of factors.
//
// Let x be a row's margin in standard units of its posterior, and exp(g x - s x^2 / 2) its site. Swapping the
// site for the likelihood multiplies N(0, 1) by exp(h), with h = -loss - g x + s x^2 / 2. The new site makes
// the posterior match that *tilted* distribution's mean and variance. At the fixed point those are 0 and 1,
// so Gauss-Hermite nodes in x are adaptive at no cost. A weight of w is w rows, of which one is swapped.
#include <array>

#include "mixed/blocks.hpp"
#include "mixed/sites.hpp"

namespace groupmtl {
namespace {

using Lanes = Eigen::Array<double, Eigen::Dynamic, 1, 0, kBatchRows>;

// A badly fitted row has slope but no curvature. This floor bounds its pull on a step, and moves no fixed
// point of the means.
constexpr double kLeastCurvaturePerSlope = 0.02;
constexpr double kLeastCurvature = 1e-10;
// A site is the small difference of two precisions of about 1 / variance.
constexpr double kLeastVariance = 1e-7;
constexpr double kShapeDifference = 1e-4;

struct HermiteRule {
  // Golub and Welsch: the nodes are the eigenvalues of the recurrence's matrix.
  HermiteRule(Index count, double variance) : largest_variance(variance) {
    Matrix recurrence = Matrix::Zero(count, count), vectors;
    for (Index i = 1; i < count; ++i) recurrence(i, i - 1) = recurrence(i - 1, i) = std::sqrt(1.0 * i);
    symmetric_eigen(recurrence, nodes, vectors);
    weights = vectors.row(0).cwiseAbs2().transpose();
  }
  double largest_variance;
  Vector nodes, weights;
};

// The losses bend within about one unit of the margin. Each rule keeps the moments' error near 1e-5.
const HermiteRule& rule_for(double variance) {
  static const std::array<HermiteRule, 4> rules{{{4, 0.05}, {8, 0.6}, {16, 3.0}, {32, HUGE_VAL}}};
  return *std::find_if(rules.begin(), rules.end() - 1,
                       [&](const auto& rule) { return variance <= rule.largest_variance; });
}

class PropagatedSites final : public Sites {
 public:
  PropagatedSites(std::shared_ptr<const Family> family, bool at_mode)
      : family_(std::move(family)), at_mode_(at_mode) {}
  bool have_noise() const override { return false; }

  void start(const Observed& rows, const Vector& margins, Dispersion dispersion) override {
    const Index n = margins.size();
    normalisers_.resize(0);
    reshape(rows, dispersion.shape);
    proposed_precisions_.resize(n);
    proposed_targets_.resize(n);
    constants.resize(n);
    for (Index first = 0; first < n; first += kBatchRows) {
      const Index count = std::min(kBatchRows, n - first);
      Lanes slopes, curvatures;
      expand(rows, first, margins.segment(first, count), slopes, curvatures);
      propose(rows, first, margins.segment(first, count), slopes, curvatures);
    }
    precisions = proposed_precisions_;
    targets = proposed_targets_;
  }

  ShapeScore match(const Observed& rows, const Vector& means, const Vector& variances,
                   Dispersion dispersion) override {
    const Index n = means.size();
    reshape(rows, dispersion.shape);
    Vector scores = Vector::Zero(n);
    parallel_for((n + kBatchRows - 1) / kBatchRows, 2000.0 * n, [&](Index batch) {
      const Index first = batch * kBatchRows, count = std::min(kBatchRows, n - first);
      match_batch(rows, first, means.segment(first, count), variances.segment(first, count),
                  scores.segment(first, count));
    });
    return {rows.weights.dot(scores), rows.weights.dot(scores.cwiseAbs2())};
  }

 private:
  void reshape(const Observed& rows, double shape) {
    const bool has_shape = family_->shape() > 0;
    if (normalisers_.size() && !(has_shape && shape != family_->shape())) return;
    const auto tabulate = [&](const Family& family) {
      // Most targets are small counts.
      std::array<double, 32> common;
      for (std::size_t y = 0; y < common.size(); ++y) common[y] = family.normaliser(y);
      return Vector(rows.targets.unaryExpr([&](double y) {
        return y >= 0 && y < common.size() && y == std::floor(y) ? common[static_cast<std::size_t>(y)]
                                                                 : family.normaliser(y);
      }));
    };
    if (has_shape) {
      family_ = family_->with_shape(shape);
      neighbour_ = family_->with_shape(shape * std::exp(kShapeDifference));
      neighbour_normalisers_ = tabulate(*neighbour_);
    }
    normalisers_ = tabulate(*family_);
  }

  static Lanes losses(const Family& family, const Observed& rows, Index first, const Lanes& margins) {
    Lanes values = margins + rows.offsets.segment(first, margins.size()).array();
    family.losses(values.size(), values.data(), &rows.targets[first]);
    return values;
  }

  // The log likelihood's slope, and minus its second derivative.
  void expand(const Observed& rows, Index first, const Lanes& margins, Lanes& slopes,
              Lanes& curvatures) const {
    curvatures = slopes = margins + rows.offsets.segment(first, margins.size()).array();
    family_->loss_and_slopes(slopes.size(), slopes.data(), &rows.targets[first], nullptr);
    family_->curvatures(slopes.size(), curvatures.data(), &rows.targets[first], nullptr);
    slopes = -slopes;
  }

  void propose(const Observed& rows, Index first, const Lanes& margins, const Lanes& slopes,
               const Lanes& curvatures) {
    const Lanes floored = curvatures.max(kLeastCurvaturePerSlope * slopes.abs()).max(kLeastCurvature);
    proposed_precisions_.segment(first, margins.size()) =
        floored * rows.weights.segment(first, margins.size()).array();
    proposed_targets_.segment(first, margins.size()) = margins + slopes / floored;
  }

  void match_batch(const Observed& rows, Index first, const Lanes& means, const Lanes& variances,
                   VectorSlot scores) {
    const Index count = means.size();
    const Lanes weights = rows.weights.segment(first, count),
                gaps = targets.segment(first, count).array() - means;
    const Lanes unit = precisions.segment(first, count).array() / weights,
                central = losses(*family_, rows, first, means);
    Lanes constant = unit * gaps.square() / 2 - central - normalisers_.segment(first, count).array();
    Lanes slopes, curvatures, centres = means;
    expand(rows, first, means, slopes, curvatures);

    if (!at_mode_) {
      const Lanes power = weights.min(1.0), variance = variances.max(kLeastVariance), sd = variance.sqrt();
      const Lanes s = power * unit * variance, g = power * unit * gaps * sd;
      Lanes mass = Lanes::Zero(count), mean = mass, second = mass, score = mass;
      const HermiteRule& rule = rule_for(variance.maxCoeff());
      for (Index node = 0; node < rule.nodes.size(); ++node) {
        const double x = rule.nodes[node];
        const Lanes at = means + x * sd, loss = losses(*family_, rows, first, at);
        const Lanes tilt = rule.weights[node] *
                           exp_of((power * (central - loss) - x * g + x * x / 2 * s).min(200.0).max(-200.0));
        mass += tilt;
        mean += x * tilt;
        second += x * x * tilt;
        if (neighbour_) score += tilt * (loss - losses(*neighbour_, rows, first, at));
      }
      mean /= mass;
      const Lanes spread = second / mass - mean.square();
      constant += log_of(mass) / power;
      if (neighbour_) {
        scores = (score / mass + normalisers_.segment(first, count).array() -
                  neighbour_normalisers_.segment(first, count).array()) /
                 kShapeDifference;
      }
      for (Index i = 0; i < count; ++i) {
        // Far from the fixed point the nodes miss the tilted distribution, and Newton's site is kept.
        if (!(std::abs(mean[i]) < 1.5 && spread[i] > 0.3)) continue;
        curvatures[i] = (s[i] + 1 / spread[i] - 1) / (power[i] * variance[i]);
        slopes[i] = (g[i] + mean[i] * (1 - s[i])) / (power[i] * sd[i]);
        centres[i] += mean[i] * sd[i];
      }
    }
    constants.segment(first, count) = weights * constant;
    propose(rows, first, centres, slopes, curvatures);
  }

  std::shared_ptr<const Family> family_, neighbour_;  // the latter has a slightly larger shape
  bool at_mode_;
  Vector normalisers_, neighbour_normalisers_;
};

}  // namespace

std::unique_ptr<Sites> propagated_sites(std::shared_ptr<const Family> family, bool at_mode) {
  return std::make_unique<PropagatedSites>(std::move(family), at_mode);
}

}  // namespace groupmtl
