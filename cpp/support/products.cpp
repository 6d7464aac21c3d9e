#include <algorithm>
#include <vector>

#include "support/linalg.hpp"
#include "support/parallel.hpp"
#include "support/small_products.hpp"

namespace groupmtl {
namespace {

// Each piece repacks the shared factor, so pieces must be fairly large to pay.
constexpr double kFlopsPerPiece = 2e6;
constexpr Index kShortestPiece = 96;
constexpr Index kMostPartialSums = 32;

Index piece_count(Index length, double flops) {
  const Index pieces = std::min(length / kShortestPiece, static_cast<Index>(flops / kFlopsPerPiece));
  return pieces < 2 ? 1 : pieces - pieces % 2;
}

Factor part(const Factor& a, Index row, Index col, Index rows, Index cols) {
  return a.transposed ? Factor(a.matrix.block(col, row, cols, rows), true)
                      : Factor(a.matrix.block(row, col, rows, cols));
}

void add_serially(MatrixSlot out, const Factor& a, const Factor& b, double scale) {
  // With few columns, the copy of a transposed factor would cost as much as the product.
  if (out.rows() <= kMostUnpackedRows && out.rows() >= 4 && out.cols() >= (a.transposed ? 8 : 2)) {
    add_small_product(out, a, b, scale);
  } else if (a.transposed && b.transposed) {
    out.noalias() += scale * a.matrix.transpose() * b.matrix.transpose();
  } else if (a.transposed) {
    out.noalias() += scale * a.matrix.transpose() * b.matrix;
  } else if (b.transposed) {
    out.noalias() += scale * a.matrix * b.matrix.transpose();
  } else {
    out.noalias() += scale * a.matrix * b.matrix;
  }
}

// Cuts a long inner dimension; add(sum, first, length) adds one piece's share.
template <class AddPiece>
void add_over_depth(MatrixSlot out, Index depth, double flops, const AddPiece& add) {
  const Index longest_side = std::max<Index>({out.rows(), out.cols(), 1});
  const Index pieces = std::min({piece_count(depth, flops), kMostPartialSums, depth / longest_side});
  if (pieces < 2) return add(out, 0, depth);
  std::vector<Matrix> sums(pieces);
  parallel_for(pieces, flops, [&](Index i) {
    sums[i].setZero(out.rows(), out.cols());
    const Index first = depth * i / pieces;
    add(sums[i], first, depth * (i + 1) / pieces - first);
  });
  for (const Matrix& sum : sums) out += sum;
}

}  // namespace

void add_product(MatrixSlot out, const Factor& a, const Factor& b, double scale) {
  const Index rows = out.rows(), cols = out.cols(), depth = a.cols();
  const double flops = 2.0 * rows * cols * depth;
  if (flops == 0) return;
  if (depth > 2 * std::max(rows, cols)) {
    return add_over_depth(out, depth, flops, [&](MatrixSlot sum, Index first, Index length) {
      add_serially(sum, part(a, 0, first, rows, length), part(b, first, 0, length, cols), scale);
    });
  }
  const Index side = std::max(rows, cols), pieces = piece_count(side, flops);
  parallel_for(pieces, flops, [&](Index i) {
    const Index first = side * i / pieces, length = side * (i + 1) / pieces - first;
    if (rows >= cols) {
      add_serially(out.middleRows(first, length), part(a, first, 0, length, depth), b, scale);
    } else {
      add_serially(out.middleCols(first, length), a, part(b, 0, first, depth, length), scale);
    }
  });
}

void multiply(MatrixSlot out, const Factor& a, const Factor& b) {
  out.setZero();
  add_product(out, a, b);
}

Matrix product(const Factor& a, const Factor& b) {
  Matrix out(a.rows(), b.cols());
  multiply(out, a, b);
  return out;
}

void add_lower_outer(MatrixSlot out, const Factor& a) {
  const double flops = 1.0 * a.rows() * a.rows() * a.cols();
  if (flops == 0) return;
  add_over_depth(out, a.cols(), flops, [&](MatrixSlot sum, Index first, Index length) {
    const Factor piece = part(a, 0, first, a.rows(), length);
    if (piece.transposed) {
      sum.selfadjointView<Eigen::Lower>().rankUpdate(piece.matrix.transpose());
    } else {
      sum.selfadjointView<Eigen::Lower>().rankUpdate(piece.matrix);
    }
  });
}

void mirror_lower(MatrixSlot out) {
  for (Index j = 1; j < out.cols(); ++j) out.col(j).head(j) = out.row(j).head(j).transpose();
}

}  // namespace groupmtl
