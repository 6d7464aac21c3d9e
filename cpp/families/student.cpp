// (freedom + 1) / 2 log(1 + z^2), for z = (m - y) / (scale sqrt(freedom)).
//
// That is concave in z^2, so its tangent in z^2 is a quadratic in m that lies above it. The curvature is that
// quadratic's: the weight of reweighted least squares. The second derivative is negative where |z| > 1.
#include "families/special.hpp"

namespace groupmtl {
namespace {

class Student final : public Family {
 public:
  Student(double freedom, double scale)
      : Family(Bend::kIndefinite),
        freedom_(freedom),
        scale_(scale),
        per_width_(1 / (scale * std::sqrt(freedom))),
        peak_((freedom + 1) / freedom / (scale * scale)) {
    require(freedom > 0 && scale > 0 && std::isnormal(peak_) && std::isnormal(per_width_),
            "Student's degrees of freedom and scale must be positive, and neither vanish nor overflow.");
  }

  double normaliser(double) const override {
    const double half = freedom_ / 2;
    return kHalfLogTwoPi + std::log(scale_) + 0.5 - half * std::log1p(1 / freedom_) +
           stirling_remainder(half) - stirling_remainder(half + 0.5);
  }
  double shape() const override { return freedom_; }
  std::shared_ptr<const Family> with_shape(double freedom) const override { return student(freedom, scale_); }

 private:
  // Held where its square is finite. The slope is 1e-150 of its largest there.
  template <class Margins>
  Batch standardised(const Margins& margins, ConstValues targets) const {
    return ((margins - targets) * per_width_).max(-1e150).min(1e150);
  }

  Batch evaluate(Values margins, ConstValues targets) const override {
    const Batch z = standardised(margins, targets), sum = 1 + z.square();
    margins = (freedom_ + 1) * per_width_ * (z / sum);
    return (freedom_ + 1) / 2 * log_of_sum(sum, z.square());
  }

  Batch curvature(ConstValues margins, ConstValues targets) const override {
    return peak_ / (1 + standardised(margins, targets).square());
  }

  Batch second_derivative(ConstValues margins, ConstValues targets) const override {
    const Batch share = (1 + standardised(margins, targets).square()).inverse();
    return peak_ * share * (2 * share - 1);
  }

  double freedom_, scale_, per_width_, peak_;
};

}  // namespace

std::shared_ptr<const Family> student(double freedom, double scale) {
  return std::make_shared<Student>(freedom, scale);
}

}  // namespace groupmtl
