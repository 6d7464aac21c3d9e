// Householder's reduction to tridiagonal form, then implicit QL steps with Wilkinson's shift.
//
// The spectral penalties decompose a small matrix at every step, where Eigen's solver spends half its time on
// ragged edges and guarded square roots. Here columns are padded with zeros to whole vectors, the reduction
// runs from the last column so that every active vector starts at row 0, and the matrix is scaled to 1 so
// that no square can overflow.
#pragma once

#include "loops/rows.hpp"
#include "support/parallel.hpp"

namespace groupmtl {
namespace {

// Beside a largest entry of 1.
constexpr double kNegligible = 1e-30;
constexpr Index kUninterruptedSide = 128;

GROUPMTL_INLINE double padded_dot(const double* a, const double* b, Index height) {
  Pack<> total{};
  for (Index i = 0; i < height; i += kLanes) total += load(a + i) * load(b + i);
  return sum(total);
}

// Column k of A becomes the v of a reflection I - vv' on the first k rows, which leaves of that column only
// coupling[k - 1].
void tridiagonalize(Index n, Index stride, double* A, double* diagonal, double* coupling, double* w) {
  for (Index k = n - 1; k >= 0; --k) {
    if (k > kUninterruptedSide) check_interrupt();
    const Index height = round_up(k, kLanes);
    double* v = A + k * stride;
    diagonal[k] = v[k];
    memset(v + k, 0, (stride - k) * sizeof(double));
    if (k == 0) return;
    const double last = v[k - 1], norm = sqrt(padded_dot(v, v, height));
    if (norm < kNegligible) {
      memset(v, 0, k * sizeof(double));
      continue;
    }
    coupling[k - 1] = -copysign(norm, last);
    v[k - 1] -= coupling[k - 1];
    const double scale = 1 / sqrt(norm * (norm + fabs(last)));
    for (Index i = 0; i < height; i += kLanes) store(v + i, scale * load(v + i)), store(w + i, Pack<>{});

    // (I - vv') A (I - vv') = A - vw' - wv'  for  w = Av - (v'Av / 2) v.
    add_rows<double, double, false>({A, stride, height, nullptr, k}, 0, k, v, w);
    const double half = padded_dot(w, v, height) / 2;
    for (Index i = 0; i < height; i += kLanes) store(w + i, load(w + i) - half * load(v + i));
    // Two columns at a time. Column k is v itself, so an odd one out is done twice from the same values.
    for (Index j = 0; j < k; j += 2) {
      const Index next = least(j + 1, k - 1);
      double *one = A + j * stride, *other = A + next * stride;
      const double w_one = w[j], v_one = v[j], w_other = w[next], v_other = v[next];
      for (Index i = 0; i < height; i += kLanes) {
        const Pack<> along_v = load(v + i), along_w = load(w + i), a = load(one + i), b = load(other + i);
        store(one + i, a - w_one * along_v - v_one * along_w);
        store(other + i, b - w_other * along_v - v_other * along_w);
      }
    }
  }
}

// Overwrites the reflections with their product, which grows by one row and column at a time.
void accumulate_reflections(Index n, Index stride, double* A, double* along) {
  for (Index k = 0; k < n; ++k) {
    if (k > kUninterruptedSide) check_interrupt();
    const Index height = round_up(k, kLanes);
    double* v = A + k * stride;
    for (Index first = 0; first < k; first += kQuad) {
      multiply_rows<double, double>({A, stride, height, nullptr, k}, first, least<Index>(kQuad, k - first), v,
                                    along);
      for (Index j = first; j < least(first + kQuad, k); ++j) {
        double* column = A + j * stride;
        const double factor = along[j - first];
        for (Index i = 0; i < height; i += kLanes) store(column + i, load(column + i) - factor * load(v + i));
      }
    }
    memset(v, 0, k * sizeof(double));
    v[k] = 1;
  }
}

// One QL step on the unreduced block from `first` to `last`: a bulge is chased upwards by plane rotations.
// Each waits for the one before, so the root and the division are taken side by side.
void chase(double* diagonal, double* coupling, double* basis, Index height, Index first, Index last) {
  const double ratio = (diagonal[first + 1] - diagonal[first]) / (2 * coupling[first]);
  const double shift = diagonal[first] - coupling[first] / (ratio + copysign(sqrt(1 + ratio * ratio), ratio));
  double pivot = diagonal[last] - shift, sine = 1, cosine = 1, moved = 0;
  for (Index i = last - 1; i >= first; --i) {
    const double bulge = sine * coupling[i], carried = cosine * coupling[i], upper = diagonal[i + 1] - moved;

    const double square = pivot * pivot + bulge * bulge;
    if (square < 1e-200) {
      // The block has split by itself.
      diagonal[i + 1] = upper;
      coupling[i + 1] = coupling[last] = 0;
      return;
    }
    const double length = sqrt(square), inverse = 1 / square;
    const double turned = (diagonal[i] - upper) * bulge + 2 * carried * pivot;
    coupling[i + 1] = length;
    sine = (bulge * inverse) * length;
    cosine = (pivot * inverse) * length;
    moved = (bulge * inverse) * turned;
    diagonal[i + 1] = upper + moved;
    pivot = (pivot * inverse) * turned - carried;
    double *left = basis + i * height, *right = left + height;
    for (Index row = 0; row < height; row += kLanes) {
      const Pack<> a = load(left + row), b = load(right + row);
      store(left + row, cosine * a - sine * b);
      store(right + row, sine * a + cosine * b);
    }
  }
  diagonal[first] -= moved;
  coupling[first] = pivot;
  coupling[last] = 0;
}

bool diagonalize(Index n, Index height, double* diagonal, double* coupling, double* basis) {
  // The reduction has already left errors of this size.
  double floor = 0;
  for (Index i = 0; i < n; ++i) floor = most(floor, 1e-17 * most(fabs(diagonal[i]), fabs(coupling[i])));
  const auto splits_after = [&](Index i) {
    return fabs(coupling[i]) <= floor + 1e-16 * (fabs(diagonal[i]) + fabs(diagonal[i + 1]));
  };
  for (Index first = 0, steps = 0; first < n;) {
    Index last = first;
    while (last + 1 < n && !splits_after(last)) ++last;
    if (last == first) {
      ++first;
      continue;
    }
    if (++steps > 60 * n) return false;
    if (n > kUninterruptedSide) check_interrupt();
    chase(diagonal, coupling, basis, height, first, last);
  }
  return true;
}

bool symmetric_eigen(Index n, Index height, double* matrix, double* values, double* scratch) {
  double *coupling = scratch, *spare = scratch + height;
  tridiagonalize(n, height, matrix, values, coupling, spare);
  accumulate_reflections(n, height, matrix, spare);
  return diagonalize(n, height, values, coupling, matrix);
}

}  // namespace
}  // namespace groupmtl
