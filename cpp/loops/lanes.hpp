// Products of four feature columns with a matrix that has one row for each task. See lasso/lanes.hpp.
#pragma once

#include "loops/pack.hpp"

namespace groupmtl {
namespace {

// Three vectors by four features, with their operands, fill sixteen registers. Two by two beat three and one.
template <class Tile>
void each_tile(Index height, const Tile& tile) {
  for (Index top = 0; top < height;) {
    const Index left = (height - top) / kLanes, packs = left == 4 ? 2 : least<Index>(left, 3);
    if (packs == 3) tile(top, Constant<3>());
    if (packs == 2) tile(top, Constant<2>());
    if (packs == 1) tile(top, Constant<1>());
    top += packs * kLanes;
  }
}

void multiply_lanes(const double* lanes, Index height, Index length, const double* const* batch,
                    double* out) {
  each_tile(height, [&](Index top, auto packs) {
    constexpr int kPacks = decltype(packs)::value;
    Pack<> sums[kBatchFeatures][kPacks] = {};
    const double* in = lanes + top;
    for (Index i = 0; i < length; ++i, in += height) {
      Pack<> values[kPacks];
      for (int p = 0; p < kPacks; ++p) values[p] = load(in + p * kLanes);
      for (int f = 0; f < kBatchFeatures; ++f) {
        const double x = batch[f][i];
        for (int p = 0; p < kPacks; ++p) sums[f][p] += values[p] * x;
      }
    }
    for (int f = 0; f < kBatchFeatures; ++f)
      for (int p = 0; p < kPacks; ++p) store(out + f * height + top + p * kLanes, sums[f][p]);
  });
}

void add_to_lanes(double* lanes, Index height, Index length, const double* weights,
                  const double* const* batch, const double* steps) {
  each_tile(height, [&](Index top, auto packs) {
    constexpr int kPacks = decltype(packs)::value;
    // Local copies, which the stores below cannot alias.
    const double* columns[kBatchFeatures];
    memcpy(columns, batch, sizeof columns);
    const Index stride = height, count = length;
    Pack<> step[kBatchFeatures][kPacks];
    for (int f = 0; f < kBatchFeatures; ++f)
      for (int p = 0; p < kPacks; ++p) step[f][p] = load(steps + f * height + top + p * kLanes);
    double* out = lanes + top;
    const double* factors = weights ? weights + top : nullptr;
    for (Index i = 0; i < count; ++i) {
      Pack<> sums[kPacks];
      for (int f = 0; f < kBatchFeatures; ++f) {
        const double x = columns[f][i];
        for (int p = 0; p < kPacks; ++p) sums[p] = f ? step[f][p] * x + sums[p] : step[f][p] * x;
      }
      for (int p = 0; p < kPacks; ++p) {
        const Index at = i * stride + p * kLanes;
        const Pack<> old = load(out + at);
        store(out + at, factors ? sums[p] * load(factors + at) + old : sums[p] + old);
      }
    }
  });
}

}  // namespace
}  // namespace groupmtl
