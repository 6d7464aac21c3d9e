// The elementwise work between the products of a smoothed trace norm. See penalties/smoothed_norm.hpp.
#pragma once

#include "loops/pack.hpp"

namespace groupmtl {
namespace {

// Calls visit(i, lanes) on the whole vectors in `count`, and then on the single numbers.
template <int Lanes = kLanes, class Visit>
GROUPMTL_INLINE void for_each_pack(Index count, const Visit& visit) {
  Index i = 0;
  for (; i + Lanes <= count; i += Lanes) visit(i, Constant<Lanes>());
  for (; i < count; ++i) visit(i, Constant<1>());
}

template <class Real>
void scale_lines(Index rows, Index cols, const Real* in, const Real* scales, bool on_rows, Real* out) {
  // The inner loop runs along a row, since columns are short, over as many as stay in the first-level cache.
  const Index stretch = 1 + 1024 / (rows + 1);
  for (; cols > stretch; cols -= stretch, in += rows * stretch, out += rows * stretch) {
    scale_lines(rows, stretch, in, scales, on_rows, out);
    if (!on_rows) scales += stretch;
  }
  for_each_pack<kLanesOf<Real>>(rows, [=](Index i, auto lanes) {
    constexpr int kCount = decltype(lanes)::value;
    if (on_rows) {
      const auto scale = load<Real, kCount>(scales + i);
      for (Index at = i; at < rows * cols; at += rows) store(out + at, scale * load<Real, kCount>(in + at));
    } else {
      for (Index j = 0, at = i; j < cols; ++j, at += rows)
        store(out + at, scales[j] * load<Real, kCount>(in + at));
    }
  });
}

void divide_differences(Index n, const double* cross, const double* roots, double* out) {
  for_each_pack(n, [=](Index i, auto lanes) {
    constexpr int kCount = decltype(lanes)::value;
    const auto own = load<double, kCount>(roots + i);
    for (Index j = 0; j < n; ++j) {
      const auto both = load<double, kCount>(cross + j * n + i) + gather<kCount>(cross + i * n + j, n);
      store(out + j * n + i, both / (-roots[j] * own * (own + roots[j])));
    }
  });
}

void transpose(Index n, const double* in, double* out) {
  for_each_pack(n, [=](Index i, auto lanes) {
    for (Index j = 0; j < n; ++j) store(out + j * n + i, gather<decltype(lanes)::value>(in + i * n + j, n));
  });
}

void add_column_dots(Index rows, Index cols, const double* a, const double* b, double scale, double* out) {
  for (Index j = 0; j < cols; ++j, a += rows, b += rows) {
    Pack<> total{};
    Index i = 0;
    for (; i + kLanes <= rows; i += kLanes) total += load(a + i) * load(b + i);
    double dot = sum(total);
    for (; i < rows; ++i) dot += a[i] * b[i];
    out[j] += scale * dot;
  }
}

}  // namespace
}  // namespace groupmtl
