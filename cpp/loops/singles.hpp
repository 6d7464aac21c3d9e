// Small matrices in single precision, whose columns are padded to whole vectors and so have no edges.
#pragma once

#include "loops/pack.hpp"

namespace groupmtl {
namespace {

using Singles = Pack<float>;
constexpr int kSingleLanes = kLanesOf<float>;

template <int Packs, int Width>
GROUPMTL_INLINE void add_single_tile(const SingleProduct& p, Index row, Index col) {
  Singles sums[Width][Packs] = {};
  const float *left = p.left + row, *right = p.right + col * p.across;
  for (Index k = 0; k < p.depth; ++k, left += p.height, right += p.down) {
    for (int j = 0; j < Width; ++j) {
      for (int i = 0; i < Packs; ++i)
        sums[j][i] += load<float>(left + i * kSingleLanes) * right[j * p.across];
    }
  }
  for (int j = 0; j < Width; ++j) {
    for (int i = 0; i < Packs; ++i) {
      float* out = p.out + (col + j) * p.height + row + i * kSingleLanes;
      store(out, p.overwrites ? sums[j][i] : sums[j][i] + load<float>(out));
    }
  }
}

// Calls visit(row, packs) on strips of three vectors, and then on what is left.
template <class Visit>
GROUPMTL_INLINE void for_each_strip(Index height, const Visit& visit) {
  Index row = 0;
  for (; row + 3 * kSingleLanes <= height; row += 3 * kSingleLanes) visit(row, Constant<3>());
  if (height - row == 2 * kSingleLanes) visit(row, Constant<2>());
  if (height - row == kSingleLanes) visit(row, Constant<1>());
}

void add_single_product(const SingleProduct& product) {
  const SingleProduct p = product;  // which no store can then change
  for_each_strip(p.height, [&](Index row, auto packs) {
    constexpr int kPacks = decltype(packs)::value;
    Index col = 0;
    for (; col + 4 <= p.cols; col += 4) add_single_tile<kPacks, 4>(p, row, col);
    if (col + 2 <= p.cols) add_single_tile<kPacks, 2>(p, row, col), col += 2;
    if (col < p.cols) add_single_tile<kPacks, 1>(p, row, col);
  });
}

void multiply_single_blocks(Index height, Index side, Index count, const float* blocks, const float* in,
                            float* out) {
  for (Index t = 0; t < count; ++t, blocks += height * side, in += height, out += height) {
    for_each_strip(height, [&](Index row, auto packs) {
      constexpr int kPacks = decltype(packs)::value;
      Singles even[kPacks] = {}, odd[kPacks] = {};
      const auto add = [&](Singles* sums, Index k) {
        for (int i = 0; i < kPacks; ++i)
          sums[i] += load<float>(blocks + k * height + row + i * kSingleLanes) * in[k];
      };
      for (Index k = 1; k < side; k += 2) add(even, k - 1), add(odd, k);
      if (side % 2) add(even, side - 1);
      for (int i = 0; i < kPacks; ++i) store(out + row + i * kSingleLanes, even[i] + odd[i]);
    });
  }
}

// Gauss and Jordan's elimination in its symmetric form, which ends at minus the inverse.
void invert_singles(Index height, Index n, float* matrix) {
  float diagonal[kTallestSingles], column[kTallestSingles];
  for (Index k = 0; k < n; ++k) diagonal[k] = matrix[k * height + k];
  for (Index k = 0; k < n; ++k) {
    float* own = matrix + k * height;
    // A pivot lost to rounding marks a dependent column, which is cut loose from the others.
    const bool is_sound = own[k] > 1e-6f * diagonal[k] && own[k] > 1e-20f;
    const float inverse = 1 / (is_sound ? own[k] : diagonal[k] > 1e-20f ? diagonal[k] : 1);
    for (Index i = 0; i < height; i += kSingleLanes)
      store(column + i, is_sound ? load<float>(own + i) : Singles{});
    for_each_strip(height, [&](Index row, auto packs) {
      constexpr int kPacks = decltype(packs)::value;
      Singles kept[kPacks], scaled[kPacks];
      for (int i = 0; i < kPacks; ++i) {
        const auto is_pivot = lane_numbers<float>() == static_cast<float>(k - row - i * kSingleLanes);
        kept[i] = is_pivot ? Singles{} : spread<float>(1);
        scaled[i] = inverse * (is_pivot ? spread<float>(-1) : load<float>(column + row + i * kSingleLanes));
      }
      for (Index j = 0; j < n; ++j) {
        const float along = column[j];
        for (int i = 0; i < kPacks; ++i) {
          float* at = matrix + j * height + row + i * kSingleLanes;
          store(at, load<float>(at) * kept[i] - scaled[i] * along);
        }
      }
      for (int i = 0; i < kPacks; ++i) store(own + row + i * kSingleLanes, scaled[i]);
    });
  }
  for (Index i = 0; i < n * height; i += kSingleLanes) store(matrix + i, -load<float>(matrix + i));
}

}  // namespace
}  // namespace groupmtl
