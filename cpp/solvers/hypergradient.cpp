#include "solvers/hypergradient.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "solvers/penalized.hpp"

namespace groupmtl {
namespace {

// Of the dual step's bound eps / (lam max_t sum_l theta_tl^2), taken over the whole simplex so that the step
// does not depend on theta.
constexpr double kStepShare = 0.99;

void check_shapes(const Problem& train, const Problem& validation, const Matrix& theta) {
  require(train.n_features == validation.n_features && train.n_tasks == validation.n_tasks,
          "The training and validation problems differ in shape.");
  require(theta.rows() == train.n_tasks, "theta needs one row per task.");
}

// Returns the validation loss, and leaves its gradient in `gradient`.
double upper_objective(const Problem& validation, MatrixView point, Matrix& gradient) {
  ModelSpace space = validation.space;
  space.shared_ridge.setZero();
  space.offset_ridge.setZero();
  const std::shared_ptr<const DataTerm> borrowed(std::shared_ptr<void>(), &validation.data());
  gradient.resize(point.rows(), point.cols());
  return Problem(borrowed, std::move(space)).evaluate(point, gradient);
}

// The smoothed lower problem.
class LowerProblem final : public ProblemObjective {
 public:
  LowerProblem(const Problem& train, SmoothedGroupPenalty& penalty)
      : ProblemObjective(train), penalty_(penalty), form_(BlockPlan(train).form) {}

  double evaluate(const Vector& x, Vector& gradient) override {
    return evaluate_penalized(problem_, penalty_, as_point(problem_, x), as_point(problem_, gradient),
                              scratch_);
  }
  void prepare_step(const Vector& x) override {
    if (steps_++ % kStepsOfBlocks) return;
    const auto point = as_point(problem_, x);
    blocks_.emplace(problem_, point, penalty_.metric(deviations(point), form_ == BlockForm::kDense), form_);
  }
  void precondition(const Vector& gradient, Vector& out) override {
    blocks_->solve(as_point(problem_, gradient), as_point(problem_, out));
  }
  bool preconditioner_has_scale() const override { return form_ != BlockForm::kDiagonal; }

 private:
  SmoothedGroupPenalty& penalty_;
  const BlockForm form_;
  std::optional<Preconditioner> blocks_;
  Matrix scratch_;
  Index steps_ = 0;
};

}  // namespace

Vector solve_adjoint(Objective& lower, const HessianProduct& hessian_product, Vector residual, double tol) {
  const Index size = residual.size();
  const auto dot = [=](const Vector& a, const Vector& b) { return loops->dot(size, a.data(), b.data()); };
  // out = kept * out + scale * in
  const auto update = [=](Vector& out, double kept, double scale, const Vector& in) {
    loops->combine(size, kept, out.data(), scale, in.data(), out.data());
  };
  Vector solution = Vector::Zero(size), scaled(size), product(size);
  lower.precondition(residual, scaled);
  Vector direction = scaled;
  double left = dot(residual, scaled);
  // The adjoint's error enters the result directly, so a loose solve is as good as the loose point.
  // Past the lower bound the recursion would follow rounding alone, until it underflows.
  const double enough = std::clamp(100 * tol, 1e-30, 1e-2) * left;
  for (Index step = 0; step < kMostLowerSteps && left > enough; ++step) {
    check_interrupt();
    hessian_product(direction, product);
    const double bend = dot(direction, product);
    if (!(bend > 0)) break;
    update(solution, 1, left / bend, direction);
    update(residual, 1, -left / bend, product);
    lower.precondition(residual, scaled);
    const double next = dot(residual, scaled);
    update(direction, next / left, 1, scaled);
    left = next;
  }
  return solution;
}

Hypergradient implicit_hypergradient(const Problem& train, const Problem& validation,
                                     const GroupPenaltySettings& settings, MatrixView start, double tol) {
  check_shapes(train, validation, settings.theta);
  require(start.rows() == train.n_features + 1 && start.cols() == train.n_tasks + 1,
          "The start is not a point of this problem.");
  SmoothedGroupPenalty penalty(train.n_features, settings);
  LowerProblem objective(train, penalty);
  Vector x = start.reshaped();
  minimize(objective, x, {tol, kMostLowerSteps});

  Hypergradient result{0, Matrix::Zero(train.n_tasks, settings.theta.cols()), as_point(train, x), {}};
  Matrix slope;
  result.value = upper_objective(validation, result.point, slope);
  const Vector curvature = train.curvature(result.point, true);
  const auto hessian_product = [&](const Vector& direction, Vector& out) {
    train.hessian_product(curvature, as_point(train, direction), as_point(train, out));
    penalty.add_hessian_product(deviations(as_point(train, direction)), deviations(as_point(train, out)));
  };
  const Vector adjoint = solve_adjoint(objective, hessian_product, -slope.reshaped(), tol);
  penalty.pull_back(deviations(as_point(train, adjoint)), result.gradient);
  return result;
}

// In the mirror space each dual step adds tau W diag(theta_l), so with S the sum of the earlier primal
// iterates
//
//     U_l = lam G(S diag(theta_l) + dual_l)  at smoothing 1 / tau,     point = H^-1 (b - sum_l U_l
//     diag(theta_l)),
//
// where H and b are the quadratic's own. The sum over l is the smoothed penalty's gradient at S. Minimising
// out the offsets and the mean leaves a function that is still eps-strongly convex in W, so the step holds
// with them too.
Hypergradient unrolled_hypergradient(const Problem& train, const Problem& validation, const Matrix& theta,
                                     double lam, double eps, Index steps, std::vector<Matrix> dual) {
  check_shapes(train, validation, theta);
  require(train.bend() == Family::Bend::kConstant, "The dual iteration needs the squared loss.");
  require(lam > 0 && eps > 0 && steps >= 0, "The dual iteration needs lam > 0, eps > 0 and steps >= 0.");
  const Index d = train.n_features, tasks = train.n_tasks;
  SmoothedGroupPenalty prox(d, {theta, lam, 0, lam / (kStepShare * eps)}, std::move(dual));
  Matrix point = Matrix::Zero(d + 1, tasks + 1), target = point;
  train.evaluate(point, target);
  target = -target;
  Matrix right = target;
  const Preconditioner inverse(train, point, {Vector::Constant(tasks, eps), {}, {}}, BlockForm::kDense);

  // One block, which the allocator can hand to the next call without fresh pages.
  const Index side = prox.spectra().rows(), width = prox.spectra().cols();
  Matrix tape(d * tasks + side * width, steps + 1);
  const auto sum_at = [&](Index k) { return Matrix::Map(tape.col(k).data(), d, tasks); };
  const auto spectra_at = [&](Index k) { return Matrix::Map(tape.col(k).data() + d * tasks, side, width); };
  Matrix sum = Matrix::Zero(d, tasks), pull(d, tasks);
  for (Index k = 0; k <= steps; ++k) {
    check_interrupt();
    prox.evaluate(sum, pull);
    std::copy_n(sum.data(), sum.size(), sum_at(k).data());
    std::copy_n(prox.spectra().data(), side * width, spectra_at(k).data());
    deviations(right) = deviations(target) - pull;
    inverse.solve(right, point);
    sum += deviations(point);
  }

  Hypergradient result{0, Matrix::Zero(tasks, theta.cols()), point, prox.arguments()};
  Matrix point_adjoint, sum_adjoint = Matrix::Zero(d, tasks);
  result.value = upper_objective(validation, point, point_adjoint);
  for (Index k = steps; k >= 0; --k) {
    check_interrupt();
    inverse.solve(point_adjoint, right);
    pull = -deviations(right);
    prox.restore(sum_at(k), spectra_at(k));
    prox.pull_back(pull, result.gradient, &sum_adjoint);
    if (k == steps) point_adjoint.setZero();
    deviations(point_adjoint) = sum_adjoint;
  }
  return result;
}

}  // namespace groupmtl
