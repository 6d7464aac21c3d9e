// Arithmetic on the small blocks of one level.
#pragma once

#include <algorithm>
#include <cmath>

#include "support/linalg.hpp"
#include "support/parallel.hpp"

namespace groupmtl {

// Column `at` of a stack, as a matrix with this many rows.
inline Eigen::Map<Matrix> block_of(Matrix& stack, Index at, Index rows) {
  return {stack.data() + at * stack.rows(), rows, stack.rows() / rows};
}
inline Eigen::Map<const Matrix> block_of(const Matrix& stack, Index at, Index rows) {
  return {stack.data() + at * stack.rows(), rows, stack.rows() / rows};
}

inline void add_scaled(double* __restrict out, const double* __restrict in, Index count, double scale) {
  for (Index i = 0; i < count; ++i) out[i] += scale * in[i];
}

// a' M b, for a column-major M.
inline double bilinear(const double* a, Index rows, const double* matrix, const double* b, Index cols) {
  double sum = 0;
  for (Index j = 0; j < cols; ++j, matrix += rows) {
    double column = 0;
    for (Index i = 0; i < rows; ++i) column += a[i] * matrix[i];
    sum += column * b[j];
  }
  return sum;
}

// Whether two are the same but for rounding, as is a precision that has been through its logarithm or its
// root. Each entry is held to its own size, since variances may lie many orders of magnitude apart.
inline bool agree(double a, double b) { return std::abs(a - b) <= 1e-12 * std::abs(a); }
template <class Dense>
bool agree(const Dense& a, const Dense& b) {
  return std::equal(a.data(), a.data() + a.size(), b.data(), b.data() + b.size(),
                    [](double x, double y) { return agree(x, y); });
}

// Overwrites a positive definite block by the lower-triangular M for which M'M is its inverse, and returns
// the block's log determinant.
double invert_root(MatrixSlot block);

// Calls work(run, first, last) on at most kRuns ranges, so that scratch space is allocated once a run and
// partial sums do not depend on the number of threads.
inline constexpr Index kRuns = 16;
template <class Work>
void for_runs(Index count, double flops, const Work& work) {
  const Index runs = std::min(count, kRuns);
  parallel_for(runs, flops, [&](Index run) { work(run, count * run / runs, count * (run + 1) / runs); });
}

}  // namespace groupmtl
