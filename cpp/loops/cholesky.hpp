// Cholesky's factor L and its inverse. Each column of L, and then of the inverse, is a combination of earlier
// ones. Matrix products bring in those of other panels, and the panel's own are summed in registers.
#pragma once

#include "loops/products.hpp"

namespace groupmtl {
namespace {

constexpr Index kCholeskyPanel = 8;

// column = scale * (column - sum of weights[k] * columns[k]), over the rows from `top`.
GROUPMTL_INLINE void subtract_columns(double* column, const double* columns, const double* weights,
                                      Index count, Index top, Index height, double scale) {
  for (Index i = top; i < height; i += kLanes) {
    Pack<> even = load(column + i), odd{};
    Index k = 0;
    for (; k + 1 < count; k += 2) {
      even -= weights[k] * load(columns + k * height + i);
      odd -= weights[k + 1] * load(columns + (k + 1) * height + i);
    }
    if (k < count) even -= weights[k] * load(columns + k * height + i);
    store(column + i, scale * (even + odd));
  }
}

// Leaves the inverse of each pivot in `diagonal`, and rubbish on and above the diagonal of `factor`.
void factorize(Index n, Index height, double* factor, double* diagonal) {
  for (Index j = 0; j < n; ++j) diagonal[j] = factor[j * height + j];
  for (Index first = 0; first < n; first += kCholeskyPanel) {
    const Index width = least(kCholeskyPanel, n - first);
    double* panel = factor + first * height;
    if (first) {
      add_product({panel + first,
                   height,
                   height - first,
                   width,
                   first,
                   {factor + first, height, false},
                   {factor + first, height, true},
                   -1});
    }
    for (Index done = 0, j = first; done < width; ++done, ++j) {
      double *column = panel + done * height, weights[kCholeskyPanel], pivot = column[j];
      for (Index k = 0; k < done; ++k) weights[k] = panel[k * height + j], pivot -= weights[k] * weights[k];
      // A pivot lost to rounding marks a dependent column, which is cut loose from the others.
      const bool is_sound = pivot > 1e-14 * fabs(diagonal[j]);
      diagonal[j] = 1 / sqrt(is_sound ? pivot : diagonal[j] > 0 ? diagonal[j] : 1);
      subtract_columns(column, panel, weights, done, first, height, is_sound ? diagonal[j] : 0);
    }
  }
}

void invert_cholesky(Index n, Index height, double* factor, double* inverse, double* diagonal) {
  factorize(n, height, factor, diagonal);
  memset(inverse, 0, n * height * sizeof(double));
  for (Index first = round_up(n, kCholeskyPanel); (first -= kCholeskyPanel) >= 0;) {
    const Index end = least(first + kCholeskyPanel, n);
    // The inverse is lower triangular, so a stretch of its rows needs only the columns up to its last.
    constexpr Index kStretch = 24;
    for (Index top = end; top < n; top += kStretch) {
      const Index bottom = least(top + kStretch, height);
      add_product({inverse + first * height + top,
                   height,
                   bottom - top,
                   end - first,
                   least(bottom, n) - end,
                   {inverse + end * height + top, height, false},
                   {factor + first * height + end, height, false},
                   -1});
    }
    for (Index j = end - 1; j >= first; --j) {
      double* column = inverse + j * height;
      column[j] = 1;
      subtract_columns(column, column + height, factor + j * height + j + 1, end - j - 1, first, height,
                       diagonal[j]);
    }
  }
}

// Reading M is what costs, so each group of its rows serves both products at once.
template <int Count, class Stored>
GROUPMTL_INLINE const Stored* apply_rows(const Stored* rows, Index length, double scale, const double* given,
                                         double* result) {
  Pack<> sums[Count] = {};
  for (Index i = 0; i < length; i += kLanes) {
    for (int k = 0; k < Count; ++k) sums[k] += load(rows + k * length + i) * load(given + i);
  }
  double along[Count];
  for (int k = 0; k < Count; ++k) along[k] = scale * sum(sums[k]);
  for (Index i = 0; i < length; i += kLanes) {
    Pack<> total = along[0] * load(rows + i);
    for (int k = 1; k < Count; ++k) total += along[k] * load(rows + k * length + i);
    store(result + i, load(result + i) + total);
  }
  return rows + Count * length;
}

template <class Stored>
void apply_inverse(Index n, const Stored* packed, double scale, const double* v, double* out,
                   double* scratch) {
  const Index height = round_up(n, kLanes);
  double *given = scratch, *result = scratch + height;
  for (Index i = 0; i < n; i += kLanes)
    store(given + i, load_before(v, i, n, 0)), store(result + i, Pack<>{});
  Index done = 0;
  for (; done + kPackedRows <= n; done += kPackedRows)
    packed = apply_rows<kPackedRows>(packed, round_up(done + kPackedRows, kLanes), scale, given, result);
  for (; done < n; ++done) packed = apply_rows<1>(packed, height, scale, given, result);
  for (Index i = 0; i < n; i += kLanes) store_before(out, i, n, load(result + i));
}

}  // namespace
}  // namespace groupmtl
