// A penalty  ridge/2 |W|^2 + g(A W),  where A is linear and g has a prox but no gradient, as an augmented
// Lagrangian. For a multiplier U and M = A W + U / rho, g is replaced by its Moreau envelope at M,
//
//     g(N) + rho/2 |M - N|^2,     N = prox(M),
//
// which is smooth. Its gradient, rho (M - N), is the next multiplier: a subgradient of g at N, and so
// feasible for the dual by construction.
#pragma once

#include "penalties/penalty.hpp"

namespace groupmtl {

class Envelope : public Penalty {
 public:
  explicit Envelope(double strength) : ridge(strength) {}

  // g(A W) itself.
  virtual double exact(MatrixView W) const = 0;
  // Takes the first multipliers from a proximal gradient step at W, where the smooth terms pull by `pull`.
  // The envelope is to bend about as much as a ridge of `stiffness`.
  virtual void start(MatrixView W, MatrixView pull, double stiffness) = 0;

  // The rest refer to the W last evaluated, which is passed again.
  // Moves to the next multipliers, and multiplies rho by up to `growth`.
  virtual void advance(MatrixView W, double growth) = 0;
  // The conjugate of g at the next multipliers. It is zero for a norm.
  virtual double conjugate() const { return 0; }
  // Replaces W by the best primal point at hand, and returns g there.
  virtual double round_to_primal(MatrixSlot W) const { return exact(W); }

  const double ridge;
};

}  // namespace groupmtl
