#include "penalties/rough_groups.hpp"

#include <algorithm>

namespace groupmtl {

RoughGroups::RoughGroups(Index height, Index features, Index tasks, Index groups)
    : height_(height),
      d_(features),
      tasks_(tasks),
      multiply_(height),
      squares_(tasks, groups),
      bases_(height, d_ * groups),
      across_(height, d_ * groups),
      shapes_(height, d_ * groups),
      divided_(height, d_ * groups),
      weights_(height, groups),
      weighted_(height, tasks * groups),
      square_(height, d_),
      cross_(height, d_),
      change_(height, tasks),
      rotated_(height, tasks),
      values_(d_, groups),
      room_(loops->single_lanes, d_ * (d_ + 3)) {}

void RoughGroups::set_theta(const Matrix& theta) {
  theta_ = theta;
  squares_ = theta.cwiseAbs2().cast<float>();
}

void RoughGroups::weigh_tasks(Index group, const float* in, float* out) const {
  loops->scale_single_lines(height_, tasks_, in, &squares_(0, group), false, out);
}

double RoughGroups::evaluate(SingleMatrix& W, SingleMatrix& gradient) {
  for (Index l = 0; l < size(); ++l) {
    weigh_tasks(l, W.column(0), weighted_.column(l * tasks_));
    multiply_.across(bases_.column(l * d_), d_, tasks_, weighted_.column(l * tasks_), W.column(0));
  }
  for (Index l = 0; l < size(); l += loops->single_lanes) {
    require(loops->single_gram_eigens(d_, height_, std::min(loops->single_lanes, size() - l),
                                      bases_.column(l * d_), values_.column(l), room_.column(0)),
            kOverflow);
  }
  weights_->topRows(d_) = (values_->array().max(0.0f) + 1).sqrt();
  const double value = weights_->cast<double>().sum() - static_cast<double>(values_->size());
  weights_->topRows(d_) = weights_->topRows(d_).cwiseInverse();
  for (Index l = 0; l < size(); ++l) {
    loops->scale_single_lines(height_, d_, bases_.column(l * d_), weights_.column(l), false,
                              square_.column(0));
    multiply_.across(shapes_.column(l * d_), d_, d_, square_.column(0), bases_.column(l * d_));
    multiply_.plain(gradient.column(0), tasks_, d_, shapes_.column(l * d_), weighted_.column(l * tasks_),
                    true);
  }
  return value;
}

void RoughGroups::task_metric(Index task, float* out) {
  loops->add_single_product(
      {out, shapes_.column(0), &squares_(task, 0), height_ * d_, 1, size(), tasks_, 0, true});
}

void RoughGroups::prepare_products(SingleMatrix& W) {
  for (Index l = 0; l < size(); ++l) {
    across_->block(0, l * d_, d_, d_) = bases_->block(0, l * d_, d_, d_).transpose();
    const auto w = weights_->col(l).head(d_).array();
    for (Index j = 0; j < d_; ++j) divided_->col(l * d_ + j).head(d_) = -(w * w[j]).square() / (w + w[j]);
    float* rotated = weighted_.column(l * tasks_);
    multiply_.plain(rotated, tasks_, d_, across_.column(l * d_), W.column(0));
    weigh_tasks(l, rotated, rotated);
  }
}

void RoughGroups::differentiate(Index l, SingleMatrix& direction) {
  multiply_.plain(change_.column(0), tasks_, d_, across_.column(l * d_), direction.column(0));
  multiply_.across(cross_.column(0), d_, tasks_, change_.column(0), weighted_.column(l * tasks_));
  const float *cross = cross_.column(0), *divided = divided_.column(l * d_);
  float* square = square_.column(0);
  for (Index j = 0; j < d_; ++j) {
    for (Index i = 0, down = j * height_, across = j; i <= j; ++i, ++down, across += height_)
      square[down] = square[across] = divided[down] * (cross[down] + cross[across]);
  }
  loops->scale_single_lines(height_, tasks_, change_.column(0), weights_.column(l), true, change_.column(0));
}

void RoughGroups::add_hessian_product(SingleMatrix& direction, SingleMatrix& out) {
  for (Index l = 0; l < size(); ++l) {
    differentiate(l, direction);
    weigh_tasks(l, change_.column(0), change_.column(0));
    multiply_.plain(change_.column(0), tasks_, d_, square_.column(0), weighted_.column(l * tasks_), true);
    multiply_.plain(out.column(0), tasks_, d_, bases_.column(l * d_), change_.column(0), true);
  }
}

// For a task's columns b and e it is  theta b'(2 diag(1 / s) e + N b).
Matrix RoughGroups::theta_gradient(SingleMatrix& W, SingleMatrix& direction) {
  Matrix gradient(tasks_, size());
  for (Index l = 0; l < size(); ++l) {
    differentiate(l, direction);
    multiply_.plain(rotated_.column(0), tasks_, d_, across_.column(l * d_), W.column(0));
    *change_ *= 2;
    multiply_.plain(change_.column(0), tasks_, d_, square_.column(0), rotated_.column(0), true);
    for (Index t = 0; t < tasks_; ++t) gradient(t, l) = theta_(t, l) * rotated_->col(t).dot(change_->col(t));
  }
  return gradient;
}

}  // namespace groupmtl
