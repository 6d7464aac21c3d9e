// An approximate inverse of the Hessian of Problem + Penalty.
//
// With H_t a task's loss Hessian, Omega_t its metric and offset ridge, and B_t = H_t + Omega_t, the Hessian
// is an arrowhead: blocks B_t on the diagonal, bordered by the shared column. Eliminating the blocks leaves
//
//     S = R + sum_t (Omega_t - Omega_t B_t^-1 Omega_t)
//
// for the shared column, R being its ridge. So a solve costs two rounds of per-task solves and one with S.
#pragma once

#include <memory>

#include "data/problem.hpp"
#include "penalties/penalty.hpp"

namespace groupmtl {

enum class BlockForm {
  kDiagonal,  // H_t as a diagonal plus rank one. Costs one pass to build.
  kDense,     // Exact, by a Cholesky factor of side d + 1 per task.
  kRowSpace,  // Exact for a metric that is a ridge, by Woodbury's identity: a factor of side n_t per task.
};

// The exact form that is cheapest for a problem, or kDiagonal where both would outgrow the data.
struct BlockPlan {
  explicit BlockPlan(const Problem& problem);
  BlockForm form;
  // In flops.
  double build_cost, solve_cost;
};

class TaskBlocks;

class Preconditioner {
 public:
  // `metric` may have shapes only for kDense. Borrows `problem`.
  Preconditioner(const Problem& problem, MatrixView point, Metric metric, BlockForm form);
  ~Preconditioner();

  // Both are shaped like a point, and must not overlap.
  void solve(MatrixView gradient, MatrixSlot out) const;

 private:
  const Problem& problem_;
  std::unique_ptr<TaskBlocks> blocks_;
};

}  // namespace groupmtl
