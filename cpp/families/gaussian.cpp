// (m - y)^2 / 2
#include "families/special.hpp"

namespace groupmtl {
namespace {

class Gaussian final : public Family {
 public:
  Gaussian() : Family(Bend::kConstant) {}
  double normaliser(double) const override { return kHalfLogTwoPi; }

  // Without the batch of losses, which would add a twentieth to a pass over narrow rows.
  double loss_and_slopes(Index count, double* margins, const double* targets,
                         const double* weights) const override {
    Values residuals(margins, count);
    residuals -= ConstValues(targets, count);
    if (!weights) return residuals.square().sum() / 2;
    const double sum = (residuals.square() * ConstValues(weights, count)).sum();
    residuals *= ConstValues(weights, count);
    return sum / 2;
  }

 private:
  Batch evaluate(Values margins, ConstValues targets) const override {
    margins -= targets;
    return margins.square() * 0.5;
  }
  Batch curvature(ConstValues margins, ConstValues) const override { return Batch::Ones(margins.size()); }
};

}  // namespace

std::shared_ptr<const Family> gaussian() {
  static const auto family = std::make_shared<const Gaussian>();
  return family;
}

}  // namespace groupmtl
