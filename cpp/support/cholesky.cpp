#include <Eigen/Cholesky>

#include "support/linalg.hpp"

namespace groupmtl {
namespace {

constexpr Index kLargestPlainSide = 64;

// Eigen's blocked routines spend most of their time on bookkeeping at this size. Here each column of L, and
// then of its inverse, is a combination of earlier ones, summed a strip of eight rows at a time in registers.
void invert_small_cholesky(MatrixSlot matrix) {
  constexpr Index kStrip = 8;
  using Strip = Eigen::Matrix<double, kStrip, 1>;
  const Index n = matrix.rows(), height = (n + kStrip - 1) / kStrip * kStrip;
  thread_local Eigen::Matrix<double, kLargestPlainSide + kStrip, kLargestPlainSide> factor, inverse;
  // column[first row's strip ...] -= sum of source.col(k) * weight(k) for k in [begin, end)
  const auto subtract = [&](double* column, Index first_row, const auto& source, Index begin, Index end,
                            const auto& weight) {
    for (Index i = first_row / kStrip * kStrip; i < height; i += kStrip) {
      Strip even = Strip::Map(column + i), odd = Strip::Zero();
      const Index last = std::min(end, i + kStrip);  // both sources are lower triangular
      Index k = begin;
      for (; k + 1 < last; k += 2) {
        even -= weight(k) * Strip::Map(&source(i, k));
        odd -= weight(k + 1) * Strip::Map(&source(i, k + 1));
      }
      if (k < last) even -= weight(k) * Strip::Map(&source(i, k));
      Strip::Map(column + i) = even + odd;
    }
  };
  for (Index j = 0; j < n; ++j) {
    auto column = factor.col(j).head(height);
    column.setZero();
    column.segment(j, n - j) = matrix.col(j).tail(n - j);
    subtract(column.data(), j, factor, 0, j, [&](Index k) { return factor(j, k); });
    column.head(j).setZero();
    // A pivot lost to rounding marks a dependent column, which is cut loose from the others.
    if (!(column[j] > 1e-14 * std::abs(matrix(j, j))))
      column.setZero(), column[j] = matrix(j, j) > 0 ? matrix(j, j) : 1;
    column *= 1 / std::sqrt(column[j]);
  }
  for (Index j = n - 1; j >= 0; --j) {
    auto column = inverse.col(j).head(height);
    column.setZero();
    column[j] = 1;
    subtract(column.data(), j, inverse, j + 1, n, [&](Index k) { return factor(k, j); });
    column *= 1 / factor(j, j);
    matrix.col(j) = column.head(n);
  }
}

}  // namespace

void invert_cholesky(MatrixSlot matrix) {
  require(matrix.diagonal().allFinite(), kOverflow);
  if (matrix.rows() <= kLargestPlainSide) return invert_small_cholesky(matrix);
  thread_local Matrix factor;
  for (double damping = 1e-13;; damping *= 1e3) {
    require(damping < 1e6, kOverflow);
    factor = matrix;
    for (Index j = 0; j < factor.rows(); ++j)
      factor(j, j) = matrix(j, j) > 0 ? matrix(j, j) * (1 + damping) : 1;
    if (Eigen::LLT<MatrixSlot>(factor).info() == Eigen::Success) break;
  }
  matrix.setIdentity();
  factor.triangularView<Eigen::Lower>().solveInPlace(matrix);
}

}  // namespace groupmtl
