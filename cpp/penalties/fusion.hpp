// The fusion penalty  lam sum_{t<u} |w_t - w_u|. It is its own envelope, and no Prox, because the pairs'
// differences are too many to keep beside their multipliers.
#pragma once

#include "penalties/envelope.hpp"

namespace groupmtl {

class FusionEnvelope final : public Envelope {
 public:
  FusionEnvelope(double lam, double strength) : Envelope(strength), lam_(lam) {}

  double evaluate(MatrixView W, MatrixSlot gradient) override { return sweep(W, gradient, false); }
  Metric metric(MatrixView, bool) const override { return {stiffness_, {}, {}}; }
  double cost(Index features, Index tasks) const override { return (5.0 * features + 50) * tasks * tasks; }

  double exact(MatrixView W) const override;
  void start(MatrixView W, MatrixView pull, double stiffness) override;
  void advance(MatrixView W, double growth) override;

 private:
  double sweep(MatrixView W, MatrixSlot gradient, bool keep);

  double lam_, rho_ = 1;
  Matrix multipliers_;  // a column per pair
  Vector stiffness_;    // per task, the ridge and the summed curvatures of its pairs
};

}  // namespace groupmtl
