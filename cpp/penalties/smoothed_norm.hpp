// The smoothed trace norm  F(V) = sum_i (s_i - mu),  s_i = sqrt(sigma_i^2 + mu^2),  of one group.
//
// Z is W or its transpose, whichever is not tall, and V is Z with each task scaled by theta, plus a shift.
// F's gradient G = (VV' + mu^2 I)^(-1/2) V maps each sigma to sigma / s, into the open unit spectral ball.
// With mu = 1 that is also the Bregman prox of the ball, for the Legendre function -sum sqrt(1 - sigma^2). So
// the implicit and the unrolled hypergradients share this class.
//
// With VV' = Q diag(sigma^2) Q', B = Q'V and E = Q'dV, the derivative of the gradient is
//
//     Q'dG = diag(1 / s) E + (K o (EB' + BE')) B,     K_ij = -1 / (s_i s_j (s_i + s_j)).
//
// K is the divided difference of x^(-1/2) with its cancellation done by hand, so repeated and zero singular
// values need no special case.
#pragma once

#include "support/types.hpp"

namespace groupmtl {

// Derivatives are in Z. Each comes in two calls, so that the groups can make the first side by side.
class SmoothedNorm {
 public:
  // `shift` is shaped like Z, or empty.
  SmoothedNorm(Vector theta, bool tasks_are_rows, Matrix shift, double mu);

  void argument(const Matrix& Z, Matrix& V) const;
  // Writes the lower triangle of VV'. Neither `gram` nor `basis` may have gaps between columns.
  void form_gram(const Matrix& Z, MatrixSlot gram);
  // Takes up its eigenvectors and eigenvalues, in any order, and borrows `basis`. The rest refer to that Z.
  void set_spectrum(MatrixView basis, VectorView squares);

  double value() const { return value_; }
  // Once after `form_gram`.
  void add_gradient(double scale, MatrixSlot out);
  // The 1 / s_i, and the matrix over the features that has them as eigenvalues.
  const Vector& weights() const { return weights_; }
  Matrix shape(const Matrix& Z) const;

  // Finds Q'dG along `direction`. The Hessian is self-adjoint, so this serves a reverse pass too.
  void differentiate(const Matrix& Z, const Matrix& direction);
  // Once: adds the derivative in theta of <direction, gradient>.
  void add_theta_adjoint(const Matrix& Z, const Matrix& direction, double scale, VectorSlot out);
  // Once, and last.
  void add_hessian_product(double scale, MatrixSlot out);

 private:
  Eigen::Map<const Matrix> basis() const { return {basis_, roots_.size(), roots_.size()}; }
  void rotate(const Matrix& Z);

  Vector theta_;
  bool tasks_are_rows_;
  Matrix shift_;
  double mu_, value_ = 0;
  Vector roots_, weights_;
  const double* basis_ = nullptr;
  // B. `across_` is Q', times theta where that scales rows; the last two are its products.
  Matrix rotated_, across_, point_, direction_;
  Matrix work_, cross_, weighted_;
  bool is_rotated_ = false;
};

// The Bregman prox of the spectral ball: sigma -> radius sigma / sqrt(1 + sigma^2).
Matrix spectral_ball_prox(const Matrix& V, double radius);

}  // namespace groupmtl
