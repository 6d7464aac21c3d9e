#include "support/small_products.hpp"

#include <algorithm>
#include <array>

namespace groupmtl {
namespace {

constexpr Index kVectorLanes = EIGEN_IDEAL_MAX_ALIGN_BYTES / sizeof(double);
// Three vectors by four columns of sums, and their operands, fill sixteen registers.
constexpr Index kTallestTile = 3 * kVectorLanes, kWidestTile = 4;
constexpr Index kPanelDepth = 96;  // so that a tile's rows of the left factor stay in the first-level cache

struct Panel {
  double* out;
  const double *left, *right;
  Index out_stride, left_stride, down, across;  // the last two step through the right factor
  Index rows, cols, depth;
  double scale;
};

template <int Height, int Width>
EIGEN_ALWAYS_INLINE void add_tile(const Panel& p, Index row, Index col, const double* mask) {
  using Strip = Eigen::Array<double, Height, 1>;
  Strip sum0 = Strip::Zero(), sum1 = sum0, sum2 = sum0, sum3 = sum0;
  const double *left = p.left + row, *right = p.right + col * p.across;
  for (Index k = 0; k < p.depth; ++k, left += p.left_stride, right += p.down) {
    const Strip strip = Strip::Map(left);
    sum0 += strip * right[0];
    if constexpr (Width > 1) sum1 += strip * right[p.across];
    if constexpr (Width > 2) sum2 += strip * right[2 * p.across];
    if constexpr (Width > 3) sum3 += strip * right[3 * p.across];
  }
  const Strip scales = p.scale * Strip::Map(mask);
  const Index stride = p.out_stride;
  double* out = p.out + row + col * stride;
  Strip::Map(out) += scales * sum0;
  if constexpr (Width > 1) Strip::Map(out + stride) += scales * sum1;
  if constexpr (Width > 2) Strip::Map(out + 2 * stride) += scales * sum2;
  if constexpr (Width > 3) Strip::Map(out + 3 * stride) += scales * sum3;
}

// Returns the first row that is left. A strip that would pass the last row is moved up, and the rows that it
// then repeats are masked.
template <int Height>
[[gnu::flatten]] Index add_strip(const Panel& p, Index first) {
  static constexpr auto kMasks = [] {
    std::array<double, 2 * Height> masks{};
    for (int i = Height; i < 2 * Height; ++i) masks[i] = 1;
    return masks;
  }();
  const Index row = std::min<Index>(first, p.rows - Height);
  const double* mask = kMasks.data() + Height - (first - row);
  Index col = 0;
  for (; col + kWidestTile <= p.cols; col += kWidestTile) add_tile<Height, kWidestTile>(p, row, col, mask);
  if (col + 2 <= p.cols) add_tile<Height, 2>(p, row, col, mask), col += 2;
  if (col < p.cols) add_tile<Height, 1>(p, row, col, mask);
  return row + Height;
}

void add_panel(const Panel& p) {
  for (Index row = 0; row < p.rows;) {
    const auto suits = [&](Index height) { return p.rows >= height && p.rows - row > height - kVectorLanes; };
    row = suits(kTallestTile)       ? add_strip<kTallestTile>(p, row)
          : suits(2 * kVectorLanes) ? add_strip<2 * kVectorLanes>(p, row)
          : suits(kVectorLanes)     ? add_strip<kVectorLanes>(p, row)
                                    : add_strip<1>(p, row);
  }
}

}  // namespace

void add_small_product(MatrixSlot& out, const Factor& a, const Factor& b, double scale) {
  const Index rows = out.rows(), depth = a.cols(), stride = a.matrix.outerStride();
  const Index down = b.transposed ? b.matrix.outerStride() : 1,
              across = b.transposed ? 1 : b.matrix.outerStride();
  for (Index first = 0; first < depth; first += kPanelDepth) {
    Panel panel{out.data(),
                nullptr,
                b.matrix.data() + first * down,
                out.outerStride(),
                stride,
                down,
                across,
                rows,
                out.cols(),
                std::min(kPanelDepth, depth - first),
                scale};
    if (a.transposed) {
      thread_local Vector storage(kMostUnpackedRows * kPanelDepth);
      double* copy = storage.data();
      for (Index i = 0; i < rows; ++i) {
        const double* source = a.matrix.data() + i * stride + first;
        for (Index k = 0; k < panel.depth; ++k) copy[k * rows + i] = source[k];
      }
      panel.left = copy;
      panel.left_stride = rows;
    } else {
      panel.left = a.matrix.data() + first * stride;
    }
    add_panel(panel);
  }
}

}  // namespace groupmtl
