#include "penalties/spectrum.hpp"

#include <algorithm>

#include "support/linalg.hpp"

namespace groupmtl {

void Spectrum::decompose(MatrixView M, double cut) {
  on_rows_ = M.rows() <= M.cols();
  const Index side = std::min(M.rows(), M.cols());
  gram_.setZero(side, side);
  add_lower_outer(gram_, Factor(M, !on_rows_));
  total_ = gram_.trace();
  symmetric_eigen(gram_, squares_, basis_, cut);
  squares_ = squares_.cwiseMax(0.0);
}

Matrix Spectrum::mixer(const Vector& weights, double null_weight) const {
  // A whole basis needs no null weight, whose rounding could swamp the others.
  const double rest = basis_.cols() < basis_.rows() ? null_weight : 0;
  Matrix mixed = product(Matrix(basis_ * Vector(weights.array() - rest).asDiagonal()), transposed(basis_));
  mixed.diagonal().array() += rest;
  return mixed;
}

void Spectrum::reweigh(MatrixView M, const Vector& weights, double null_weight, MatrixSlot out) const {
  if (2 * basis_.cols() >= basis_.rows()) {
    const Matrix mixed = mixer(weights, null_weight);
    return on_rows_ ? multiply(out, mixed, M) : multiply(out, M, mixed);
  }
  // Two thin products cost less than a square one.
  const Matrix changes = basis_ * Vector(weights.array() - null_weight).asDiagonal();
  for (Index j = 0; j < M.cols(); ++j)
    loops->combine(M.rows(), null_weight, M.col(j).data(), 0, M.col(j).data(), out.col(j).data());
  on_rows_ ? add_product(out, basis_, product(transposed(changes), M))
           : add_product(out, product(M, changes), transposed(basis_));
}

Matrix Spectrum::row_metric(MatrixView M, const Vector& weights, double null_weight) const {
  if (on_rows_) return mixer(weights, null_weight);
  // M V = U diag(sigma), so each direction's weight replaces the null weight through a factor 1 / sigma^2.
  const Matrix directions = product(M, basis_);
  const double smallest = squares_.size() ? 1e-12 * squares_.maxCoeff() : 0;
  const Vector changes =
      (squares_.array() > smallest).select((weights.array() - null_weight) / squares_.array(), 0);
  Matrix metric = product(Matrix(directions * changes.asDiagonal()), transposed(directions));
  metric.diagonal().array() += null_weight;
  return metric;
}

double Spectrum::cost(Index rows, Index cols) {
  // The eigensolver runs far below the speed of a product, and the constants say so.
  const double side = static_cast<double>(std::min(rows, cols));
  return side * side * (1.5 * std::max(rows, cols) + 10 * side + 600);
}

}  // namespace groupmtl
