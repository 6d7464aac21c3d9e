// Vectors of numbers, in the extension that GCC and Clang share. Other compilers get vectors of one number.
#pragma once

#include <math.h>
#include <string.h>

#include "loops/loops.hpp"

#ifdef __AVX__
#include <immintrin.h>
#endif

#if defined(__GNUC__) || defined(__clang__)
#define GROUPMTL_HAS_VECTORS
#define GROUPMTL_INLINE inline __attribute__((always_inline))
#else
#define GROUPMTL_INLINE inline
#undef GROUPMTL_VECTOR_BYTES
#define GROUPMTL_VECTOR_BYTES 0
#endif

namespace groupmtl {
namespace {

template <class Real>
constexpr int kLanesOf = GROUPMTL_VECTOR_BYTES ? GROUPMTL_VECTOR_BYTES / sizeof(Real) : 1;
constexpr int kLanes = kLanesOf<double>;

template <class Real, int Lanes>
struct PackOf {
#ifdef GROUPMTL_HAS_VECTORS
  typedef Real Type __attribute__((vector_size(Lanes * sizeof(Real))));
#endif
};
template <class Real>
struct PackOf<Real, 1> {
  using Type = Real;
};
template <class Real = double, int Lanes = kLanesOf<Real>>
using Pack = typename PackOf<Real, Lanes>::Type;

template <int Value>
struct Constant {
  static constexpr int value = Value;
};

template <class Number>
GROUPMTL_INLINE Number least(Number a, Number b) {
  return b < a ? b : a;
}
template <class Number>
GROUPMTL_INLINE Number most(Number a, Number b) {
  return a < b ? b : a;
}

GROUPMTL_INLINE Index round_up(Index length, Index step) { return (length + step - 1) / step * step; }

// From any address.
template <class To>
GROUPMTL_INLINE To read(const void* from) {
  To value;
  memcpy(&value, from, sizeof value);
  return value;
}

template <class Real, class Packed>
GROUPMTL_INLINE void store(Real* to, Packed pack) {
  memcpy(to, &pack, sizeof pack);
}

template <class To, int Lanes, class From>
GROUPMTL_INLINE Pack<To, Lanes> convert(From pack) {
#ifdef GROUPMTL_HAS_VECTORS
  if constexpr (Lanes > 1) return __builtin_convertvector(pack, Pack<To, Lanes>);
#endif
  if constexpr (Lanes == 1) return static_cast<To>(pack);
}

template <class Real = double, int Lanes = kLanesOf<Real>, class Stored>
GROUPMTL_INLINE Pack<Real, Lanes> load(const Stored* from) {
  // GCC would widen each half by itself.
  [[maybe_unused]] constexpr bool kWidens = sizeof(Stored) < sizeof(Real);
#ifdef __AVX__
  if constexpr (kWidens && Lanes == 4) return _mm256_cvtps_pd(_mm_loadu_ps(from));
#endif
#ifdef __AVX512F__
  if constexpr (kWidens && Lanes == 8) return _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(from));
#endif
  return convert<Real, Lanes>(read<Pack<Stored, Lanes>>(from));
}

template <class Real = double, int Lanes = kLanesOf<Real>>
GROUPMTL_INLINE Pack<Real, Lanes> spread(double value) {
  return static_cast<Real>(value) - Pack<Real, Lanes>{};
}

// Every `stride`-th number.
template <int Lanes = kLanes>
GROUPMTL_INLINE Pack<double, Lanes> gather(const double* from, Index stride) {
  if constexpr (Lanes == 4)
    return Pack<double, Lanes>{from[0], from[stride], from[2 * stride], from[3 * stride]};
  double each[Lanes];
  for (int lane = 0; lane < Lanes; ++lane) each[lane] = from[lane * stride];
  return load<double, Lanes>(each);
}

// 0, 1, 2, ...
template <class Real = double, int Lanes = kLanesOf<Real>>
GROUPMTL_INLINE Pack<Real, Lanes> lane_numbers() {
  static constexpr Real kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<Real, Lanes>(kNumbers);
}

template <class Real = double, int Lanes = kLanesOf<Real>>
GROUPMTL_INLINE Real sum(Pack<Real, Lanes> pack) {
  if constexpr (Lanes == 1) {
    return pack;
  } else {
    Pack<Real, Lanes / 2> halves[2];
    memcpy(halves, &pack, sizeof pack);
    return sum<Real, Lanes / 2>(halves[0] + halves[1]);
  }
}

// A vector's worth of `source` from `first`, filled up with `filler` past `count`.
GROUPMTL_INLINE Pack<> load_before(const double* source, Index first, Index count, double filler) {
  if (first + kLanes <= count) return load(source + first);
  double padded[kLanes];
  for (int i = 0; i < kLanes; ++i) padded[i] = first + i < count ? source[first + i] : filler;
  return load(padded);
}

GROUPMTL_INLINE void store_before(double* target, Index first, Index count, Pack<> values) {
  if (first + kLanes <= count) return store(target + first, values);
  double padded[kLanes];
  store(padded, values);
  for (int i = 0; i < kLanes; ++i) {
    if (first + i < count) target[first + i] = padded[i];
  }
}

GROUPMTL_INLINE void prefetch([[maybe_unused]] const void* address) {
#ifdef GROUPMTL_HAS_VECTORS
  __builtin_prefetch(address);
#endif
}

}  // namespace
}  // namespace groupmtl
