// The sum of each task's losses, as a function of its raw coefficients, whatever the layout of the data.
//
// Coefficient matrices are (d + 1) x T: column t holds task t's d slopes and then its intercept.
#pragma once

#include "families/family.hpp"
#include "support/parallel.hpp"
#include "support/types.hpp"

namespace groupmtl {

class RowTerm;

class DataTerm {
 public:
  DataTerm(Index features, Index tasks, std::shared_ptr<const Family> likelihood)
      : n_features(features), n_tasks(tasks), family(std::move(likelihood)) {}
  virtual ~DataTerm() = default;

  // One pass over the data. `beside` runs once, as the first item of the same parallel loop, so that a serial
  // eigendecomposition can hide behind the pass.
  virtual void evaluate(const Matrix& coef, Vector& losses, Matrix& gradient, IndexedJob beside) const = 0;

  // What the functions below need to know of the point: each observation's curvature, or nothing where the
  // Hessian is stored. If `exact`, it is the true second derivative, which suits `hessian_product` alone: a
  // loss that is not convex can make it negative.
  virtual Vector curvature(const Matrix& coef, bool exact) const = 0;
  // The observations' weights in place of their curvatures, which makes `moments` those of the features.
  virtual Vector weights() const = 0;
  virtual void hessian_product(const Vector& curvature, const Matrix& direction, Matrix& out) const = 0;
  // One task's Hessian, (d + 1) x (d + 1): its Gram matrix under the squared loss.
  virtual void hessian(const Vector& curvature, Index task, MatrixSlot out) const = 0;
  // The diagonal and the last column of every task's Hessian.
  virtual void moments(const Vector& curvature, Matrix& squares, Matrix& sums) const = 0;

  // Flops of one `evaluate`, and of all the tasks' Hessians.
  virtual double pass_cost() const = 0;
  virtual double hessian_cost() const = 0;
  // How many numbers the data occupy.
  virtual double stored_values() const = 0;

  // Null where only Gram matrices are kept.
  virtual const RowTerm* rows() const { return nullptr; }

  const Index n_features, n_tasks;
  const std::shared_ptr<const Family> family;
  // The same term with passes in single precision, or null.
  std::shared_ptr<const DataTerm> rough;
};

}  // namespace groupmtl
