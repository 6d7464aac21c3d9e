// Passes over long vectors.
#pragma once

#include "loops/pack.hpp"

namespace groupmtl {
namespace {

// Sums term(i, lanes) over the vectors and then the single numbers in `count`, in four independent chains.
template <class Term>
GROUPMTL_INLINE double sum_of(Index count, const Term& term) {
  constexpr int kChains = 4;
  Pack<> sums[kChains] = {};
  Index i = 0;
  while (i + kChains * kLanes <= count) {
    for (Pack<>& chain : sums) chain += term(i, Constant<kLanes>()), i += kLanes;
  }
  for (; i + kLanes <= count; i += kLanes) sums[0] += term(i, Constant<kLanes>());
  double total = sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
  for (; i < count; ++i) total += term(i, Constant<1>());
  return total;
}

double dot(Index count, const double* a, const double* b) {
  return sum_of(count, [=](Index i, auto lanes) {
    constexpr int kCount = decltype(lanes)::value;
    return load<double, kCount>(a + i) * load<double, kCount>(b + i);
  });
}

double combine(Index count, double a_scale, const double* a, double b_scale, const double* b, double* out) {
  return sum_of(count, [=](Index i, auto lanes) {
    constexpr int kCount = decltype(lanes)::value;
    const auto value = a_scale * load<double, kCount>(a + i) + b_scale * load<double, kCount>(b + i);
    store(out + i, value);
    return value * value;
  });
}

void combine_scaled(Index count, double a_scale, const double* a, double b_scale, const double* b,
                    const double* factors, double* out) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes)
    store(out + i, load(factors + i) * (a_scale * load(a + i) + b_scale * load(b + i)));
  for (; i < count; ++i) out[i] = factors[i] * (a_scale * a[i] + b_scale * b[i]);
}

bool narrow(Index count, const double* in, double scale, float* out) {
  return 0 == sum_of(count, [=](Index i, auto lanes) {
           constexpr int kCount = decltype(lanes)::value;
           const auto value = scale * load<double, kCount>(in + i), size = most(value, -value),
                      zero = spread<double, kCount>(0);
           store(out + i, convert<float, kCount>(size < kSmallestSingle ? zero : value));
           return ((size >= kSmallestSingle) & (size < kLargestSingle)) ? zero : size;
         });
}

void add_widened(Index count, const float* in, double scale, double* out) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) store(out + i, load(out + i) + scale * load(in + i));
  for (; i < count; ++i) out[i] += scale * in[i];
}

}  // namespace
}  // namespace groupmtl
