// Dense linear algebra on the hot loops. Eigen's own products and decompositions would get only the baseline
// instruction set, and take long to compile.
#pragma once

#include "support/types.hpp"

namespace groupmtl {

inline constexpr const char* kOverflow =
    "The computation overflowed: rescale the features, target or strengths.";

// A length, raised to whole vector registers.
inline Index padded(Index length) { return (length + loops->lanes - 1) & -loops->lanes; }

// The first start of a cache line from `address` on. A vector that straddles two costs two loads.
template <class Number>
Number* on_cache_line(Number* address) {
  return address + (0 - reinterpret_cast<std::uintptr_t>(address)) % 64 / sizeof(Number);
}

// A factor of a product, possibly transposed.
struct Factor {
  template <class Expression>
  Factor(const Expression& source, bool transpose = false) : matrix(source), transposed(transpose) {}
  Index rows() const { return transposed ? matrix.cols() : matrix.rows(); }
  Index cols() const { return transposed ? matrix.rows() : matrix.cols(); }
  MatrixView matrix;
  bool transposed;
};

template <class Expression>
Factor transposed(const Expression& source) {
  return Factor(source, true);
}

// out += scale * a * b, in parallel when large. `out` must not overlap a factor.
void add_product(MatrixSlot out, const Factor& a, const Factor& b, double scale = 1);
// out = scale * a * b.
void multiply(MatrixSlot out, const Factor& a, const Factor& b, double scale = 1);
Matrix product(const Factor& a, const Factor& b);

// Adds a * a' to the lower triangle of `out`, in parallel when large.
void add_lower_outer(MatrixSlot out, const Factor& a);
void mirror_lower(MatrixSlot out);

// The eigenvalues above `cut`, ascending. Reads the lower triangle, and throws if that is not finite.
void symmetric_eigen(const Matrix& symmetric, Vector& values, Matrix& vectors, double cut = -INFINITY);

// Overwrites a positive semidefinite A (lower triangle read) with the lower-triangular M for which M'M is the
// inverse of A. A column that depends on earlier ones is treated as if it did not: this is for
// preconditioners.
void invert_cholesky(MatrixSlot matrix);

// Many such M of one side, without their zeros.
class InverseFactors {
 public:
  InverseFactors() = default;
  // Single precision halves their size, and leaves them good for a preconditioner but not for an exact solve.
  InverseFactors(Index side, Index count, bool single = false);
  void set(Index at, MatrixView lower);
  // out = M'M v. The two may be the same.
  void apply(Index at, const double* v, double* out) const;

 private:
  Index side_ = 0;
  Matrix doubles_;
  Eigen::MatrixXf singles_;  // each scaled to a largest diagonal entry of 1
  Vector scales_;
};

// Elementwise, into a plain array of the expression's own kind. See Loops for the range of exp.
template <class Expression>
auto exp_of(const Expression& expression) {
  typename Expression::PlainObject values = expression;
  loops->exp(values.size(), values.data());
  return values;
}
template <class Expression>
auto log_of(const Expression& expression) {
  typename Expression::PlainObject values = expression;
  loops->log(values.size(), values.data());
  return values;
}

// The thin decomposition a = left * diag(values) * right'. Values descend.
struct Svd {
  explicit Svd(const Matrix& a);
  Matrix left, right;
  Vector values;
};

}  // namespace groupmtl
