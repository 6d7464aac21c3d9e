// The eigensolver for several small Gram matrices at once, one in each lane of a vector.
//
// A QL step is a chain of roots and divisions that each wait for the last, so on one small matrix most of the
// processor idles. Here every lane takes the same path. Shifts are explicit, because an implicit one is lost
// at a zero coupling, and the lanes' couplings vanish at different times. Eigenvalues are then accurate
// beside the largest only, as those of a Gram matrix are anyway.
#pragma once

#include "loops/pack.hpp"

namespace groupmtl {
namespace {

// A square that is nothing beside a trace of 1, and far from underflow.
template <class Real>
constexpr Real kVanishing = sizeof(Real) == 4 ? 1e-24f : 1e-60;

template <class Real>
GROUPMTL_INLINE Pack<Real> magnitudes(Pack<Real> x) {
  return most(x, -x);
}

template <class Real>
GROUPMTL_INLINE Pack<Real> roots_of(Pack<Real> x) {
  Real each[kLanesOf<Real>];
  store(each, x);
  for (Real& value : each) value = sizeof(Real) == 4 ? sqrtf(value) : sqrt(value);
  return load<Real>(each);
}

// As `tridiagonalize`, on the upper triangle.
template <class Real>
void tridiagonalize_lanes(Index n, Pack<Real>* A, Pack<Real>* diagonal, Pack<Real>* coupling, Pack<Real>* w) {
  for (Index k = n - 1; k > 0; --k) {
    Pack<Real>* v = A + k * n;
    Pack<Real> square{};
    for (Index i = 0; i < k; ++i) square += v[i] * v[i];
    const Pack<Real> last = v[k - 1], norm = roots_of<Real>(square);
    diagonal[k] = v[k];
    coupling[k - 1] = last < 0 ? norm : -norm;
    v[k - 1] -= coupling[k - 1];
    const Pack<Real> scale =
        square > kVanishing<Real>
            ? 1 / roots_of<Real>(square + norm * magnitudes<Real>(last) + kVanishing<Real>)
            : Pack<Real>{};
    for (Index i = 0; i < k; ++i) v[i] *= scale;

    // Columns go in twos, after the first if their number is odd.
    if (k % 2) w[0] = A[0] * v[0];
    for (Index j = k % 2; j < k; j += 2) {
      const Pack<Real>*one = A + j * n, *other = one + n, a = v[j], b = v[j + 1];
      Pack<Real> down_one = one[j] * a + other[j] * b, down_other = other[j] * a + other[j + 1] * b;
      for (Index i = 0; i < j; ++i) {
        down_one += one[i] * v[i], down_other += other[i] * v[i];
        w[i] = w[i] + one[i] * a + other[i] * b;
      }
      w[j] = down_one, w[j + 1] = down_other;
    }
    Pack<Real> half{};
    for (Index i = 0; i < k; ++i) half += w[i] * v[i];
    half /= 2;
    for (Index i = 0; i < k; ++i) w[i] -= half * v[i];
    if (k % 2) A[0] -= 2 * v[0] * w[0];
    for (Index j = k % 2; j < k; j += 2) {
      Pack<Real>*one = A + j * n, *other = one + n;
      const Pack<Real> v_one = v[j], w_one = w[j], v_other = v[j + 1], w_other = w[j + 1];
      for (Index i = 0; i <= j; ++i) {
        const Pack<Real> along_v = v[i], along_w = w[i];
        one[i] = one[i] - w_one * along_v - v_one * along_w;
        other[i] = other[i] - w_other * along_v - v_other * along_w;
      }
      other[j + 1] -= 2 * v_other * w_other;
    }
  }
  diagonal[0] = A[0];
}

template <class Real, int Width>
GROUPMTL_INLINE void reflect_lanes(Index length, const Pack<Real>* v, Pack<Real>* columns, Index stride) {
  Pack<Real> along[Width] = {};
  for (Index i = 0; i < length; ++i) {
    for (int j = 0; j < Width; ++j) along[j] += columns[j * stride + i] * v[i];
  }
  for (Index i = 0; i < length; ++i) {
    const Pack<Real> entry = v[i];
    for (int j = 0; j < Width; ++j) columns[j * stride + i] -= along[j] * entry;
  }
}

// As `accumulate_reflections`.
template <class Real>
void accumulate_lanes(Index n, Pack<Real>* A) {
  for (Index k = 0; k < n; ++k) {
    Pack<Real>* v = A + k * n;
    Index j = 0;
    for (; j + 4 <= k; j += 4) reflect_lanes<Real, 4>(k, v, A + j * n, n);
    if (j + 2 <= k) reflect_lanes<Real, 2>(k, v, A + j * n, n), j += 2;
    if (j < k) reflect_lanes<Real, 1>(k, v, A + j * n, n);
    for (Index i = 0; i < n; ++i) v[i] = spread<Real>(i == k);
  }
}

template <class Real>
GROUPMTL_INLINE void rotate_lanes(Index n, Index rows, Pack<Real>* left, Pack<Real> sine, Pack<Real> cosine) {
  Pack<Real>* right = left + n;
  const auto rotate = [&](Index row) {
    const Pack<Real> a = left[row], b = right[row];
    left[row] = cosine * a - sine * b;
    right[row] = sine * a + cosine * b;
  };
  Index row = 0;
  for (; row + 4 <= rows; row += 4) rotate(row), rotate(row + 1), rotate(row + 2), rotate(row + 3);
  for (; row < rows; ++row) rotate(row);
}

// One QL step on the rows from `first` to `last`. A lane's rotation at a zero coupling is the identity. The
// basis is rotated one turn late, which fills the wait for the next root.
template <class Real>
void sweep_lanes(Index n, Index rows, Pack<Real>* diagonal, Pack<Real>* coupling, Pack<Real>* basis,
                 Index first, Index last, Pack<Real> shift) {
  Pack<Real> pivot = diagonal[last] - shift, sine{}, cosine = spread<Real>(1);
  for (Index i = last - 1; i >= first; --i) {
    const Pack<Real> link = coupling[i], entry = diagonal[i] - shift, carried = cosine * link,
                     kept = cosine * pivot;
    const Pack<Real> leg = link == 0 ? spread<Real>(1) : pivot, square = leg * leg + link * link;
    const Pack<Real> length = roots_of<Real>(square), inverse = 1 / square;
    const Pack<Real> last_sine = sine, last_cosine = cosine;
    coupling[i + 1] = sine * (link == 0 ? pivot : length);
    sine = (link * inverse) * length;
    cosine = (leg * inverse) * length;
    pivot = ((leg * entry - link * carried) * inverse) * length;
    diagonal[i + 1] = shift + (kept + sine * (cosine * carried + sine * entry));
    if (i + 1 < last) rotate_lanes<Real>(n, rows, basis + (i + 1) * n, last_sine, last_cosine);
  }
  rotate_lanes<Real>(n, rows, basis + first * n, sine, cosine);
  coupling[first] = sine * pivot;
  coupling[last] = Pack<Real>{};
  diagonal[first] = shift + cosine * pivot;
}

template <class Real>
bool diagonalize_lanes(Index n, Index rows, Pack<Real>* diagonal, Pack<Real>* coupling, Pack<Real>* basis) {
  // The matrices have a trace of 1, and adding a shift back rounds by a fifth of this.
  constexpr Real kRounding = sizeof(Real) == 4 ? 3e-7f : 5e-16;
  Index first = 0, last = n - 1;
  for (Index steps = 0; steps <= 60 * n; ++steps) {
    // Each lane takes Wilkinson's shift at its own first coupling that is left.
    Pack<Real> upper{}, lower{}, link = spread<Real>(1);
    for (Index i = last - 1; i >= first; --i) {
      const auto is_left = magnitudes<Real>(coupling[i]) > kRounding;
      coupling[i] = is_left ? coupling[i] : Pack<Real>{};
      upper = is_left ? diagonal[i] : upper, lower = is_left ? diagonal[i + 1] : lower;
      link = is_left ? coupling[i] : link;
    }
    while (first < last && sum<Real>(magnitudes<Real>(coupling[first])) == 0) ++first;
    while (first < last && sum<Real>(magnitudes<Real>(coupling[last - 1])) == 0) --last;
    if (first >= last) return true;
    const Pack<Real> half = (lower - upper) / 2, radius = roots_of<Real>(half * half + link * link);
    const Pack<Real> shift = upper - link * link / (half < 0 ? half - radius : half + radius);
    sweep_lanes<Real>(n, rows, diagonal, coupling, basis, first, last, shift);
  }
  return false;
}

template <class Real>
bool gram_eigens(Index n, Index height, Index count, Real* matrices, Real* values, Real* scratch) {
  auto* A = reinterpret_cast<Pack<Real>*>(scratch);
  auto *diagonal = A + n * n, *coupling = diagonal + n, *w = coupling + n;
  // Where half the lanes are spare, each matrix takes two, which share out the rows of its basis. The last
  // matrix fills any others.
  const bool is_folded = 2 * count <= kLanesOf<Real>;
  const Index width = is_folded ? (kLanesOf<Real> + 1) / 2 : kLanesOf<Real>,
              rows = is_folded ? (n + 1) / 2 : n;
  Real* sources[kLanesOf<Real>];
  for (Index lane = 0; lane < kLanesOf<Real>; ++lane)
    sources[lane] = matrices + least(lane % width, count - 1) * n * height;
  const auto entries = [&](Index entry) {
    Real each[kLanesOf<Real>];
    for (int lane = 0; lane < kLanesOf<Real>; ++lane) each[lane] = sources[lane][entry];
    return load<Real>(each);
  };
  Pack<Real> trace{};
  for (Index j = 0; j < n; ++j) trace += entries(j * height + j);
  if (sum<Real>(0 * trace) != 0) return false;
  trace = most(trace, spread<Real>(sizeof(Real) == 4 ? 1e-30 : 1e-300));
  const Pack<Real> scale = 1 / trace;
  for (Index j = 0; j < n; ++j) {
    for (Index i = j; i < n; ++i) A[i * n + j] = scale * entries(j * height + i);
  }

  tridiagonalize_lanes<Real>(n, A, diagonal, coupling, w);
  accumulate_lanes<Real>(n, A);
  const auto is_second = lane_numbers<Real>() >= static_cast<Real>(width);
  for (Index j = 0; j < n * n; j += n) {
    for (Index i = j; i + rows < j + n; ++i) A[i] = is_second ? A[i + rows] : A[i];
  }
  if (!diagonalize_lanes<Real>(n, rows, diagonal, coupling, A)) return false;

  for (Index j = 0; j < n; ++j) diagonal[j] *= trace;
  for (Index lane = 0; lane < count; ++lane) {
    for (Index j = 0; j < n; ++j) {
      Real* column = sources[lane] + j * height;
      const Real* found = scratch + j * n * kLanesOf<Real> + lane;
      for (Index i = 0; i < rows; ++i) column[i] = found[i * kLanesOf<Real>];
      for (Index i = rows; i < n; ++i) column[i] = found[(i - rows) * kLanesOf<Real> + width];
      for (Index i = n; i < height; ++i) column[i] = 0;
    }
    for (Index j = 0; j < n; ++j)
      values[lane * n + j] = read<Real>(scratch + (n * n + j) * kLanesOf<Real> + lane);
  }
  return true;
}

}  // namespace
}  // namespace groupmtl
