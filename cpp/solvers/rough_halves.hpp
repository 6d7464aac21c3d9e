// Implicit hypergradients on random halves of a regression with few features, in single precision.
//
// Such a problem is so small that building two Problems for each split, and passing over their rows task by
// task, would cost more than the arithmetic. And a split's noise is far above single precision. So the rows
// are kept here, each half is reduced to Gram matrices, and every step is a product of small padded matrices.
// The solvers and the preconditioner are those of `implicit_hypergradient`.
//
// Coefficients are measured in units of mu, and the objective in units of lam mu. The loss sees their change
// from the start, and the residuals there, so that no large target or intercept takes up the digits.
#pragma once

#include <optional>

#include "data/problem.hpp"
#include "penalties/rough_groups.hpp"
#include "solvers/lbfgs.hpp"

namespace groupmtl {

class RoughHalves final : private Objective {
 public:
  // Each column of `rows` is an observation's model-space features, with the intercept's, and then its
  // residual at `start`, all times the root of its weight. Of `whole` only the shape and the ridges are read.
  RoughHalves(const Problem& whole, MatrixView rows, std::vector<Index> starts, MatrixView start, double lam,
              double eps, double mu);

  // Whether single precision resolves the penalty of so many groups beside the loss.
  bool resolves(Index groups);
  // Trains on the observations that are not `held`, from the last solution, and validates on the others.
  Matrix hypergradient(const Matrix& theta, const std::vector<bool>& held, double tol);

 private:
  double evaluate(const Vector& x, Vector& gradient) override;
  void prepare_step(const Vector& x) override;
  void precondition(const Vector& gradient, Vector& out) override;
  bool preconditioner_has_scale() const override { return true; }

  void reduce(const std::vector<bool>& held, SingleMatrix& grams);
  // out = each task's block times its column
  void multiply_blocks(SingleMatrix& blocks, SingleMatrix& in, SingleMatrix& out);
  // Leaves each task's coefficients in `in_`, followed by `last` for the residual.
  void expand(const Vector& x, float last);
  // Adds the adjoint of that, from `out_`, to which the penalty adds once the shared column has its sum.
  template <class AddPenalty>
  void contract(Vector& out, const AddPenalty& add_penalty);
  // Leaves the gradient in `out_`.
  double loss(SingleMatrix& grams, const Vector& x);
  Eigen::Map<Matrix> shaped(Vector& x) const { return {x.data(), height_, tasks_ + 1}; }
  Eigen::Map<const Matrix> shaped(const Vector& x) const { return {x.data(), height_, tasks_ + 1}; }

  // A block has the features, the intercept and the residual: `side_` columns of `height_`.
  const Index d_, side_, height_, tasks_;
  const double unit_;
  const std::vector<Index> starts_;
  const SingleProducts multiply_;
  // Padded points.
  Vector start_, x_, ridge_, change_;
  Eigen::VectorXf shared_;
  SingleMatrix rows_, whole_, train_, inverses_, shared_inverse_, W_, in_, out_, extra_;
  std::optional<RoughGroups> penalty_;
  Index steps_ = 0;
};

}  // namespace groupmtl
