// exp, log and the logistic loss, each to within a few units in the last place.
#pragma once

#include "loops/pack.hpp"

namespace groupmtl {
namespace {

using Bits = Pack<std::uint64_t>;

// log 2 in two parts. The first has 32 bits, so its product with an exponent is exact.
constexpr double kLogTwoHigh = 0x1.62e42feep-1, kLogTwoLow = 0x1.a39ef35793c76p-33;
// Adding this rounds to a whole number, and leaves that number in the lowest bits.
constexpr double kRounder = 0x1.8p52;
constexpr int kFractionBits = 52;
constexpr std::uint64_t kExponentBias = 1023;

GROUPMTL_INLINE Bits bits_of(Pack<> values) { return read<Bits>(&values); }
GROUPMTL_INLINE Pack<> from_bits(Bits bits) { return read<Pack<>>(&bits); }

// c[0] + c[1] x + ..., for an even count. The even and the odd terms are two chains that run side by side.
template <int Count>
GROUPMTL_INLINE Pack<> polynomial(Pack<> x, const double (&c)[Count]) {
  const Pack<> square = x * x;
  Pack<> even = spread(c[Count - 2]), odd = spread(c[Count - 1]);
  for (int i = Count - 4; i >= 0; i -= 2) even = even * square + c[i], odd = odd * square + c[i + 1];
  return even + x * odd;
}

// 2^n exp(r) with |r| <= log(2) / 2, where the first term that Taylor's series omits is 4e-18.
GROUPMTL_INLINE Pack<> exp_within_range(Pack<> x) {
  static constexpr double kSeries[] = {1.0 / 2,       1.0 / 6,        1.0 / 24,        1.0 / 120,
                                       1.0 / 720,     1.0 / 5040,     1.0 / 40320,     1.0 / 362880,
                                       1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800};
  const Pack<> rounded = x * (1 / (kLogTwoHigh + kLogTwoLow)) + kRounder, n = rounded - kRounder;
  const Pack<> r = x - n * kLogTwoHigh - n * kLogTwoLow;
  return (1 + (r + r * r * polynomial(r, kSeries))) *
         from_bits((bits_of(rounded) + kExponentBias) << kFractionBits);
}

// n log 2 + log m with m within a factor sqrt(2) of 1, and log m = 2 atanh(s) for s = (m - 1) / (m + 1).
GROUPMTL_INLINE Pack<> log_of_normal(Pack<> x) {
  static constexpr double kSeries[] = {2.0 / 3,  2.0 / 5,  2.0 / 7,  2.0 / 9,  2.0 / 11,
                                       2.0 / 13, 2.0 / 15, 2.0 / 17, 2.0 / 19, 2.0 / 21};
  const Bits one = bits_of(spread(1)), lowest = bits_of(spread(0.7071067811865476));
  const Bits biased = (bits_of(x) + (one - lowest)) >> kFractionBits;
  const Pack<> n = from_bits(bits_of(spread(kRounder)) + biased) - (kRounder + kExponentBias);
  const Pack<> f = from_bits(bits_of(x) - (biased << kFractionBits) + one) - 1, s = f / (2 + f);
  // 2s = f - sf, in which the larger term is exact.
  return n * kLogTwoHigh + (f + (n * kLogTwoLow - s * (f - s * s * polynomial(s * s, kSeries))));
}

void exponentials(Index count, double* values) {
  for (Index i = 0; i < count; i += kLanes) {
    const Pack<> x =
        least(most(load_before(values, i, count, 0), spread(-kWidestExponent)), spread(kWidestExponent));
    store_before(values, i, count, exp_within_range(x));
  }
}

void logarithms(Index count, double* values) {
  Index normal = 0;
  for (Index i = 0; i < count; ++i) normal += (values[i] >= 0x1p-1022) & (values[i] <= 0x1p1023);
  if (normal < count) {
    for (Index i = 0; i < count; ++i) values[i] = ::log(values[i]);
    return;
  }
  for (Index i = 0; i < count; i += kLanes)
    store_before(values, i, count, log_of_normal(load_before(values, i, count, 1)));
}

// log(1 + exp(m)) - y m. With s = 1 - 2y and e = exp(-|m|), which cannot overflow, that is
// max(s m, 0) + log(1 + e).
double logistic(Index count, double* margins, const double* targets, const double* weights) {
  Pack<> total{}, product = spread(1);
  for (Index i = 0; i < count; i += kLanes) {
    const Pack<> sign = 1 - 2 * load_before(targets, i, count, 1);
    const Pack<> wrong = sign * load_before(margins, i, count, kWidestMargin), hinge = most(wrong, Pack<>{});
    const Pack<> tail = exp_within_range(most(least(wrong, -wrong), spread(-kWidestMargin)));
    Pack<> slopes = sign * (wrong > 0 ? spread(1) : tail) / (1 + tail);
    if (weights) {
      const Pack<> weight = load_before(weights, i, count, 0);
      total += weight * (hinge + log_of_normal(1 + tail));
      slopes *= weight;
    } else {
      // Each factor is at most 2, so one logarithm serves them all.
      total += hinge;
      product *= 1 + tail;
    }
    store_before(margins, i, count, slopes);
  }
  return sum(total + log_of_normal(product));
}

}  // namespace
}  // namespace groupmtl
