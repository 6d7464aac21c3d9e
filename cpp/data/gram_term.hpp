// The squared loss from sufficient statistics alone.
//
// Task t keeps G = sum of w z z' over its rows, with z = (x, 1, y). For u = (coef, intercept, -1) the loss is
// u'Gu / 2, at a cost that does not depend on the number of rows.
#pragma once

#include "data/data_term.hpp"

namespace groupmtl {

class GramTerm final : public DataTerm {
 public:
  // Borrows `tasks` consecutive matrices of side features + 2.
  GramTerm(const double* grams, Index features, Index tasks)
      : DataTerm(features, tasks, gaussian()), grams_(grams) {}

  void evaluate(const Matrix& coef, Vector& losses, Matrix& gradient, IndexedJob beside) const override;
  Vector curvature(const Matrix&, bool) const override { return {}; }
  Vector weights() const override { return {}; }
  void hessian_product(const Vector&, const Matrix& direction, Matrix& out) const override;
  void hessian(const Vector&, Index task, MatrixSlot out) const override;
  void moments(const Vector&, Matrix& squares, Matrix& sums) const override;
  double pass_cost() const override { return 2 * stored_values() + 200.0 * n_tasks; }
  double hessian_cost() const override { return stored_values(); }
  double stored_values() const override { return (n_features + 2.0) * (n_features + 2.0) * n_tasks; }

 private:
  // The task's column of `out` gains its Hessian times its column of `in`.
  void add_product(Index task, const Matrix& in, Matrix& out) const;
  Eigen::Map<const Matrix> gram(Index task) const {
    const Index side = n_features + 2;
    return {grams_ + task * side * side, side, side};
  }

  const double* grams_;
};

}  // namespace groupmtl
