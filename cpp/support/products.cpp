#include <algorithm>
#include <vector>

#include "support/linalg.hpp"
#include "support/parallel.hpp"

namespace groupmtl {
namespace {

// Each piece reads all of the shared factor, so pieces must be fairly large to pay.
constexpr double kFlopsPerPiece = 1e6;
constexpr Index kShortestPiece = 96;
constexpr Index kMostPartialSums = 32;

Index piece_count(Index length, double flops) {
  const Index pieces = std::min(length / kShortestPiece, static_cast<Index>(flops / kFlopsPerPiece));
  return pieces < 2 ? 1 : pieces - pieces % 2;
}

Operand operand(const Factor& a) { return {a.matrix.data(), a.matrix.outerStride(), a.transposed}; }

Product product_into(MatrixSlot& out, Operand left, Operand right, Index depth) {
  return {out.data(), out.outerStride(), out.rows(), out.cols(), depth, left, right};
}

// What is left from this row and column on.
Operand from(Operand a, Index row, Index col) {
  a.values += a.transposed ? col + row * a.stride : row + col * a.stride;
  return a;
}

void run_over_depth(const Product& whole, Index pieces, double flops) {
  Matrix sums = Matrix::Zero(whole.rows, whole.cols * pieces);
  parallel_for(pieces, flops, [&](Index i) {
    const Index first = whole.depth * i / pieces;
    Product piece = whole;
    piece.out = &sums(0, i * whole.cols), piece.stride = whole.rows;
    piece.depth = whole.depth * (i + 1) / pieces - first;
    piece.left = from(whole.left, 0, first), piece.right = from(whole.right, first, 0);
    loops->add_product(piece);
  });
  for (Index j = 0; j < whole.cols; ++j) {
    auto column = Vector::Map(whole.out + j * whole.stride, whole.rows);
    if (whole.overwrites) column.setZero();
    for (Index i = 0; i < pieces; ++i) column += sums.col(i * whole.cols + j);
  }
}

void run_over_side(const Product& whole, Index pieces, double flops) {
  const bool cuts_rows = whole.rows >= whole.cols && !whole.is_lower;
  const Index side = cuts_rows ? whole.rows : whole.cols;
  parallel_for(pieces, flops, [&](Index i) {
    const Index first = side * i / pieces, row = cuts_rows || whole.is_lower ? first : 0,
                col = cuts_rows ? 0 : first;
    Product piece = whole;
    piece.rows -= row;
    (cuts_rows ? piece.rows : piece.cols) = side * (i + 1) / pieces - first;
    piece.out += row + col * whole.stride;
    piece.left = from(whole.left, row, 0), piece.right = from(whole.right, 0, col);
    loops->add_product(piece);
  });
}

void run(const Product& whole) {
  const double flops = (whole.is_lower ? 1.0 : 2.0) * whole.rows * whole.cols * whole.depth;
  if (flops < 2 * kFlopsPerPiece) return loops->add_product(whole);
  const Index side = std::max(whole.rows, whole.cols);
  const Index deep = std::min({piece_count(whole.depth, flops), kMostPartialSums, whole.depth / side});
  deep >= 2 ? run_over_depth(whole, deep - deep % 2, flops)
            : run_over_side(whole, piece_count(side, flops), flops);
}

}  // namespace

void add_product(MatrixSlot out, const Factor& a, const Factor& b, double scale) {
  Product whole = product_into(out, operand(a), operand(b), a.cols());
  whole.scale = scale;
  run(whole);
}

void multiply(MatrixSlot out, const Factor& a, const Factor& b, double scale) {
  Product whole = product_into(out, operand(a), operand(b), a.cols());
  whole.scale = scale, whole.overwrites = true;
  run(whole);
}

Matrix product(const Factor& a, const Factor& b) {
  Matrix out(a.rows(), b.cols());
  multiply(out, a, b);
  return out;
}

void add_lower_outer(MatrixSlot out, const Factor& a) {
  Product whole = product_into(out, operand(a), operand(a), a.cols());
  whole.right.transposed = !a.transposed, whole.is_lower = true;
  run(whole);
}

void mirror_lower(MatrixSlot out) {
  for (Index j = 1; j < out.cols(); ++j) out.col(j).head(j) = out.row(j).head(j).transpose();
}

}  // namespace groupmtl
