#include "mixed/learning.hpp"

#include <deque>

#include "mixed/blocks.hpp"

namespace groupmtl {
namespace {

// A step multiplies a variance by at most e^3, beyond which its curvature says nothing.
constexpr double kLongestStep = 3;
// Low-rank correlations lie in a curved valley, which the usual ten pairs follow badly.
constexpr std::size_t kSecantPairs = 40;
constexpr Index kMostHalvings = 8;

class Newton {
 public:
  Newton(Evidence& evidence, const Hyperprior& hyperprior, Index n_parameters)
      : evidence_(evidence),
        prior_(hyperprior),
        size_(hyperprior.centre.size()),
        tightness_(Vector::Zero(n_parameters)),
        is_logarithm_(size_, true) {
    for (const LevelPrior& each : evidence.priors().levels) {
      if (!(each.spread() > 0 && each.n_correlations())) continue;
      tightness_.segment(each.first_correlation(), each.n_correlations())
          .setConstant(1 / std::pow(each.spread(), 2));
    }
  }

  bool moves_variances() const { return (prior_.lower.array() < prior_.upper.array()).any(); }
  bool moves_correlations() const { return tightness_.any(); }

  // The negative log prior's gradient.
  Vector pull(const Vector& x) const {
    Vector pull = tightness_.cwiseProduct(x);
    pull.head(size_) = product(prior_.precision, Vector(x.head(size_) - prior_.centre));
    return pull;
  }
  double cost(Vector x) const {
    const Vector slope = pull(x);
    x.head(size_) -= prior_.centre;
    return slope.dot(x) / 2;
  }

  // Factors the curvature of the parameters that are free to follow the gradient, and clears it for the
  // others.
  void prepare(const Vector& x, const Matrix& information, Vector& gradient) {
    free_.clear();
    for (Index i = 0; i < x.size(); ++i) {
      const bool is_free = i >= size_        ? tightness_[i] > 0
                           : gradient[i] > 0 ? x[i] > prior_.lower[i]
                                             : x[i] < prior_.upper[i];
      if (!is_free) gradient[i] = 0;
      if (is_free && i < size_) free_.push_back(i);
    }
    const auto count = static_cast<Index>(free_.size());
    root_.resize(count, count);
    data_share_.setZero(size_);
    for (Index j = 0; j < count; ++j) {
      const Index at = free_[j];
      for (Index i = 0; i < count; ++i)
        root_(i, j) = information(free_[i], at) + prior_.precision(free_[i], at);
      // Two factors that part the rows alike have a direction without curvature, and without gradient.
      root_(j, j) = std::max(root_(j, j), 0.0) * (1 + 1e-7) + 1e-12;
      data_share_[at] = std::clamp(information(at, at) / root_(j, j), 0.0, 1.0);
    }
    if (count) invert_root(root_);
    for (const LevelPrior& each : evidence_.priors().levels) {
      for (const auto& direction : each.directions)
        is_logarithm_[direction.parameter] = each.has_log_variances();
    }
  }

  // The sites of a family that is not Gaussian give way as the variances move, so the information overstates
  // the curvature; and that of the correlations is rough. Secant pairs mend both, as in L-BFGS.
  void remember(Vector step, Vector change) {
    if (!(step.dot(change) > 1e-8 * step.norm() * change.norm())) return;
    pairs_.emplace_front(std::move(step), std::move(change));
    if (pairs_.size() > kSecantPairs) pairs_.pop_back();
  }
  bool forget() {
    const bool had_any = !pairs_.empty();
    pairs_.clear();
    return had_any;
  }

  Vector direction(const Vector& gradient) const {
    Vector rest = -gradient, shares(pairs_.size());
    for (Index i = 0; i < shares.size(); ++i) {
      shares[i] = pairs_[i].first.dot(rest) / pairs_[i].first.dot(pairs_[i].second);
      rest -= shares[i] * pairs_[i].second;
    }
    Vector step = precondition(rest);
    for (Index i = shares.size(); i--;) {
      step +=
          (shares[i] - pairs_[i].second.dot(step) / pairs_[i].first.dot(pairs_[i].second)) * pairs_[i].first;
    }
    return step;
  }

  // Where the rows determine a variance that is off by a factor s, Newton's step in its logarithm is d = 1 -
  // 1/s, and the right one is log s = -log(1 - d). The path bends that way as far as the rows outweigh the
  // prior.
  Vector moved(Vector x, const Vector& step) const {
    x.tail(x.size() - size_) += step.tail(x.size() - size_);
    for (const Index i : free_) {
      double change = step[i];
      if (is_logarithm_[i]) {
        const double bend = pairs_.empty() && i != kShape ? data_share_[i] : 0;
        if (bend > 1e-3) change = -std::log1p(-std::min(bend * change, 0.9)) / bend;
        change = std::clamp(change, -kLongestStep, kLongestStep);
      }
      x[i] = std::clamp(x[i] + change, prior_.lower[i], prior_.upper[i]);
    }
    return x;
  }

 private:
  Vector precondition(const Vector& gradient) const {
    Vector out = Vector::Zero(gradient.size()), part(free_.size());
    for (Index i = 0; i < part.size(); ++i) part[i] = gradient[free_[i]];
    part = product(transposed(root_), product(root_, part));
    for (Index i = 0; i < part.size(); ++i) out[free_[i]] = part[i];
    for (const LevelPrior& each : evidence_.priors().levels) {
      if (!(each.spread() > 0 && each.n_correlations())) continue;
      out.segment(each.first_correlation(), each.n_correlations()) =
          each.precondition_correlations(gradient.segment(each.first_correlation(), each.n_correlations()));
    }
    return out;
  }

  Evidence& evidence_;
  const Hyperprior& prior_;
  const Index size_;
  Vector tightness_, data_share_;
  std::vector<bool> is_logarithm_;
  std::vector<Index> free_;
  Matrix root_;
  std::deque<std::pair<Vector, Vector>> pairs_;
};

}  // namespace

Learned learn(Evidence& evidence, const Hyperprior& hyperprior, Vector& x, double tolerance, Index max_iter) {
  const Index size = evidence.priors().n_variances;
  require(hyperprior.centre.size() == size && hyperprior.lower.size() == size &&
              hyperprior.upper.size() == size && hyperprior.precision.rows() == size &&
              hyperprior.precision.cols() == size &&
              (hyperprior.lower.array() <= hyperprior.upper.array()).all(),
          "The hyperprior needs a centre, a precision and ordered bounds for each variance.");
  Newton newton(evidence, hyperprior, x.size());
  const bool uses_secants = !evidence.sites().are_exact() || newton.moves_correlations();
  // An error in the sites is common to all levels, so against the standard errors it grows as their root.
  const double per_site = 1 / std::sqrt(evidence.design().n_deviations() + 10.0),
               finest = std::min(tolerance, 0.3) * per_site;

  x.head(size) = x.head(size).cwiseMax(hyperprior.lower).cwiseMin(hyperprior.upper);
  Learned result;
  result.log_likelihood = evidence.evaluate(x, max_iter ? std::max(finest, 0.3 * per_site) : finest);
  result.history.push_back(newton.cost(x) - result.log_likelihood);
  Vector last_x, last_gradient;
  for (Index iteration = 0;; ++iteration) {
    result.gradient = evidence.gradient();
    if (newton.moves_variances()) result.information = evidence.information();
    if (newton.moves_correlations()) evidence.weigh_correlations();
    Vector gradient = newton.pull(x) - result.gradient;
    newton.prepare(x, result.information, gradient);
    if (uses_secants && iteration) newton.remember(x - last_x, gradient - last_gradient);
    last_x = x;
    last_gradient = gradient;

    bool descended = false;
    do {
      const Vector step = newton.direction(gradient);
      const double length = std::sqrt(std::abs(step.dot(gradient)));
      result.converged = !(length > tolerance);
      if (result.converged || iteration >= max_iter) break;
      // The gain of a step is half its squared length, and one that rounding would hide is not tried.
      const double resolution = 1e-12 * (1 + std::abs(result.history.back()));
      for (Index halving = 0; halving < kMostHalvings && !descended; ++halving) {
        const double share = std::pow(0.35, halving);
        if (halving && share * length * length < resolution) break;
        x = newton.moved(last_x, share * step);
        result.log_likelihood =
            evidence.evaluate(x, std::max(finest, 0.1 * std::min(length, 10.0) * per_site));
        descended = newton.cost(x) - result.log_likelihood < result.history.back();
      }
    } while (!descended && newton.forget());
    if (descended) {
      result.history.push_back(newton.cost(x) - result.log_likelihood);
      continue;
    }
    if (x != last_x) {  // no step descends: this is the optimum as far as it can be told
      x = last_x;
      result.log_likelihood = evidence.evaluate(x, finest);
      result.gradient = evidence.gradient();
      result.converged = true;
    }
    result.converged = result.converged && evidence.settled();
    return result;
  }
}

}  // namespace groupmtl
