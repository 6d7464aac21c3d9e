#include "penalties/smoothed_norm.hpp"

#include <algorithm>
#include <cmath>

#include "support/linalg.hpp"

namespace groupmtl {
namespace {

// `out` may be `in`, which has no gaps between columns.
void scale_lines(MatrixView in, const Vector& scales, bool on_rows, Matrix& out) {
  out.resize(in.rows(), in.cols());
  loops->scale_lines(in.rows(), in.cols(), in.data(), scales.data(), on_rows, out.data());
}

void scale_rows(MatrixView in, const Vector& scales, Matrix& out) { scale_lines(in, scales, true, out); }
void scale_columns(MatrixView in, const Vector& scales, Matrix& out) { scale_lines(in, scales, false, out); }

}  // namespace

SmoothedNorm::SmoothedNorm(Vector theta, bool tasks_are_rows, Matrix shift, double mu)
    : theta_(std::move(theta)), tasks_are_rows_(tasks_are_rows), shift_(std::move(shift)), mu_(mu) {}

void SmoothedNorm::argument(const Matrix& Z, Matrix& V) const {
  scale_lines(Z, theta_, tasks_are_rows_, V);
  if (shift_.size()) V += shift_;
}

void SmoothedNorm::form_gram(const Matrix& Z, MatrixSlot gram) {
  argument(Z, work_);
  std::fill_n(gram.data(), gram.size(), 0.0);
  add_lower_outer(gram, work_);
}

void SmoothedNorm::set_spectrum(MatrixView basis, VectorView squares) {
  basis_ = basis.data();
  roots_ = (squares.array().max(0.0) + mu_ * mu_).sqrt();
  weights_ = roots_.cwiseInverse();
  value_ = (squares.array().max(0.0) / (roots_.array() + mu_)).sum();
  is_rotated_ = false;
}

void SmoothedNorm::add_gradient(double scale, MatrixSlot out) {
  scale_columns(basis(), weights_, cross_);
  if (tasks_are_rows_) {
    scale_rows(cross_, theta_, cross_);
  } else {
    scale_columns(work_, theta_, work_);
  }
  weighted_.resizeLike(cross_);
  multiply(weighted_, cross_, transposed(basis()));
  add_product(out, weighted_, work_, scale);
}

Matrix SmoothedNorm::shape(const Matrix& Z) const {
  if (!tasks_are_rows_) return product(Matrix(basis() * weights_.asDiagonal()), transposed(basis()));
  // B's rows have the lengths sigma, and along each 1 / s replaces 1 / mu.
  Matrix V;
  argument(Z, V);
  const Matrix directions = product(transposed(V), basis());
  const Vector changes = -weights_.array() / (mu_ * (roots_.array() + mu_));
  Matrix shape = product(Matrix(directions * changes.asDiagonal()), transposed(directions));
  shape.diagonal().array() += 1 / mu_;
  return shape;
}

void SmoothedNorm::rotate(const Matrix& Z) {
  const Index side = roots_.size();
  across_.resize(side, side);
  loops->transpose(side, basis_, across_.data());
  if (tasks_are_rows_) scale_columns(across_, theta_, across_);
  point_.resizeLike(Z);
  multiply(point_, across_, Z);
  if (tasks_are_rows_) {
    rotated_ = point_;
  } else {
    scale_columns(point_, theta_, rotated_);
  }
  if (shift_.size()) add_product(rotated_, tasks_are_rows_ ? transposed(basis()) : Factor(across_), shift_);
  is_rotated_ = true;
}

void SmoothedNorm::differentiate(const Matrix& Z, const Matrix& direction) {
  if (!is_rotated_) rotate(Z);
  direction_.resizeLike(Z);
  multiply(direction_, across_, direction);
  if (tasks_are_rows_) {
    work_ = direction_;
  } else {
    scale_columns(direction_, theta_, work_);
  }
  cross_.resizeLike(basis());
  weighted_.resizeLike(basis());
  multiply(cross_, work_, transposed(rotated_));
  loops->divide_differences(roots_.size(), cross_.data(), roots_.data(), weighted_.data());
  scale_rows(work_, weights_, work_);
  add_product(work_, weighted_, rotated_);
}

// theta enters twice: as a factor beside G, and inside G through V.
void SmoothedNorm::add_theta_adjoint(const Matrix& Z, const Matrix& direction, double scale, VectorSlot out) {
  if (tasks_are_rows_) {
    multiply(cross_, rotated_, transposed(direction));
    scale_rows(cross_, weights_, cross_);
    add_product(cross_, work_, transposed(Z));
    out += scale * basis().cwiseProduct(cross_.transpose()).rowwise().sum();
    return;
  }
  scale_rows(direction_, weights_, direction_);
  loops->add_column_dots(Z.rows(), Z.cols(), direction_.data(), rotated_.data(), scale, out.data());
  loops->add_column_dots(Z.rows(), Z.cols(), point_.data(), work_.data(), scale, out.data());
}

void SmoothedNorm::add_hessian_product(double scale, MatrixSlot out) {
  if (!tasks_are_rows_) scale_columns(work_, theta_, work_);
  add_product(out, tasks_are_rows_ ? transposed(across_) : Factor(basis()), work_, scale);
}

Matrix spectral_ball_prox(const Matrix& V, double radius) {
  require(std::isfinite(radius) && radius >= 0, "radius must be finite and not negative.");
  if (V.size() == 0) return V;
  // A user's V may be of any size, and beyond 1e8 its Gram matrix would swallow the 1 under the root.
  const Svd svd(V);
  const Vector mapped = svd.values.unaryExpr([&](double s) { return radius * (s / std::hypot(1.0, s)); });
  return product(Matrix(svd.left * mapped.asDiagonal()), transposed(svd.right));
}

}  // namespace groupmtl
