#include "mixed/sites.hpp"

#include <cmath>

#include "support/linalg.hpp"

namespace groupmtl {
namespace {

class GaussianSites final : public Sites {
 public:
  bool are_exact() const override { return true; }

  void start(const Observed& rows, const Vector&, Dispersion) override {
    precisions = rows.weights.cwiseProduct(rows.precisions);
    targets = rows.targets - rows.offsets;
    at_unit_noise_ = rows.weights.array() * log_of(rows.precisions.array() / (2 * EIGEN_PI)) / 2;
  }

  ShapeScore match(const Observed& rows, const Vector&, const Vector&, Dispersion dispersion) override {
    constants = at_unit_noise_ - std::log(dispersion.noise) / 2 * rows.weights;
    return {};
  }

 private:
  Vector at_unit_noise_;
};

// Student's t is a mixture of Gaussians, so its log density is convex in the squared residual d. Its tangent
// at the posterior mean of d is a Gaussian site that bounds the evidence from below.
//
// The density also has a floor. Without one, a single mistyped target would pay for the heaviest tails, and
// the change of estimator would move every effect.
class StudentSites final : public Sites {
 public:
  void start(const Observed& rows, const Vector& margins, Dispersion dispersion) override {
    targets = rows.targets - rows.offsets;
    precisions.setZero(targets.size());
    match(rows, margins, Vector::Zero(targets.size()), dispersion);
    precisions = proposed_precisions_;
  }

  ShapeScore match(const Observed& rows, const Vector& means, const Vector& variances,
                   Dispersion dispersion) override {
    constexpr double kDifference = 1e-5;  // in the log shape
    const Eigen::ArrayXd squares =
        ((targets - means).array().square() + variances.array()) / dispersion.noise;
    const Eigen::ArrayXd distances = squares * rows.precisions.array(), weights = rows.weights;
    const double freedom = 2 + dispersion.shape, floor = kFloorRows / weights.sum();
    const Eigen::ArrayXd body = density(distances, freedom), logs = log_of(body + floor);
    const Eigen::ArrayXd scores =
        (log_of(density(distances, 2 + dispersion.shape * std::exp(kDifference)) + floor) - logs) /
        kDifference;
    constants = weights * (logs + log_of(rows.precisions.array() / dispersion.noise) / 2) +
                precisions.array() * squares / 2;
    // A row on the floor keeps a trace of weight, so that a column which only it has stays determined.
    const Eigen::ArrayXd belief = body / (body + floor) + 1e-6;
    proposed_precisions_ = weights * rows.precisions.array() * belief * (freedom + 1) / (freedom + distances);
    proposed_targets_ = targets;
    return {(weights * scores).sum(), (weights * scores.square()).sum()};
  }

  // The bound's curvature averages 1, and the Fisher information is (nu + 1) / (nu + 3). The mean stays.
  bool finish(const Observed&, const Vector& means, Dispersion dispersion) override {
    const double share = (dispersion.shape + 3) / (dispersion.shape + 5);
    precisions *= share;
    targets = means + (targets - means) / share;
    return true;
  }

 private:
  // The floor is this over the number of rows: so many rows of a clean data set are expected to reach it.
  static constexpr double kFloorRows = 2e-3;

  static Eigen::ArrayXd density(const Eigen::ArrayXd& distances, double freedom) {
    const double peak =
        std::tgamma((freedom + 1) / 2) / std::tgamma(freedom / 2) / std::sqrt(freedom * EIGEN_PI);
    return peak * exp_of(-(freedom + 1) / 2 * log_of(1 + distances / freedom));
  }
};

}  // namespace

void Sites::advance(double step) {
  // In the natural parameters, so that a site that carries no weight does not move the target.
  const Eigen::ArrayXd added = step * proposed_precisions_;
  precisions = (1 - step) * precisions + added.matrix();
  targets.array() += (precisions.array() > 0).select(added / precisions.array(), 0.0) *
                     (proposed_targets_ - targets).array();
}

std::unique_ptr<Sites> gaussian_sites() { return std::make_unique<GaussianSites>(); }
std::unique_ptr<Sites> student_sites() { return std::make_unique<StudentSites>(); }

}  // namespace groupmtl
