// SmoothedGroupPenalty for few features, in single precision, at lam = mu = 1 and with no ridge or shift.
//
// W has the tasks as padded columns, whose entries past the features are ignored and get no gradient. Without
// a shift theta enters only as its square. In the terms of smoothed_norm.hpp, with D = diag(theta_l^2),
// B = Q'W and E = Q'dW, the gradient changes by  Q (diag(1 / s) E + N B) D,  where  N = K o (EDB' + BDE').
#pragma once

#include "support/singles.hpp"

namespace groupmtl {

class RoughGroups {
 public:
  RoughGroups(Index height, Index features, Index tasks, Index groups);

  Index size() const { return squares_.cols(); }
  void set_theta(const Matrix& theta);
  // Adds to `gradient`, and returns the value.
  double evaluate(SingleMatrix& W, SingleMatrix& gradient);

  // The rest is at the W last evaluated, which is passed again.
  // Writes the first `features` columns of a task's block of the majorising quadratic.
  void task_metric(Index task, float* out);
  // Call once before the two below.
  void prepare_products(SingleMatrix& W);
  void add_hessian_product(SingleMatrix& direction, SingleMatrix& out);
  // The derivative in theta of <direction, gradient>.
  Matrix theta_gradient(SingleMatrix& W, SingleMatrix& direction);

 private:
  void weigh_tasks(Index group, const float* in, float* out) const;
  // Leaves diag(1 / s) E in `change_`, and N in `square_`.
  void differentiate(Index group, SingleMatrix& direction);

  const Index height_, d_, tasks_;
  const SingleProducts multiply_;
  Matrix theta_;
  Eigen::MatrixXf squares_;  // of theta
  // With the groups side by side: Q, Q', Q diag(1 / s) Q', K, 1 / s, and W D, which later becomes B D.
  SingleMatrix bases_, across_, shapes_, divided_, weights_, weighted_;
  SingleMatrix square_, cross_, change_, rotated_, values_, room_;
};

}  // namespace groupmtl
