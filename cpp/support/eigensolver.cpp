// Householder's reduction to tridiagonal form, then implicit QL steps with Wilkinson's shift.
//
// The spectral penalties decompose a small matrix at every step, where Eigen's solver spends half its time on
// ragged edges and guarded square roots. Here columns are padded with zeros to whole strips, the reduction
// runs from the last column so that every active vector starts at row 0, and the matrix is scaled to 1 so
// that no square can overflow.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "support/linalg.hpp"
#include "support/parallel.hpp"

namespace groupmtl {
namespace {

constexpr Index kStrip = 4;
using Strip = Eigen::Matrix<double, kStrip, 1>;
// Beside a largest entry of 1.
constexpr double kNegligible = 1e-30;
constexpr Index kUninterruptedSide = 128;

Index padded(Index length) { return (length + kStrip - 1) / kStrip * kStrip; }

double strip_dot(const double* a, const double* b, Index height) {
  Strip even = Strip::Zero(), odd = Strip::Zero();
  Index i = 0;
  for (; i + kStrip < height; i += 2 * kStrip) {
    even += Strip::Map(a + i).cwiseProduct(Strip::Map(b + i));
    odd += Strip::Map(a + i + kStrip).cwiseProduct(Strip::Map(b + i + kStrip));
  }
  if (i < height) even += Strip::Map(a + i).cwiseProduct(Strip::Map(b + i));
  return (even + odd).sum();
}

// Column k of A becomes the v of a reflection I - vv' on the first k rows, which leaves of that column only
// coupling[k - 1].
void tridiagonalize(Matrix& A, Vector& diagonal, Vector& coupling) {
  Vector w(A.rows());
  for (Index k = A.cols() - 1; k >= 0; --k) {
    if (k > kUninterruptedSide) check_interrupt();
    const Index height = padded(k);
    double* v = &A(0, k);
    diagonal[k] = v[k];
    std::fill(v + k, v + A.rows(), 0.0);
    if (k == 0) return;
    const double last = v[k - 1], norm = std::sqrt(strip_dot(v, v, height));
    if (norm < kNegligible) {
      std::fill_n(v, k, 0.0);
      continue;
    }
    coupling[k - 1] = -std::copysign(norm, last);
    v[k - 1] -= coupling[k - 1];
    A.col(k).head(height) *= 1 / std::sqrt(norm * (norm + std::abs(last)));

    // (I - vv') A (I - vv') = A - vw' - wv'  for  w = Av - (v'Av / 2) v.
    for (Index j = 0; j < k; ++j) w[j] = strip_dot(&A(0, j), v, height);
    std::fill(w.data() + k, w.data() + height, 0.0);
    w.head(height) -= strip_dot(w.data(), v, height) / 2 * A.col(k).head(height);
    for (Index j = 0; j < k; ++j) {
      double* column = &A(0, j);
      const double along_v = w[j], along_w = v[j];
      for (Index i = 0; i < height; i += kStrip)
        Strip::Map(column + i) =
            Strip::Map(column + i) - along_v * Strip::Map(v + i) - along_w * Strip::Map(&w[i]);
    }
  }
}

// Overwrites the reflections with their product, which grows by one row and column at a time.
void accumulate_reflections(Matrix& A) {
  for (Index k = 0; k < A.cols(); ++k) {
    if (k > kUninterruptedSide) check_interrupt();
    const Index height = padded(k);
    double* v = &A(0, k);
    for (Index j = 0; j < k; ++j) {
      double* column = &A(0, j);
      const double along = strip_dot(column, v, height);
      for (Index i = 0; i < height; i += kStrip) Strip::Map(column + i) -= along * Strip::Map(v + i);
    }
    std::fill_n(v, k, 0.0);
    v[k] = 1;
  }
}

// One QL step on the unreduced block from `first` to `last`: a bulge is chased upwards by plane rotations.
void chase(Vector& diagonal, Vector& coupling, Matrix& basis, Index first, Index last) {
  const double ratio = (diagonal[first + 1] - diagonal[first]) / (2 * coupling[first]);
  const double shift =
      diagonal[first] - coupling[first] / (ratio + std::copysign(std::sqrt(1 + ratio * ratio), ratio));
  const Index height = basis.rows();
  double pivot = diagonal[last] - shift, sine = 1, cosine = 1, moved = 0;
  for (Index i = last - 1; i >= first; --i) {
    const double bulge = sine * coupling[i], carried = cosine * coupling[i];
    const double length = std::sqrt(bulge * bulge + pivot * pivot), upper = diagonal[i + 1] - moved;
    if (length < 1e-140) {
      // The block has split by itself.
      diagonal[i + 1] = upper;
      coupling[i + 1] = coupling[last] = 0;
      return;
    }
    coupling[i + 1] = length;
    sine = bulge / length;
    cosine = pivot / length;
    const double turned = (diagonal[i] - upper) * sine + 2 * carried * cosine;
    moved = sine * turned;
    diagonal[i + 1] = upper + moved;
    pivot = cosine * turned - carried;
    double *left = &basis(0, i), *right = left + height;
    for (Index row = 0; row < height; row += kStrip) {
      const Strip a = Strip::Map(left + row), b = Strip::Map(right + row);
      Strip::Map(left + row) = cosine * a - sine * b;
      Strip::Map(right + row) = sine * a + cosine * b;
    }
  }
  diagonal[first] -= moved;
  coupling[first] = pivot;
  coupling[last] = 0;
}

void diagonalize(Vector& diagonal, Vector& coupling, Matrix& basis) {
  const Index n = diagonal.size();
  // The reduction has already left errors of this size.
  const double floor = 1e-17 * std::max(diagonal.cwiseAbs().maxCoeff(), coupling.cwiseAbs().maxCoeff());
  const auto splits_after = [&](Index i) {
    return std::abs(coupling[i]) <= floor + 1e-16 * (std::abs(diagonal[i]) + std::abs(diagonal[i + 1]));
  };
  for (Index first = 0, steps = 0; first < n;) {
    Index last = first;
    while (last + 1 < n && !splits_after(last)) ++last;
    if (last == first) {
      ++first;
      continue;
    }
    require(++steps <= 60 * n, "The eigendecomposition did not converge.");
    if (n > kUninterruptedSide) check_interrupt();
    chase(diagonal, coupling, basis, first, last);
  }
}

}  // namespace

void symmetric_eigen(const Matrix& symmetric, Vector& values, Matrix& vectors) {
  const Index n = symmetric.cols();
  Matrix basis = Matrix::Zero(padded(n), n);
  for (Index j = 0; j < n; ++j) basis.col(j).segment(j, n - j) = symmetric.col(j).tail(n - j);
  values.resize(n);
  vectors.resize(n, n);
  if (n == 0) return;
  require(basis.allFinite(), kOverflow);
  const double largest = basis.cwiseAbs().maxCoeff(), scale = largest > 0 ? largest : 1;
  basis /= scale;
  mirror_lower(basis.topRows(n));

  Vector diagonal(n), coupling = Vector::Zero(n);
  tridiagonalize(basis, diagonal, coupling);
  accumulate_reflections(basis);
  diagonalize(diagonal, coupling, basis);

  std::vector<Index> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](Index a, Index b) { return diagonal[a] < diagonal[b]; });
  for (Index j = 0; j < n; ++j) {
    values[j] = scale * diagonal[order[j]];
    vectors.col(j) = basis.col(order[j]).head(n);
  }
  require(values.allFinite(), kOverflow);
}

}  // namespace groupmtl
