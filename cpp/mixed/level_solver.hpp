// The posterior precision of all deviations given the shared coefficients,
//
//     M = gain * (cross products of the level features) + the levels' prior precisions.
#pragma once

#include "mixed/design.hpp"
#include "mixed/level_prior.hpp"

namespace groupmtl {

class LevelSolver {
 public:
  virtual ~LevelSolver() = default;
  // Returns log det M.
  virtual double factorize(double gain, const std::vector<LevelPrior>& priors) = 0;
  // Multiplies `rows`, which has a column per deviation, by the inverse of M.
  virtual void solve(Matrix& rows) const = 0;
  // The inverse of M, on M's own pattern.
  virtual void invert(LevelMatrix& out) = 0;
  // The variance of each row's sum of deviations, under the inverse just taken.
  virtual Vector row_variances(const LevelMatrix& inverse) const = 0;
};

// Both borrow their arguments. The first is exact, and needs the levels' plan.
std::unique_ptr<LevelSolver> sparse_cholesky(const Design& design, const CrossProducts& products);
std::unique_ptr<LevelSolver> iterative_solver(const Design& design, const CrossProducts& products);

}  // namespace groupmtl
