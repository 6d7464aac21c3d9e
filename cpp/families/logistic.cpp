// log(1 + exp(m)) - y m. With s = 2y - 1 and e = exp(-|m|), which cannot overflow, that is
// max(-s m, 0) + log(1 + e).
#include "families/special.hpp"

namespace groupmtl {
namespace {

class Logistic final : public Family {
 public:
  Logistic() : Family(Bend::kBounded) {}
  double normaliser(double) const override { return 0; }

  double loss_and_slopes(Index count, double* margins, const double* targets,
                         const double* weights) const override {
    return loops->logistic(count, margins, targets, weights);
  }

 private:
  template <class Margins>
  static Batch tails(const Margins& margins) {
    return exp_of(Batch((-margins.abs()).max(-kWidestMargin)));
  }

  Batch evaluate(Values margins, ConstValues targets) const override {
    const Batch tail = tails(margins), denominator = 1 + tail, sign = 2 * targets - 1;
    const Batch hinge = (-sign * margins).max(0.0);
    double* slopes = margins.data();
    for (Index i = 0, count = sign.size(); i < count; ++i)
      slopes[i] = -sign[i] * (hinge[i] > 0 ? 1 : tail[i]) / denominator[i];
    return hinge + log_of_sum(denominator, tail);
  }

  Batch curvature(ConstValues margins, ConstValues) const override {
    const Batch tail = tails(margins);
    return tail / (1 + tail).square();
  }
};

}  // namespace

std::shared_ptr<const Family> logistic() { return std::make_shared<Logistic>(); }

}  // namespace groupmtl
