// Matrix products on one thread. The core's matrices are small or thin, so the factors are read as they lie
// wherever that is possible: packing them would be much of the work.
#pragma once

#include "loops/pack.hpp"

namespace groupmtl {
namespace {

// Three vectors by four columns of sums, and their operands, fill sixteen registers.
constexpr int kTallestTile = 3, kWidestTile = 4;
// A strip of the left factor, 18 kB, stays in the first-level cache while it meets every column of a panel of
// the right one, which stays in the second.
constexpr Index kStripValues = 2304, kPanelDepth = kStripValues / (kTallestTile * (kLanes < 4 ? 4 : kLanes));
constexpr Index kPanelColumns = 192;

// Some rows of the left factor, over a stretch of the depth.
struct Strip {
  const double *left, *right;
  Index left_stride, down, across;  // the last two step through the right factor
  Index depth;
  Index row, first_new_row;  // a strip that would pass the last row is moved up, and repeats some
  bool overwrites;
};

template <int Lanes, int Packs, int Width>
GROUPMTL_INLINE void add_tile(const Product& p, const Strip& s, Index col) {
  using Packed = Pack<double, Lanes>;
  Packed sums[Width][Packs] = {};
  const double *left = s.left, *right = s.right + col * s.across;
  for (Index k = 0; k < s.depth; ++k, left += s.left_stride, right += s.down) {
    Packed strip[Packs];
    for (int i = 0; i < Packs; ++i) strip[i] = load<double, Lanes>(left + i * Lanes);
    for (int j = 0; j < Width; ++j) {
      for (int i = 0; i < Packs; ++i) sums[j][i] += strip[i] * right[j * s.across];
    }
  }
  const double scale = p.scale;
  const Index stride = p.stride, repeated = s.first_new_row - s.row,
              above = p.is_lower ? col - s.row : -Width;
  const bool overwrites = s.overwrites, is_whole = repeated == 0 && above + Width <= 1;
  double* out = p.out + s.row + col * stride;
  for (int j = 0; j < Width; ++j, out += stride) {
    for (int i = 0; i < Packs; ++i) {
      const Packed old = load<double, Lanes>(out + i * Lanes);
      Packed value = (overwrites ? Packed{} : old) + scale * sums[j][i];
      if (!is_whole) {
        const auto skipped = static_cast<double>(most(repeated, above + j) - i * Lanes);
        value = lane_numbers<double, Lanes>() >= skipped ? value : old;
      }
      store(out + i * Lanes, value);
    }
  }
}

// Returns the first row that is left.
template <int Lanes, int Packs>
Index add_strip(const Product& p, Index first_row, Index first_col, Index first_depth) {
  constexpr Index kHeight = Lanes * Packs;
  const Operand &left = p.left, &right = p.right;
  const Index row = least(first_row, p.rows - kHeight), depth = least(kPanelDepth, p.depth - first_depth);
  const Index end = least(least(first_col + kPanelColumns, p.cols), p.is_lower ? row + kHeight : p.cols);
  if (end <= first_col) return row + kHeight;
  const Index down = right.transposed ? right.stride : 1, across = right.transposed ? 1 : right.stride;
  Strip strip{nullptr,   right.values + first_depth * down, kHeight, down, across, depth, row,
              first_row, p.overwrites && first_depth == 0};

  // A strip of a tall matrix is strewn over more cache lines and pages than the cache can keep.
  constexpr Index kTallestUnpacked = 96, kFewestPackedColumns = 16;
  alignas(64) double copy[kHeight * kPanelDepth];
  strip.left = copy;
  if (left.transposed) {
    const double* source = left.values + first_depth + row * left.stride;
    for (Index k = 0; k < depth; ++k) {
      for (Index i = 0; i < kHeight; ++i) copy[k * kHeight + i] = source[k + i * left.stride];
    }
  } else if (const double* source = left.values + row + first_depth * left.stride;
             left.stride > kTallestUnpacked && end - first_col >= kFewestPackedColumns) {
    for (Index k = 0; k < depth; ++k, source += left.stride) {
      for (Index i = 0; i < kHeight; i += Lanes)
        store(copy + k * kHeight + i, load<double, Lanes>(source + i));
    }
  } else {
    strip.left = source, strip.left_stride = left.stride;
  }

  Index col = first_col;
  for (; col + kWidestTile <= end; col += kWidestTile) add_tile<Lanes, Packs, kWidestTile>(p, strip, col);
  if (col + 2 <= end) add_tile<Lanes, Packs, 2>(p, strip, col), col += 2;
  if (col < end) add_tile<Lanes, Packs, 1>(p, strip, col);
  return row + kHeight;
}

template <int Lanes>
Index add_next_strip(const Product& p, Index row, Index col, Index depth) {
  const Index left = p.rows - row;
  const auto suits = [&](Index packs) { return p.rows >= packs * Lanes && left > (packs - 1) * Lanes; };
  if constexpr (Lanes == kLanes) {
    // Two and two beat three and one, whose sums would wait for each other.
    const bool has_four = left > 3 * Lanes && left <= 4 * Lanes;
    if (suits(kTallestTile) && !has_four) return add_strip<Lanes, kTallestTile>(p, row, col, depth);
    if (suits(2)) return add_strip<Lanes, 2>(p, row, col, depth);
  }
  if constexpr (Lanes > 1) {
    if (!suits(1)) return add_next_strip<Lanes / 2>(p, row, col, depth);
  }
  return add_strip<Lanes, 1>(p, row, col, depth);
}

// For a transposed left factor and a plain right one: both are contiguous along the depth, so each entry is a
// dot product, and nothing is copied. Past an edge the last row or column stands in.
template <int Width>
void add_dots(const Product& p, Index row, Index col, Index first, Index depth) {
  constexpr int kHeight = Width == 1 ? 8 : 4;
  for (; row < p.rows; row += kHeight) {
    const double *left[kHeight], *right[Width];
    for (int i = 0; i < kHeight; ++i)
      left[i] = p.left.values + first + least(row + i, p.rows - 1) * p.left.stride;
    for (int j = 0; j < Width; ++j)
      right[j] = p.right.values + first + least(col + j, p.cols - 1) * p.right.stride;
    Pack<> sums[kHeight][Width], across[Width];
    const auto is_in_tail = lane_numbers() >= static_cast<double>(kLanes - depth % kLanes);
    for (int j = 0; j < Width; ++j) across[j] = is_in_tail ? load(right[j] + depth - kLanes) : Pack<>{};
    for (int i = 0; i < kHeight; ++i) {
      for (int j = 0; j < Width; ++j) sums[i][j] = load(left[i] + depth - kLanes) * across[j];
    }
    for (Index k = 0; k + kLanes <= depth; k += kLanes) {
      for (int j = 0; j < Width; ++j) across[j] = load(right[j] + k);
      for (int i = 0; i < kHeight; ++i) {
        const Pack<> down = load(left[i] + k);
        for (int j = 0; j < Width; ++j) sums[i][j] += down * across[j];
      }
    }
    double totals[Width][kHeight];
    for (int j = 0; j < Width; ++j) {
      for (int i = 0; i < kHeight; ++i) totals[j][i] = p.scale * sum(sums[i][j]);
    }
    const bool overwrites = p.overwrites && first == 0;
    for (Index j = col; j < least(col + Width, p.cols); ++j) {
      double* out = p.out + j * p.stride;
      for (Index i = p.is_lower ? most(row, j) : row; i < least(row + kHeight, p.rows); ++i)
        out[i] = (overwrites ? 0 : out[i]) + totals[j - col][i - row];
    }
  }
}

void add_by_dots(const Product& p) {
  constexpr Index kWidth = 3, kDeepest = 512;  // so that the right factor's three columns stay in the cache
  const Index pieces = (p.depth + kDeepest - 1) / kDeepest;
  for (Index piece = 0; piece < pieces; ++piece) {
    const Index first = p.depth * piece / pieces, depth = p.depth * (piece + 1) / pieces - first;
    for (Index col = 0; col < p.cols; col += kWidth)
      (col + 1 == p.cols ? add_dots<1> : add_dots<kWidth>)(p, p.is_lower ? col : 0, col, first, depth);
  }
}

void add_product(const Product& p) {
  // A dot product's last sum costs as much as a depth of four vectors. A strip's copy costs eight columns.
  if (p.left.transposed && !p.right.transposed && p.depth >= kLanes && p.depth * 2 > p.cols * kLanes)
    return add_by_dots(p);
  for (Index col = 0; col < p.cols; col += kPanelColumns) {
    for (Index depth = 0; depth < most(p.depth, Index{1}); depth += kPanelDepth) {
      for (Index row = 0; row < p.rows;) row = add_next_strip<kLanes>(p, row, col, depth);
    }
  }
}

}  // namespace
}  // namespace groupmtl
