// A problem's weighted losses, seen one feature at a time across all tasks.
//
// Everything here is in the data's raw units, and a matrix has a row for each task, padded with zeros to
// whole lanes, and a column for each feature.
#pragma once

#include <memory>
#include <vector>

#include "data/problem.hpp"
#include "lasso/lanes.hpp"

namespace groupmtl {

using FeatureSet = std::vector<Index>;

// Every task's Hessian in the slopes of a working set, times a change of those slopes that starts at zero.
class WorkingHessian {
 public:
  virtual ~WorkingHessian() = default;
  // The product's column j. A sweep asks for every j in order, and may move each before it asks for the next.
  virtual void product(Index j, VectorSlot out) = 0;
  // Adds to the change's column j.
  virtual void move(Index j, const Vector& step) = 0;
  // Replaces the change, between sweeps.
  virtual void set(const Matrix& change) = 0;

  // The sums over each task's rows of curvature times x^2, x and 1.
  Matrix squares, sums;
  Vector totals;
};

class FeatureLoss {
 public:
  virtual ~FeatureLoss() = default;
  virtual std::unique_ptr<FeatureLoss> copy() const = 0;
  // The loss where only `features` have slopes. The other two functions are at the point last evaluated.
  virtual double evaluate(const FeatureSet& features, const Matrix& slopes, const Vector& intercepts) = 0;
  // Of all the features, and then of the intercept.
  virtual void gradient(Matrix& out) = 0;
  // It borrows from this object.
  virtual std::unique_ptr<WorkingHessian> hessian(const FeatureSet& features) = 0;
};

// Both borrow the problem. The first is null unless the rows are dense, and each serves many of the tasks.
std::unique_ptr<FeatureLoss> loss_on_shared_rows(const Problem& problem);
std::unique_ptr<FeatureLoss> loss_by_task(const Problem& problem);

// Every task has the Hessian `gram`, whose last row and column are the intercept's.
std::unique_ptr<WorkingHessian> shared_gram(Matrix gram, Index tasks);

// On the wrong side of a saturated link a row's curvature vanishes and its slope does not. This share of the
// slope is a floor on the curvature, which keeps a Newton step within ten halvings of a useful length.
constexpr double kLeastBend = 1e-3;

}  // namespace groupmtl
