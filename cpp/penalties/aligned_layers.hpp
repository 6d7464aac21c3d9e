// pHTEMTL's layers where all of them share their singular vectors, so that each singular value passes through
// a chain of gains g_k. Layer k then costs  lam_k/2 (a - g_k a)^2 + gamma_k g_k  for an input a.
//
// At a minimum no intermediate value can move by itself. With x_k the square of layer k's input, and
// q_1 = beta x_1, that fixes the chain from its first input:
//
//     g_k = (q_k + lam_k x_k) / (gamma_k + lam_k x_k),     q_(k+1) = g_k (gamma_k + lam_k x_k (g_k - 1)).
//
// So Z and L drop out. The output and the cost are smooth functions of W_1, even where its rank falls.
#pragma once

#include "penalties/spectrum.hpp"

namespace groupmtl {

// One lam and one gamma for each layer. The last layer feeds nothing forward, and is no part of the chain.
struct LayerStrengths {
  Vector lams, gammas;
  double beta;
};

class AlignedLayers {
 public:
  // Borrows `strengths`.
  explicit AlignedLayers(const LayerStrengths& strengths) : strengths_(strengths) {}

  // Without a price on gains, or on inputs, no chain is the cheapest. Every gain is then taken as 1.
  bool has_minimum() const;
  // Each inner layer's gain, for a singular value of W_1.
  Vector gains(double input) const;
  // The singular value of W_1 that ends as `output`.
  double input_for(double output) const;

  // Overwrites `out` with W_m. Returns the cost of all the layers, with the ridge on W_1.
  double forward(MatrixView W, MatrixSlot out);
  // After `forward`: the gradient in W_1 of that cost, plus a function whose gradient in W_m is `upstream`.
  void backward(MatrixView W, MatrixView upstream, MatrixSlot gradient);
  // At the last `forward`: the ridge on W_1 that is most like the cost.
  double typical_ridge() const { return geometric_mean(weights_); }

 private:
  const LayerStrengths& strengths_;
  Spectrum spectrum_;
  // By singular value: the whole gain, its derivative in x_1, and twice the cost's.
  Vector gains_, slopes_, weights_;
  Matrix mixer_, cross_, rotated_;
};

// Aligned layers can be a saddle, where turning two directions of a layer's input into each other lets Z and
// L share the work for both. Returns about the most that each direction gains that way with any partner.
Vector gains_from_turning(const Vector& inputs, const Vector& gains, double lam, double gamma);

}  // namespace groupmtl
