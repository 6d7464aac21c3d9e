#include "solvers/preconditioner.hpp"

#include <algorithm>
#include <cmath>

#include "data/row_term.hpp"
#include "solvers/task_blocks.hpp"
#include "support/linalg.hpp"

namespace groupmtl {
namespace {

// The factors may take this many numbers (64 MB), or twice the data's.
constexpr double kAlwaysAffordable = 8e6;
// A factor larger than this takes too long to be worth it, or to leave Ctrl-C waiting.
constexpr Index kLargestSide = 1500;
// Dense factors that cost fewer flops than this count as free. The plan then ignores how the rows are held,
// so weighted and repeated rows, or sparse and dense ones, take the same steps and agree to rounding.
constexpr double kFree = 2e5;

// Small factorisations run far below the speed of a product, hence the quadratic term.
double factor_cost(double side) { return side * side * (side + 60); }

}  // namespace

BlockPlan::BlockPlan(const Problem& problem) : form(BlockForm::kDiagonal), build_cost(INFINITY) {
  const DataTerm& data = problem.data();
  const double p = problem.n_features + 1.0, tasks = problem.n_tasks;
  const double budget = std::max(kAlwaysAffordable, 2 * data.stored_values());
  double best = INFINITY;
  solve_cost = 8 * p * tasks;
  const auto consider = [&](BlockForm candidate, double build, double solve, double handicap) {
    // A factorisation serves about ten solves.
    const double total = handicap * (build + 10 * solve);
    if (total < best) best = total, form = candidate, build_cost = build, solve_cost = solve;
  };
  if (problem.n_features == 0 || data.hessian_cost() / 2 + tasks * factor_cost(p) < kFree) {
    consider(BlockForm::kDense, 0, 0, 1);
    return;
  }
  if (p <= kLargestSide && tasks * p * p <= budget) {
    consider(BlockForm::kDense, data.hessian_cost() / 2 + tasks * factor_cost(p), 4 * tasks * p * p, 1);
  }
  if (const RowTerm* rows = data.rows()) {
    double squares = 0, factors = 0;
    Index longest = 0;
    for (Index t = 0; t < problem.n_tasks; ++t) {
      const double n = static_cast<double>(rows->count(t));
      squares += n * n, factors += factor_cost(n), longest = std::max(longest, rows->count(t));
    }
    const double kernels = problem.has_row_kernels() ? 0 : squares * rows->layout().row_cost() / 2;
    // The row space ignores the metric's shape, so it needs more iterations and must win clearly.
    if (longest <= kLargestSide && squares <= budget) {
      consider(BlockForm::kRowSpace, kernels + factors + 2 * data.pass_cost(), data.pass_cost() + 4 * squares,
               3);
    }
  }
  if (form == BlockForm::kDiagonal) build_cost = 3 * data.pass_cost();
}

Preconditioner::Preconditioner(const Problem& problem, MatrixView point, Metric metric, BlockForm form)
    : problem_(problem) {
  const Vector curvature = problem.curvature(point);
  blocks_ = form == BlockForm::kDense      ? dense_blocks(problem, curvature, std::move(metric))
            : form == BlockForm::kRowSpace ? row_space_blocks(problem, curvature, metric.ridge)
                                           : diagonal_blocks(problem, curvature, metric.ridge);
}

Preconditioner::~Preconditioner() = default;

void Preconditioner::solve(MatrixView gradient, MatrixSlot out) const {
  const Index tasks = problem_.n_tasks, d = problem_.n_features;
  parallel_for(tasks, blocks_->cost, [&](Index t) { blocks_->solve(t, gradient.col(t).data(), &out(0, t)); });
  auto common = out.col(tasks);
  common.setZero();
  if (problem_.space.shared.isZero(0)) return;

  // H_t B_t^-1 = I - Omega_t B_t^-1, so the border needs no product with H_t. The tasks share their shapes,
  // so each of those is applied once.
  const Metric& metric = blocks_->metric;
  const Index n_shapes = metric.mix.rows();
  common = gradient.col(tasks);
  add_product(common, gradient.leftCols(tasks), Vector::Ones(tasks).eval(), -1);
  add_product(common.head(d), deviations(out), metric.ridge);
  common[d] += out.row(d).head(tasks).dot(blocks_->offset_ridge);
  Matrix by_shape(d, n_shapes);
  if (n_shapes) multiply(by_shape, deviations(out), transposed(metric.mix));
  for (Index l = 0; l < n_shapes; ++l)
    add_product(common.head(d), transposed(metric.shapes[l]), by_shape.col(l));
  blocks_->solve_shared(common);

  for (Index l = 0; l < n_shapes; ++l)
    multiply(by_shape.col(l), transposed(metric.shapes[l]), common.head(d));
  const double* shared = common.data();
  constexpr Index kRun = 8;  // tasks that share an allocation
  parallel_for((tasks + kRun - 1) / kRun, blocks_->cost, [&](Index run) {
    Vector storage(d + 1);
    double* pulled = storage.data();
    for (Index t = run * kRun; t < std::min((run + 1) * kRun, tasks); ++t) {
      loops->combine(d, metric.ridge[t], shared, 0, shared, pulled);
      for (Index l = 0; l < n_shapes; ++l) {
        if (metric.mix(l, t) != 0)
          loops->combine(d, 1, pulled, metric.mix(l, t), by_shape.col(l).data(), pulled);
      }
      pulled[d] = blocks_->offset_ridge[t] * shared[d];
      blocks_->solve(t, pulled, pulled);
      double* column = &out(0, t);
      for (Index j = 0; j <= d; ++j) column[j] += pulled[j] - shared[j];
    }
  });
}

}  // namespace groupmtl
