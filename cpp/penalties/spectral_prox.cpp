#include "penalties/spectral_prox.hpp"

#include <algorithm>

#include "penalties/spectrum.hpp"
#include "support/linalg.hpp"

namespace groupmtl {
namespace {

using Sigmas = Eigen::ArrayXd;
using Value = std::function<double(const Sigmas&)>;
using Keep = std::function<Sigmas(const Sigmas&, double)>;

// `penalty(sigma)` is g, and `keep(sigma, rho)` its prox, for ascending singular values.
class SpectralProx final : public Prox {
 public:
  SpectralProx(Value penalty, Keep keep) : penalty_(penalty), keep_(keep) {}

  // Singular values as the lengths of M's images of the basis, which keeps the small ones to full precision.
  double value(MatrixView M) const override {
    Spectrum spectrum;
    spectrum.decompose(M);
    return penalty_(product(Factor(M, spectrum.on_rows()), spectrum.basis()).colwise().norm().transpose());
  }

  double shrink(MatrixView M, double rho, MatrixSlot nearest) override {
    // Spectrum squares the singular values, so one at the threshold has the relative error
    // 1e-16 (largest / threshold)^2. This bound keeps the multipliers within 1e-8 of feasible.
    constexpr double kLowestThreshold = 1e-4;
    spectrum_.decompose(M);
    const Sigmas sigma = spectrum_.squares().array().sqrt().max(1e-150), kept = keep_(sigma, rho);
    const Vector shares = kept / sigma;
    spectrum_.reweigh(M, shares, 0, nearest);
    weights_ = rho * (1 - shares.array());
    const double strongest = weights_[weights_.size() - 1];
    largest_rho_ = strongest > 0 ? strongest / kLowestThreshold : INFINITY;
    return penalty_(kept);
  }

  double cost(Index rows, Index cols) const override { return Spectrum::cost(rows, cols); }
  double curvature() const override { return geometric_mean(weights_.cwiseMax(kFlattest * weights_[0])); }
  // Directions that M does not reach turn with its singular vectors, at about the cost of its weakest.
  Matrix shape(MatrixView M) const override { return spectrum_.row_metric(M, weights_, weights_[0]); }
  double largest_rho() const override { return largest_rho_; }

 private:
  // A direction that the penalty leaves free counts as this share of the stiffest, lest it void the mean.
  static constexpr double kFlattest = 1e-4;

  Value penalty_;
  Keep keep_;
  Spectrum spectrum_;
  Vector weights_;
  double largest_rho_ = INFINITY;
};

}  // namespace

std::unique_ptr<Prox> trace_norm(double lam) {
  return std::make_unique<SpectralProx>(
      [=](const Sigmas& sigma) { return lam * sigma.sum(); },
      [=](const Sigmas& sigma, double rho) -> Sigmas { return (sigma - lam / rho).max(0.0); });
}

std::unique_ptr<Prox> squared_trace_norm(double lam) {
  return std::make_unique<SpectralProx>([=](const Sigmas& sigma) { return lam * sigma.sum() * sigma.sum(); },
                                        [=](const Sigmas& sigma, double rho) -> Sigmas {
                                          // The threshold is 2 lam / rho times the sum kept. A wrong guess of
                                          // how many are kept only lowers it.
                                          double threshold = 0, sum = 0;
                                          for (Index count = 1; count <= sigma.size(); ++count) {
                                            sum += sigma[sigma.size() - count];
                                            threshold = std::max(threshold, sum / (count + rho / (2 * lam)));
                                          }
                                          return (sigma - threshold).max(0.0);
                                        });
}

std::unique_ptr<Prox> vanishing_values(Index count) {
  return std::make_unique<SpectralProx>([](const Sigmas&) { return 0.0; },
                                        [=](Sigmas sigma, double) {
                                          sigma.head(std::clamp<Index>(count, 0, sigma.size() - 1)).setZero();
                                          return sigma;
                                        });
}

}  // namespace groupmtl
