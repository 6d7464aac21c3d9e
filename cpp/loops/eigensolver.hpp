// The vector work of support/eigensolver.cpp. Columns are padded with zeros to whole vectors, and the
// reduction runs from the last column so that every active vector starts at row 0.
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

template <int Packs>
void transform_block(const EigenSteps& steps, double* block) {
  constexpr Index kWidth = Packs * kLanes;
  const Rotation* rotation = steps.rotations + steps.n_rotations;
  for (Index s = steps.n_sweeps - 1; s >= 0; --s) {
    const Sweep* sweep = steps.sweeps + s;
    double* row = block + (steps.side - 1 - sweep->first) * kWidth;
    Pack<> carried[Packs];
    for (int p = 0; p < Packs; ++p) carried[p] = load(row + p * kLanes);
    for (Index left = sweep->count; left > 0; --left, row -= kWidth) {
      const auto [cosine, sine] = *--rotation;
      for (int p = 0; p < Packs; ++p) {
        const Pack<> next = load(row - kWidth + p * kLanes);
        store(row + p * kLanes, cosine * carried[p] + sine * next);
        carried[p] = cosine * next - sine * carried[p];
      }
    }
    for (int p = 0; p < Packs; ++p) store(row + p * kLanes, carried[p]);
  }
  for (Index k = 1; k < steps.side; ++k) {
    const double* v = steps.reflections + k * steps.stride;
    Pack<> even[Packs] = {}, odd[Packs] = {};
    for (Index i = 0; i < k; i += 2) {  // v[k] is zero
      for (int p = 0; p < Packs; ++p) {
        even[p] += v[i] * load(block + i * kWidth + p * kLanes);
        odd[p] += v[i + 1] * load(block + (i + 1) * kWidth + p * kLanes);
      }
    }
    for (int p = 0; p < Packs; ++p) even[p] += odd[p];
    for (Index i = 0; i < k; ++i) {
      const double entry = v[i];
      double* row = block + i * kWidth;
      for (int p = 0; p < Packs; ++p) store(row + p * kLanes, load(row + p * kLanes) - entry * even[p]);
    }
  }
}

void transform_vectors(const EigenSteps& steps, Index packs, double* block) {
  static_assert(kWidestEigenBlock == 4);
  (packs == 1   ? transform_block<1>
   : packs == 2 ? transform_block<2>
   : packs == 3 ? transform_block<3>
                : transform_block<4>)(steps, block);
}

}  // namespace
}  // namespace groupmtl
