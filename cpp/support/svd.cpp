// The singular value decomposition, from eigendecompositions of Gram matrices. Eigen's BDCSVD can report
// success with a wrong answer on constant and repeated-block matrices, and its JacobiSVD is far slower.
//
// The eigenvectors V of A'A leave the columns of B = AV orthogonal up to b_i . b_j = O(eps sigma_1^2). That
// is an error of eps sigma_1^2 / |b_i| in A, for b_i the longer of the two, so it is harmless unless both are
// short. The short columns are therefore rotated again, by their own Gram matrix, until only rounding is
// left. Then B = QR, where R is diagonal to working precision, and Q is orthonormal even where B vanishes.
#include <algorithm>
#include <cmath>

#include "support/linalg.hpp"

namespace groupmtl {
namespace {

// A column is short below this share of the longest, which costs two digits at worst.
constexpr double kShortColumn = 1e-2;
// What a rotation leaves in the null space, as a share of A's norm.
constexpr double kRoundingShare = 1e-14;

// Makes the columns of a tall matrix orthogonal, the longest first. Returns the rotation.
Matrix orthogonalize_columns(Matrix& columns) {
  const double rounding = kRoundingShare * columns.norm();
  Matrix rotation = Matrix::Identity(columns.cols(), columns.cols()), gram, basis;
  Vector squares;
  for (Index open = columns.cols(); columns.rightCols(open).norm() > rounding;) {
    gram.setZero(open, open);
    add_lower_outer(gram, transposed(columns.rightCols(open)));
    symmetric_eigen(gram, squares, basis);
    basis.rowwise().reverseInPlace();
    columns.rightCols(open) = product(columns.rightCols(open), basis);
    rotation.rightCols(open) = open == rotation.cols() ? basis : product(rotation.rightCols(open), basis);
    open = (squares.array() < kShortColumn * kShortColumn * squares[open - 1]).count();
  }
  return rotation;
}

// Gram and Schmidt, in place. Returns each column's length once the earlier ones are taken out of it.
Vector orthonormalize(Matrix& columns, double rounding) {
  Vector lengths(columns.cols()), along(columns.cols()), reached = Vector::Zero(columns.rows());
  for (Index j = 0; j < columns.cols(); ++j) {
    auto column = columns.col(j);
    // A round that keeps most of the length leaves the column orthogonal to working precision.
    const auto project = [&] {
      for (double before = column.norm();;) {
        multiply(along.head(j), transposed(columns.leftCols(j)), column);
        add_product(column, columns.leftCols(j), along.head(j), -1);
        const double after = column.norm();
        if (after >= 0.7 * before || after <= rounding) return after;
        before = after;
      }
    };
    double length = lengths[j] = project();
    if (length <= rounding) {
      // Any direction will do, and the axis that the earlier columns reach least is far from their span.
      Index axis;
      reached.minCoeff(&axis);
      column.setZero(), column[axis] = 1;
      length = project();
    }
    column /= length;
    reached += column.cwiseAbs2();
  }
  return lengths;
}

}  // namespace

Svd::Svd(const Matrix& a) {
  require(a.allFinite(), kOverflow);
  const bool wide = a.cols() > a.rows();
  const double largest = a.size() ? a.cwiseAbs().maxCoeff() : 0, scale = largest > 0 ? largest : 1;
  Matrix columns = a / scale;
  if (wide) columns.transposeInPlace();
  right = orthogonalize_columns(columns);

  // The largest entry is 1, so a column shorter than this is far below the rounding of the others.
  constexpr double kVanished = 1e-20;
  values = scale * orthonormalize(columns, kVanished);
  left = std::move(columns);
  require(values.allFinite(), kOverflow);
  // Only rounding can have left two values out of order.
  for (Index j = 1; j < values.size(); ++j) values[j] = std::min(values[j], values[j - 1]);
  if (wide) left.swap(right);
}

}  // namespace groupmtl
