// Functions of the singular values of M = U diag(sigma) V', from one eigendecomposition of the smaller of MM'
// and M'M. That costs a fifth of an SVD. Singular values below 1e-8 of the largest are lost, which is
// harmless to a function that is smooth in sigma^2.
//
// For F(M) = sum f(sigma_i), the gradient is U diag(w sigma) V' with weights w = f'(sigma) / sigma. Where the
// weights fall with sigma, U diag(w) U' is the Hessian of a quadratic that majorises F.
#pragma once

#include "support/types.hpp"

namespace groupmtl {

class Spectrum {
 public:
  // Finds the directions whose sigma^2 exceeds `cut`. The rest are treated as those that M does not reach.
  void decompose(MatrixView M, double cut = -INFINITY);

  // sigma^2, ascending and never negative.
  const Vector& squares() const { return squares_; }
  // The sum of all sigma^2, whatever the cut.
  double total() const { return total_; }
  // U if `on_rows()`, else V.
  const Matrix& basis() const { return basis_; }
  bool on_rows() const { return on_rows_; }

  // out = U diag(weights sigma) V', with `null_weight` below the cut. M is the matrix last decomposed.
  void reweigh(MatrixView M, const Vector& weights, double null_weight, MatrixSlot out) const;
  // U diag(weights) U', with `null_weight` on the directions that M does not reach.
  Matrix row_metric(MatrixView M, const Vector& weights, double null_weight) const;

  static double cost(Index rows, Index cols);

 private:
  // With one side of M as its side.
  Matrix mixer(const Vector& weights, double null_weight) const;

  double total_ = 0;
  Matrix gram_, basis_;
  Vector squares_;
  bool on_rows_ = true;
};

// The one number that best stands for positive weights, for a preconditioner that takes no matrix.
inline double geometric_mean(const Vector& weights) {
  return std::exp(weights.array().max(1e-300).log().mean());
}

}  // namespace groupmtl
