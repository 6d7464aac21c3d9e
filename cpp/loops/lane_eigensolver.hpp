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

GROUPMTL_INLINE Pack<> magnitudes(Pack<> x) { return most(x, -x); }

GROUPMTL_INLINE Pack<> roots_of(Pack<> x) {
  double each[kLanes];
  store(each, x);
  for (double& value : each) value = sqrt(value);
  return load(each);
}

// As `tridiagonalize`, on the upper triangle.
void tridiagonalize_lanes(Index n, Pack<>* A, Pack<>* diagonal, Pack<>* coupling, Pack<>* w) {
  for (Index k = n - 1; k > 0; --k) {
    Pack<>* v = A + k * n;
    Pack<> square{};
    for (Index i = 0; i < k; ++i) square += v[i] * v[i];
    const Pack<> last = v[k - 1], norm = roots_of(square);
    diagonal[k] = v[k];
    coupling[k - 1] = last < 0.0 ? norm : -norm;
    v[k - 1] -= coupling[k - 1];
    const Pack<> scale = square > 1e-60 ? 1 / roots_of(square + norm * magnitudes(last) + 1e-300) : Pack<>{};
    for (Index i = 0; i < k; ++i) v[i] *= scale;

    // Columns go in twos, after the first if their number is odd.
    if (k % 2) w[0] = A[0] * v[0];
    for (Index j = k % 2; j < k; j += 2) {
      const Pack<>*one = A + j * n, *other = one + n, a = v[j], b = v[j + 1];
      Pack<> down_one = one[j] * a + other[j] * b, down_other = other[j] * a + other[j + 1] * b;
      for (Index i = 0; i < j; ++i) {
        down_one += one[i] * v[i], down_other += other[i] * v[i];
        w[i] = w[i] + one[i] * a + other[i] * b;
      }
      w[j] = down_one, w[j + 1] = down_other;
    }
    Pack<> half{};
    for (Index i = 0; i < k; ++i) half += w[i] * v[i];
    half /= 2;
    for (Index i = 0; i < k; ++i) w[i] -= half * v[i];
    if (k % 2) A[0] -= 2 * v[0] * w[0];
    for (Index j = k % 2; j < k; j += 2) {
      Pack<>*one = A + j * n, *other = one + n;
      const Pack<> v_one = v[j], w_one = w[j], v_other = v[j + 1], w_other = w[j + 1];
      for (Index i = 0; i <= j; ++i) {
        const Pack<> along_v = v[i], along_w = w[i];
        one[i] = one[i] - w_one * along_v - v_one * along_w;
        other[i] = other[i] - w_other * along_v - v_other * along_w;
      }
      other[j + 1] -= 2 * v_other * w_other;
    }
  }
  diagonal[0] = A[0];
}

template <int Width>
GROUPMTL_INLINE void reflect_lanes(Index length, const Pack<>* v, Pack<>* columns, Index stride) {
  Pack<> along[Width] = {};
  for (Index i = 0; i < length; ++i) {
    for (int j = 0; j < Width; ++j) along[j] += columns[j * stride + i] * v[i];
  }
  for (Index i = 0; i < length; ++i) {
    const Pack<> entry = v[i];
    for (int j = 0; j < Width; ++j) columns[j * stride + i] -= along[j] * entry;
  }
}

// As `accumulate_reflections`.
void accumulate_lanes(Index n, Pack<>* A) {
  for (Index k = 0; k < n; ++k) {
    Pack<>* v = A + k * n;
    Index j = 0;
    for (; j + 4 <= k; j += 4) reflect_lanes<4>(k, v, A + j * n, n);
    if (j + 2 <= k) reflect_lanes<2>(k, v, A + j * n, n), j += 2;
    if (j < k) reflect_lanes<1>(k, v, A + j * n, n);
    for (Index i = 0; i < n; ++i) v[i] = spread(i == k);
  }
}

GROUPMTL_INLINE void rotate_lanes(Index n, Pack<>* left, Pack<> sine, Pack<> cosine) {
  Pack<>* right = left + n;
  const auto rotate = [&](Index row) {
    const Pack<> a = left[row], b = right[row];
    left[row] = cosine * a - sine * b;
    right[row] = sine * a + cosine * b;
  };
  Index row = 0;
  for (; row + 4 <= n; row += 4) rotate(row), rotate(row + 1), rotate(row + 2), rotate(row + 3);
  for (; row < n; ++row) rotate(row);
}

// One QL step on the rows from `first` to `last`. A lane's rotation at a zero coupling is the identity. The
// basis is rotated one turn late, which fills the wait for the next root.
void sweep_lanes(Index n, Pack<>* diagonal, Pack<>* coupling, Pack<>* basis, Index first, Index last,
                 Pack<> shift) {
  Pack<> pivot = diagonal[last] - shift, sine{}, cosine = spread(1);
  for (Index i = last - 1; i >= first; --i) {
    const Pack<> link = coupling[i], entry = diagonal[i] - shift, carried = cosine * link,
                 kept = cosine * pivot;
    const Pack<> leg = link == 0.0 ? spread(1) : pivot, square = leg * leg + link * link;
    const Pack<> length = roots_of(square), inverse = 1 / square;
    const Pack<> last_sine = sine, last_cosine = cosine;
    coupling[i + 1] = sine * (link == 0.0 ? pivot : length);
    sine = (link * inverse) * length;
    cosine = (leg * inverse) * length;
    pivot = ((leg * entry - link * carried) * inverse) * length;
    diagonal[i + 1] = shift + (kept + sine * (cosine * carried + sine * entry));
    if (i + 1 < last) rotate_lanes(n, basis + (i + 1) * n, last_sine, last_cosine);
  }
  rotate_lanes(n, basis + first * n, sine, cosine);
  coupling[first] = sine * pivot;
  coupling[last] = Pack<>{};
  diagonal[first] = shift + cosine * pivot;
}

bool diagonalize_lanes(Index n, Pack<>* diagonal, Pack<>* coupling, Pack<>* basis) {
  // The matrices have a trace of 1, and adding a shift back rounds by a fifth of this.
  constexpr double kRounding = 5e-16;
  Index first = 0, last = n - 1;
  for (Index steps = 0; steps <= 60 * n; ++steps) {
    // Each lane takes Wilkinson's shift at its own first coupling that is left.
    Pack<> upper{}, lower{}, link = spread(1);
    for (Index i = last - 1; i >= first; --i) {
      const auto is_left = magnitudes(coupling[i]) > kRounding;
      coupling[i] = is_left ? coupling[i] : Pack<>{};
      upper = is_left ? diagonal[i] : upper, lower = is_left ? diagonal[i + 1] : lower;
      link = is_left ? coupling[i] : link;
    }
    while (first < last && sum(magnitudes(coupling[first])) == 0) ++first;
    while (first < last && sum(magnitudes(coupling[last - 1])) == 0) --last;
    if (first >= last) return true;
    const Pack<> half = (lower - upper) / 2, radius = roots_of(half * half + link * link);
    const Pack<> shift = upper - link * link / (half < 0.0 ? half - radius : half + radius);
    sweep_lanes(n, diagonal, coupling, basis, first, last, shift);
  }
  return false;
}

bool gram_eigens(Index n, Index count, double* matrices, double* values, double* scratch) {
  Pack<>*A = reinterpret_cast<Pack<>*>(scratch), *diagonal = A + n * n, *coupling = diagonal + n,
  *w = coupling + n;
  // The last matrix also fills the spare lanes.
  double* sources[kLanes];
  for (Index lane = 0; lane < kLanes; ++lane) sources[lane] = matrices + least(lane, count - 1) * n * n;
  const auto entries = [&](Index entry) {
    double each[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) each[lane] = sources[lane][entry];
    return load(each);
  };
  Pack<> trace{};
  for (Index j = 0; j < n; ++j) trace += entries(j * n + j);
  if (sum(0 * trace) != 0) return false;
  const Pack<> scale = 1 / most(trace, spread(1e-300));
  for (Index j = 0; j < n; ++j) {
    for (Index i = j; i < n; ++i) A[i * n + j] = scale * entries(j * n + i);
  }

  tridiagonalize_lanes(n, A, diagonal, coupling, w);
  accumulate_lanes(n, A);
  if (!diagonalize_lanes(n, diagonal, coupling, A)) return false;

  for (Index j = 0; j < n; ++j) diagonal[j] *= most(trace, spread(1e-300));
  for (Index lane = 0; lane < count; ++lane) {
    for (Index i = 0; i < n * n; ++i) sources[lane][i] = read<double>(scratch + i * kLanes + lane);
    for (Index j = 0; j < n; ++j) values[lane * n + j] = read<double>(scratch + (n * n + j) * kLanes + lane);
  }
  return true;
}

}  // namespace
}  // namespace groupmtl
