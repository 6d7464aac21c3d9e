// The Gaussian posterior of a mixed model whose rows are Gaussian observations of their margins.
//
// The deviations are eliminated first. What is left for the shared coefficients is small and dense, and with
// xi ~ N(0, I) the posterior reads
//
//     beta = shared + shared_root' xi,     u = deviations - loadings' xi + N(0, conditional).
#pragma once

#include "mixed/level_solver.hpp"

namespace groupmtl {

enum class Shared {
  kIntegrated,  // the restricted likelihood
  kMaximised,   // the ordinary likelihood, in which their doubt does not count
  kHeld,        // they stay at their prior, which was settled by other rows
};

class Posterior {
 public:
  explicit Posterior(const Design& design);
  Posterior(const Posterior&) = delete;

  // After a change of the design's target or of the rows' precisions.
  void assemble(const Vector& precisions) { products.assemble(design_, precisions); }
  // The rows' precisions count `gain` times. A shared precision of zero is a flat prior.
  void infer(double gain, const std::vector<LevelPrior>& priors, const Vector& shared_precisions,
             Shared treatment);

  // These three count the doubt about the shared coefficients unless they are maximised.
  Vector row_variances() const;
  void level_covariance(Index factor, Index level, MatrixSlot out) const;
  Vector shared_variances() const;

  // B M^-1 B' for the posterior precision M of all coefficients, and B with a column for each.
  Matrix inverse_form(const Matrix& on_shared, const Matrix& on_deviations) const;
  // Multiplies `rows`, which has a column per deviation, by their covariance given the shared coefficients.
  void solve(Matrix& rows) const { solver_->solve(rows); }

  CrossProducts products;
  Vector shared, deviations, margins;
  Matrix shared_root, loadings;
  LevelMatrix conditional;
  double squared_error = 0;  // weighted by the precisions
  // The log of the integral of the prior times exp(-squared error / 2).
  double log_integral = 0;

 private:
  Matrix reduce(double gain, const std::vector<LevelPrior>& priors, const Matrix& regression) const;

  const Design& design_;
  std::unique_ptr<LevelSolver> solver_;
  bool doubts_shared_ = true;
};

}  // namespace groupmtl
