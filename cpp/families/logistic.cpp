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
    const Parts parts({margins, count}, {targets, count});
    // The product of a batch's denominators is at most 2^64, so one logarithm serves them all.
    if (!weights) return parts.hinge.sum() + std::log(parts.denominator.prod());
    Values(margins, count) *= ConstValues(weights, count);
    return ((parts.hinge + parts.denominator.log()) * ConstValues(weights, count)).sum();
  }

 private:
  static Batch tails(ConstValues margins) { return (-margins.abs()).max(-kWidestMargin).exp(); }

  struct Parts {
    // Replaces the margins by the slopes.
    Parts(Values margins, ConstValues targets)
        : tail(tails({margins.data(), margins.size()})), denominator(1 + tail) {
      const Batch sign = 2 * targets - 1;
      hinge = (-sign * margins).max(0.0);
      double* slopes = margins.data();
      for (Index i = 0, count = sign.size(); i < count; ++i)
        slopes[i] = -sign[i] * (hinge[i] > 0 ? 1 : tail[i]) / denominator[i];
    }
    Batch tail, denominator, hinge;
  };

  Batch evaluate(Values margins, ConstValues targets) const override {
    const Parts parts(margins, targets);
    return parts.hinge + log_of_sum(parts.denominator, parts.tail);
  }

  Batch curvature(ConstValues margins, ConstValues) const override {
    const Batch tail = tails(margins);
    return tail / (1 + tail).square();
  }
};

}  // namespace

std::shared_ptr<const Family> logistic() { return std::make_shared<Logistic>(); }

}  // namespace groupmtl
