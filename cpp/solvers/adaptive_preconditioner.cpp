#include "solvers/adaptive_preconditioner.hpp"

#include <algorithm>
#include <cmath>
#include <random>

namespace groupmtl {
namespace {

// An exact form that costs fewer diagonal steps than this, its first solves included, is built at once.
constexpr double kCheap = 5, kFirstSolves = 8;
constexpr double kFewestDiagonalSteps = 10;
// Tables with few features tend to have mixed units and collinear columns, and their blocks are cheap anyway.
constexpr Index kFewFeatures = 60;
// The two-loop recursion's flops per unknown.
constexpr double kRecursionCost = 80;
// Iterations grow as the root of the condition number, and an exact step costs about two diagonal ones.
constexpr double kIllConditioned = 60;

}  // namespace

bool AdaptivePreconditioner::advance(MatrixView point, double steps_left,
                                     const std::function<Metric(bool)>& metric) {
  // A renewal costs about `interval_` steps, and at best saves most of those that are left.
  const bool is_due = steps_++ >= due_ && (!current_ || steps_left > 1.5 * interval_);
  if (!is_due && !is_outgrown()) return false;
  losses_at_renewal_ = problem_.task_losses();
  const BlockPlan plan(problem_);
  const double step_cost = problem_.data().pass_cost() + penalty_cost_ + kRecursionCost * point.size();
  const double price = (plan.build_cost + kFirstSolves * plan.solve_cost) / step_cost;
  const bool has_exact = plan.form != BlockForm::kDiagonal;
  exact_ = exact_ || (has_exact && (price <= kCheap || problem_.n_features <= kFewFeatures));
  if (!exact_) {
    const Metric ridge = metric(false);
    current_.emplace(problem_, point, ridge, BlockForm::kDiagonal);
    exact_ = has_exact && steps_ > 1 && diagonal_condition(point, ridge.ridge) > kIllConditioned;
  }
  if (exact_) current_.emplace(problem_, point, metric(plan.form == BlockForm::kDense), plan.form);
  interval_ = exact_ ? std::max(plan.build_cost / (step_cost + plan.solve_cost), 2.0)
                     : std::max(price, kFewestDiagonalSteps);
  due_ = steps_ + static_cast<Index>(interval_ * std::pow(1.4, std::min<Index>(renewals_, 6)));
  renewals_ += is_due;
  return true;
}

void AdaptivePreconditioner::solve(MatrixView gradient, double gain, MatrixSlot out) const {
  const Index d = problem_.n_features, tasks = problem_.n_tasks;
  const auto divide = [&](const double* from, double* to) { loops->combine(d, 1 / gain, from, 0, from, to); };
  scaled_.resizeLike(gradient);
  for (Index t = 0; t < tasks; ++t)
    divide(gradient.col(t).data(), &scaled_(0, t)), scaled_(d, t) = gradient(d, t);
  scaled_.col(tasks) = gradient.col(tasks);
  solve(scaled_, out);
  for (Index t = 0; t < tasks; ++t) divide(&out(0, t), &out(0, t));
}

// Where the means are far too high, a task's loss and its curvature are both their sum.
bool AdaptivePreconditioner::is_outgrown() const {
  // A Newton step from there divides the loss by e, so this renews at about every other one.
  constexpr double kFall = 4;
  const Vector& losses = problem_.task_losses();
  return problem_.bend() == Family::Bend::kSteep && losses.size() == losses_at_renewal_.size() &&
         (kFall * losses.array() < losses_at_renewal_.array()).any();
}

// Of loss plus ridge, under the current diagonal form. The largest eigenvalue comes from a few power steps.
// The smallest is about that of a direction which the rows miss: the ridge over the largest diagonal.
double AdaptivePreconditioner::diagonal_condition(MatrixView point, const Vector& ridge) const {
  constexpr int kPowerSteps = 3;
  const Vector curvature = problem_.curvature(point);
  Matrix pulled = Matrix::Zero(point.rows(), point.cols()), direction = pulled;
  std::minstd_rand random(1);
  for (double& entry : deviations(pulled).reshaped()) entry = random() % 2 ? 1 : -1;
  double smallest = 1, largest = 1;
  for (int i = 0; i < kPowerSteps; ++i) {
    current_->solve(pulled, direction);
    const double size = pulled.cwiseProduct(direction).sum();
    if (i == 0)
      smallest = (deviations(pulled).cwiseProduct(deviations(direction)) * ridge).minCoeff() / ridge.size();
    problem_.hessian_product(curvature, direction, pulled);
    deviations(pulled) += deviations(direction) * ridge.asDiagonal();
    largest = pulled.cwiseProduct(direction).sum() / size;
  }
  return smallest > 0 ? largest / smallest : INFINITY;
}

}  // namespace groupmtl
