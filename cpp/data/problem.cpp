#include "data/problem.hpp"

#include <algorithm>
#include <cmath>

#include "data/row_term.hpp"
#include "support/linalg.hpp"

namespace groupmtl {

Problem::Problem(std::shared_ptr<const DataTerm> data, ModelSpace model_space)
    : n_features(data->n_features),
      n_tasks(data->n_tasks),
      space(std::move(model_space)),
      data_(std::move(data)),
      is_centred_(!space.center.isZero(0)) {
  const Index p = n_features + 1;
  require(space.center.size() == n_features && space.multiplier.size() == p && space.shared.size() == p &&
              space.shared_ridge.size() == p && space.task_weight.size() == n_tasks &&
              space.offset_ridge.size() == n_tasks,
          "The model space does not match the data's numbers of features and tasks.");
}

void Problem::to_raw(const double* v, const double* added, double* raw) const {
  loops->combine_scaled(n_features + 1, 1, v, added ? 1 : 0, added ? added : v, space.multiplier.data(), raw);
  if (is_centred_) raw[n_features] -= loops->dot(n_features, space.center.data(), raw);
}

void Problem::from_raw(const double* raw, double scale, double* out) const {
  const double total = scale * raw[n_features];
  loops->combine_scaled(n_features, scale, raw, -total, space.center.data(), space.multiplier.data(), out);
  out[n_features] = space.multiplier[n_features] * total;
}

void Problem::expand(MatrixView point) const {
  raw_.resize(n_features + 1, n_tasks);
  const Vector common = space.shared.cwiseProduct(point.col(n_tasks));
  parallel_for(n_tasks, 6.0 * raw_.size(),
               [&](Index t) { to_raw(point.col(t).data(), common.data(), &raw_(0, t)); });
}

double Problem::contract(MatrixView point, MatrixSlot out) const {
  parallel_for(n_tasks, 6.0 * raw_.size(),
               [&](Index t) { from_raw(&raw_out_(0, t), space.task_weight[t], &out(0, t)); });
  auto common = out.col(n_tasks);
  common.setZero();
  if (!space.shared.isZero(0)) {
    add_product(common, out.leftCols(n_tasks), Vector::Ones(n_tasks).eval());
    common.array() *= space.shared.array();
  }
  common += space.shared_ridge.cwiseProduct(point.col(n_tasks));
  const auto offsets = point.row(n_features).head(n_tasks).transpose();
  out.row(n_features).head(n_tasks) += space.offset_ridge.cwiseProduct(offsets).transpose();
  return (space.offset_ridge.dot(offsets.cwiseAbs2()) +
          space.shared_ridge.dot(point.col(n_tasks).cwiseAbs2())) /
         2;
}

double Problem::evaluate(MatrixView point, MatrixSlot gradient, IndexedJob beside) const {
  expand(point);
  passes_->evaluate(raw_, losses_, raw_out_, beside);
  losses_.array() *= space.task_weight.array();
  return losses_.sum() + contract(point, gradient);
}

double Problem::evaluate(MatrixView point, MatrixSlot gradient) const {
  return evaluate(point, gradient, [](Index) {});
}

double Problem::rounding_scale(double start, double value) const {
  // One outlying row can put a steep loss's start at exp(50), which says nothing of the optimum. This many
  // times the value, plus one nat for a perfect fit, still leaves eleven digits.
  constexpr double kLargestFall = 1e3;
  return bend() == Family::Bend::kSteep ? std::min(start, kLargestFall * (value + 1)) : start;
}

Vector Problem::curvature(MatrixView point, bool exact) const {
  expand(point);
  return passes_->curvature(raw_, exact);
}

void Problem::hessian_product(const Vector& curvature, MatrixView direction, MatrixSlot out) const {
  expand(direction);
  passes_->hessian_product(curvature, raw_, raw_out_);
  contract(direction, out);
}

void Problem::task_hessian(const Vector& curvature, Index task, MatrixSlot out) const {
  // M'HM: the adjoint map on the rows and on the columns, in one sweep.
  data_->hessian(curvature, task, out);
  const double weight = space.task_weight[task];
  double* last = &out(0, n_features);
  for (Index j = 0; j <= n_features; ++j) {
    double* column = &out(0, j);
    if (is_centred_ && j < n_features)
      loops->combine(n_features + 1, 1, column, -space.center[j], last, column);
    from_raw(column, weight * space.multiplier[j], column);
  }
}

void Problem::task_moments(const Vector& curvature, Matrix& spread, Matrix& lean) const {
  passes_->moments(curvature, spread, lean);
  parallel_for(n_tasks, 10.0 * spread.size(), [&](Index t) {
    const double total = lean(n_features, t), weight = space.task_weight[t];
    const double scale = total > 0 ? 1 / std::sqrt(total) : 1;
    double *squares = &spread(0, t), *sums = &lean(0, t);
    const double* multiplier = space.multiplier.data();
    for (Index j = 0, p = n_features + 1; j < p; ++j) {
      const double mean = scale * sums[j];
      squares[j] = weight * std::max(squares[j] - mean * mean, 0.0) * (multiplier[j] * multiplier[j]);
    }
    from_raw(sums, scale * std::sqrt(weight), sums);
  });
}

const std::vector<Matrix>& Problem::row_kernels() const {
  if (has_row_kernels()) return row_kernels_;
  // With S the multipliers and a = X S^2 c:  (X - 1c') S^2 (X - 1c')' = X S^2 X' - a1' - 1a' + c'S^2 c.
  const RowTerm& rows = *data_->rows();
  const Vector scales = space.multiplier.head(n_features);
  const Vector scaled_center = scales.cwiseAbs2().cwiseProduct(space.center);
  const double half_center = scaled_center.dot(space.center) / 2;
  std::vector<Matrix> kernels(n_tasks);
  parallel_for(n_tasks, data_->pass_cost() * rows.layout().n_observations / n_tasks / 4, [&](Index t) {
    const Index n = rows.count(t);
    kernels[t].setZero(n, n);
    rows.layout().kernel(rows.first(t), n, scales, kernels[t]);
    if (half_center == 0) return;
    Vector shift(n);
    rows.layout().multiply(rows.first(t), n, scaled_center.data(), shift.data());
    shift.array() -= half_center;
    for (Index j = 0; j < n; ++j) kernels[t].col(j).array() -= shift.array() + shift[j];
  });
  return row_kernels_ = std::move(kernels);
}

}  // namespace groupmtl
