// The per-task solves behind Preconditioner, in its notation.
#pragma once

#include "solvers/preconditioner.hpp"

namespace groupmtl {

class TaskBlocks {
 public:
  virtual ~TaskBlocks() = default;
  // out = B_t^-1 v. The two may be the same.
  virtual void solve(Index task, const double* v, double* out) const = 0;
  // v = S^-1 v, and zero where the column is not shared.
  virtual void solve_shared(VectorSlot v) const = 0;

  // With `offset_ridge`, the Omega_t that are in the blocks.
  Metric metric;
  Vector offset_ridge;
  // Flops of one solve for every task.
  double cost = 0;

 protected:
  TaskBlocks(const Problem& problem, Metric given)
      : metric(std::move(given)), offset_ridge(problem.space.offset_ridge) {}
};

std::unique_ptr<TaskBlocks> dense_blocks(const Problem& problem, const Vector& curvature, Metric metric);
std::unique_ptr<TaskBlocks> diagonal_blocks(const Problem& problem, const Vector& curvature,
                                            const Vector& ridge);
std::unique_ptr<TaskBlocks> row_space_blocks(const Problem& problem, const Vector& curvature,
                                             const Vector& ridge);

}  // namespace groupmtl
