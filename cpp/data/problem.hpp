// The one linear map around a data term: centring, scaling, offsets and the shared mean. Models and solvers
// see a smooth function of a point and know of none of them.
//
// A point is (d + 1) x (T + 1):        [ W        mean      ]
//                                      [ offsets  intercept ]
//
// Task t's coefficients in model space are v = point[:, t] + shared * point[:, T], and its margin on a row x
// is
//
//     sum_j multiplier[j] (x[j] - center[j]) v[j]  +  multiplier[d] v[d].
//
// The function is  sum_t task_weight[t] loss_t(v)  plus ridges on the offsets and on the last column.
// Penalties on W belong to the model. A zero in `multiplier` or `shared` switches entries off: their gradient
// is zero.
//
// A Problem keeps scratch space, so one thread uses it at a time.
#pragma once

#include <memory>
#include <vector>

#include "data/data_term.hpp"

namespace groupmtl {

struct ModelSpace {
  Vector center;                            // d
  Vector multiplier, shared, shared_ridge;  // d + 1
  Vector task_weight, offset_ridge;         // T
};

class Problem {
 public:
  Problem(std::shared_ptr<const DataTerm> data, ModelSpace space);

  // While one lives, and until `sharpen`, passes over the data are in single precision, if the data offer
  // that. Hessians and kernels, whose errors an inverse would magnify, never are.
  class Rough {
   public:
    explicit Rough(const Problem& problem) : problem_(problem) {
      if (problem.data_->rough) problem.passes_ = problem.data_->rough.get();
    }
    ~Rough() { problem_.sharpen(); }

   private:
    const Problem& problem_;
  };
  bool is_rough() const { return passes_ != data_.get(); }
  void sharpen() const { passes_ = data_.get(); }

  // `beside` runs once during the pass over the data.
  double evaluate(MatrixView point, MatrixSlot gradient, IndexedJob beside) const;
  double evaluate(MatrixView point, MatrixSlot gradient) const;
  // Each task's weighted loss at the last point evaluated.
  const Vector& task_losses() const { return losses_; }

  // The size of the terms whose rounding blurs an objective that has come down from `start` to `value`.
  double rounding_scale(double start, double value) const;

  // See DataTerm.
  Vector curvature(MatrixView point, bool exact = false) const;
  void hessian_product(const Vector& curvature, MatrixView direction, MatrixSlot out) const;
  // The Hessian of one task's weighted loss in v, without ridges.
  void task_hessian(const Vector& curvature, Index task, MatrixSlot out) const;
  // Those Hessians as diag(spread) + lean lean', which is exact in the diagonal and in the direction of the
  // task's mean row. Both are (d + 1) x T.
  void task_moments(const Vector& curvature, Matrix& spread, Matrix& lean) const;

  // raw = the map of v + added from model space, and out = scale times the adjoint map of `raw`. All have d +
  // 1 entries, `added` may be null, and an output may be an input.
  void to_raw(const double* v, const double* added, double* raw) const;
  void from_raw(const double* raw, double scale, double* out) const;

  // Per task, the lower triangle of the inner products of its rows' model-space features. Needs rows.
  const std::vector<Matrix>& row_kernels() const;
  bool has_row_kernels() const { return !row_kernels_.empty(); }

  Family::Bend bend() const { return data_->family->bend; }
  const DataTerm& data() const { return *data_; }
  const Index n_features, n_tasks;
  const ModelSpace space;

 private:
  void expand(MatrixView point) const;
  // Maps `raw_out_` back, and adds the ridges' gradient at `point`. Returns the ridges' value.
  double contract(MatrixView point, MatrixSlot out) const;

  std::shared_ptr<const DataTerm> data_;
  mutable const DataTerm* passes_ = data_.get();
  bool is_centred_;
  mutable Matrix raw_, raw_out_;
  mutable Vector losses_;
  mutable std::vector<Matrix> row_kernels_;
};

// The deviations W within a point.
template <class Point>
auto deviations(Point&& point) {
  return point.topLeftCorner(point.rows() - 1, point.cols() - 1);
}

}  // namespace groupmtl
