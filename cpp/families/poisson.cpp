// Half the deviance, mu - y - y log(mu / y), for mu = exp(m).
#include "families/special.hpp"

namespace groupmtl {
namespace {

class Poisson final : public Family {
 public:
  Poisson() : Family(Bend::kSteep) {}
  double normaliser(double target) const override { return poisson_normaliser(target); }

 private:
  Batch evaluate(Values margins, ConstValues targets) const override {
    const CountMean<Batch> at(margins, targets);
    margins = at.mean - targets;
    return (margins * (1 + at.beyond) - targets * at.log_ratio).max(0.0);
  }
  Batch curvature(ConstValues margins, ConstValues) const override {
    return exp_of(Batch(within_range(margins)));
  }
};

}  // namespace

std::shared_ptr<const Family> poisson() { return std::make_shared<Poisson>(); }

}  // namespace groupmtl
