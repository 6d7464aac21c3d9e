// Products with rows that follow an index list. Four rows go at a time, so that each load of the coefficients
// or the gradient serves four multiply-adds. A row shorter than a vector is left to vectors of half the size.
#pragma once

#include "loops/pack.hpp"

namespace groupmtl {
namespace {

constexpr int kQuad = 4;

// Four rows from `first`. Past `end` the last row stands in, and the result is ignored.
template <class Stored>
struct Quad {
  GROUPMTL_INLINE Quad(const Rows<Stored>& rows, Index first, Index end) {
    for (int r = 0; r < kQuad; ++r) {
      const Index row = least(first + r, end - 1);
      at[r] = rows.values + (rows.order ? rows.order[row] : row) * rows.stride;
    }
  }
  // The hardware's prefetcher starts afresh on every row and idles while a batch is reread from cache. So the
  // first reading of a batch asks for the first halves of the next batch's rows, and the second for the rest.
  GROUPMTL_INLINE void ask_for(Index offset) const {
    for (const Stored* row : at) prefetch(row + offset);
  }
  // Two cache lines.
  static constexpr Index kStep = 128 / sizeof(Stored);
  const Stored* at[kQuad];
};

template <class Stored, class Real, int Lanes = kLanesOf<Real>>
void multiply_rows(const Rows<Stored>& rows, Index first, Index count, const Real* coef, Real* out) {
  using Packed = Pack<Real, Lanes>;
  const Index length = rows.length;
  if (length < Lanes) {
    if constexpr (Lanes > 1) return multiply_rows<Stored, Real, Lanes / 2>(rows, first, count, coef, out);
    for (Index i = 0; i < count; ++i) out[i] = 0;
    return;
  }
  // The coefficients of a row's last vector, with zeros where the whole vectors overlap it.
  const Packed tail = lane_numbers<Real, Lanes>() >= static_cast<Real>(Lanes - length % Lanes)
                          ? load<Real, Lanes>(coef + length - Lanes)
                          : Packed{};
  for (Index i = 0; i < count; i += kQuad) {
    const Quad<Stored> x(rows, first + i, first + count), ahead(rows, first + count + i, rows.count);
    Packed even[kQuad] = {}, odd[kQuad];
    for (int r = 0; r < kQuad; ++r) odd[r] = load<Real, Lanes>(x.at[r] + length - Lanes) * tail;
    Index j = 0;
    for (; j + x.kStep <= length; j += x.kStep) {
      ahead.ask_for(j / 2);
      for (Index k = j; k < j + x.kStep; k += 2 * Lanes) {
        const Packed one = load<Real, Lanes>(coef + k), other = load<Real, Lanes>(coef + k + Lanes);
        for (int r = 0; r < kQuad; ++r) {
          even[r] += load<Real, Lanes>(x.at[r] + k) * one;
          odd[r] += load<Real, Lanes>(x.at[r] + k + Lanes) * other;
        }
      }
    }
    for (; j + Lanes <= length; j += Lanes) {
      for (int r = 0; r < kQuad; ++r) even[r] += load<Real, Lanes>(x.at[r] + j) * load<Real, Lanes>(coef + j);
    }
    for (int r = 0; r < kQuad; ++r) {
      if (i + r < count) out[i + r] = sum<Real, Lanes>(even[r] + odd[r]);
    }
  }
}

template <class Stored, class Real, bool kSquared, int Lanes = kLanesOf<Real>>
void add_rows(const Rows<Stored>& rows, Index first, Index count, const Real* factors, Real* out) {
  using Packed = Pack<Real, Lanes>;
  const Index length = rows.length;
  if (length < Lanes) {
    if constexpr (Lanes > 1) add_rows<Stored, Real, kSquared, Lanes / 2>(rows, first, count, factors, out);
    return;
  }
  for (Index i = 0; i < count; i += kQuad) {
    const Quad<Stored> x(rows, first + i, first + count), ahead(rows, first + count + i, rows.count);
    Real factor[kQuad];
    for (int r = 0; r < kQuad; ++r) factor[r] = i + r < count ? factors[i + r] : 0;
    const auto summed = [&](Index j) {
      Packed total = load<Real, Lanes>(out + j);
      for (int r = 0; r < kQuad; ++r) {
        const Packed value = load<Real, Lanes>(x.at[r] + j);
        total += (kSquared ? value * value : value) * factor[r];
      }
      return total;
    };
    // The last vector may overlap the one before. It is read first, so both write the same there.
    const Packed last = summed(length - Lanes);
    Index j = 0;
    for (; j + x.kStep <= length; j += x.kStep) {
      ahead.ask_for((length + j) / 2);
      for (Index k = 0; k < x.kStep; k += Lanes) store(out + j + k, summed(j + k));
    }
    for (; j + Lanes < length; j += Lanes) store(out + j, summed(j));
    store(out + length - Lanes, last);
  }
}

template <class Stored, class Real>
constexpr RowLoops<Stored, Real> kRowLoops{multiply_rows<Stored, Real>, add_rows<Stored, Real, false>,
                                           add_rows<Stored, Real, true>};

}  // namespace
}  // namespace groupmtl
