// Half the deviance, (y + theta) log((mu + theta) / (y + theta)) - y log(mu / y), for mu = exp(m). It is
// convex in m, and tends to Poisson's as theta grows.
#include "families/special.hpp"

namespace groupmtl {
namespace {

class NegativeBinomial final : public Family {
 public:
  // The curvature is at most (y + theta) / 4, which is no bound at all when theta is large.
  explicit NegativeBinomial(double theta) : Family(Bend::kSteep), theta_(theta) {}

  double normaliser(double y) const override {
    return poisson_normaliser(y) + std::log1p(y / theta_) / 2 + stirling_remainder(theta_) -
           stirling_remainder(y + theta_);
  }
  double shape() const override { return theta_; }
  std::shared_ptr<const Family> with_shape(double theta) const override { return negative_binomial(theta); }

 private:
  Batch evaluate(Values margins, ConstValues targets) const override {
    const CountMean<Batch> at(margins, targets);
    const Batch size = targets + theta_, ratio = (at.mean + theta_) / size, excess = at.mean - targets;
    margins = theta_ / (at.mean + theta_) * excess;
    return (size * log_of_sum(ratio, excess / size) - targets * at.log_ratio + margins * at.beyond).max(0.0);
  }

  // Far from y the loss is a straight line on either side, and Newton's step would leap to where the
  // curvature has underflowed. So the curvature is kept above a share of the slope, which bounds the step.
  Batch curvature(ConstValues margins, ConstValues targets) const override {
    constexpr double kLongestStep = 50;  // beyond the residuals of a fit, so that it keeps Newton's pace
    const Batch mean = exp_of(Batch(within_range(margins))), inverse = (mean + theta_).inverse();
    return (theta_ * inverse) *
           ((targets + theta_) * inverse * mean).max((mean - targets).abs() / kLongestStep);
  }

  Batch second_derivative(ConstValues margins, ConstValues targets) const override {
    const Batch mean = exp_of(Batch(within_range(margins))), inverse = (mean + theta_).inverse();
    return (theta_ * inverse) * ((targets + theta_) * inverse) * mean;
  }

  double theta_;
};

}  // namespace

std::shared_ptr<const Family> negative_binomial(double theta) {
  require(std::isnormal(theta) && theta > 0, "The negative binomial's theta must be positive and finite.");
  return std::make_shared<NegativeBinomial>(theta);
}

}  // namespace groupmtl
