#include "solvers/penalized.hpp"

namespace groupmtl {
namespace {

// In flops: about a millisecond, or a decomposition of side 100. From about there a penalty's products are
// long enough to be cut into pieces for several threads (see products.cpp).
constexpr double kLargestHiddenCost = 3e7;
// Entries of W. Beyond 1.6 MB it outgrows one core's cache, and even a ridge gains from several cores.
constexpr Index kLargestHiddenSize = 200000;
// Adding one entry is bound by two loads and a store, which take as long as this many flops of a product.
constexpr double kSumCost = 8;

}  // namespace

double evaluate_penalized(const Problem& problem, Penalty& penalty, MatrixView point, MatrixSlot gradient,
                          Matrix& penalty_gradient) {
  penalty_gradient.resize(problem.n_features, problem.n_tasks);
  double value = 0;
  const auto penalize = [&](Index) { value = penalty.evaluate(deviations(point), penalty_gradient); };
  // A small penalty is mostly a serial eigendecomposition, and hides behind the pass. A large one is mostly
  // products, which need the threads themselves.
  const bool hide = penalty.cost(problem.n_features, problem.n_tasks) < kLargestHiddenCost &&
                    penalty_gradient.size() < kLargestHiddenSize;
  if (!hide) penalize(0);
  const double loss = hide ? problem.evaluate(point, gradient, penalize) : problem.evaluate(point, gradient);
  parallel_for(problem.n_tasks, kSumCost * penalty_gradient.size(), [&](Index t) {
    loops->combine(problem.n_features, 1, gradient.col(t).data(), 1, penalty_gradient.col(t).data(),
                   gradient.col(t).data());
  });
  return loss + value;
}

PenalizedObjective::PenalizedObjective(const Problem& problem, Penalty& penalty)
    : ProblemObjective(problem),
      penalty_(penalty),
      preconditioner_(problem, penalty.cost(problem.n_features, problem.n_tasks)) {}

double PenalizedObjective::evaluate(const Vector& x, Vector& gradient) {
  return evaluate_penalized(problem_, penalty_, as_point(problem_, x), as_point(problem_, gradient),
                            penalty_gradient_);
}

void PenalizedObjective::prepare_step(const Vector& x) {
  const auto point = as_point(problem_, x);
  preconditioner_.advance(point, steps_left,
                          [&](bool shaped) { return penalty_.metric(deviations(point), shaped); });
}

void PenalizedObjective::precondition(const Vector& gradient, Vector& out) {
  preconditioner_.solve(as_point(problem_, gradient), as_point(problem_, out));
}

}  // namespace groupmtl
