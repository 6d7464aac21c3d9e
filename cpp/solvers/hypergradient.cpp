#include "solvers/hypergradient.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "solvers/penalized.hpp"

namespace groupmtl {
namespace {

constexpr Index kMostSteps = 1000;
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

double dot(const Matrix& a, const Matrix& b) { return a.reshaped().dot(b.reshaped()); }

// The smoothed lower problem. Its solves start near the solution and are short, so the blocks from the start
// mostly serve to the end, and then the adjoint's solve too.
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

  // After a minimisation.
  const Preconditioner& blocks() const { return *blocks_; }

 private:
  static constexpr Index kStepsOfBlocks = 12;

  SmoothedGroupPenalty& penalty_;
  const BlockForm form_;
  std::optional<Preconditioner> blocks_;
  Matrix scratch_;
  Index steps_ = 0;
};

// Preconditioned conjugate gradient on the Hessian of train + penalty.
Matrix solve_adjoint(const Problem& train, SmoothedGroupPenalty& penalty, const Preconditioner& blocks,
                     const Matrix& point, Matrix residual, double tol) {
  const Vector curvature = train.curvature(point, true);
  Matrix solution = Matrix::Zero(point.rows(), point.cols());
  Matrix scaled = solution, product = solution;
  blocks.solve(residual, scaled);
  Matrix direction = scaled;
  double size = dot(residual, scaled);
  const double enough = tol * size;
  for (Index step = 0; step < kMostSteps && size > enough; ++step) {
    check_interrupt();
    train.hessian_product(curvature, direction, product);
    penalty.add_hessian_product(deviations(direction), deviations(product));
    const double bend = dot(direction, product);
    if (!(bend > 0)) break;
    solution += size / bend * direction;
    residual -= size / bend * product;
    blocks.solve(residual, scaled);
    const double next = dot(residual, scaled);
    direction = scaled + next / size * direction;
    size = next;
  }
  return solution;
}

}  // namespace

Hypergradient implicit_hypergradient(const Problem& train, const Problem& validation,
                                     const GroupPenaltySettings& settings, MatrixView start, double tol) {
  check_shapes(train, validation, settings.theta);
  require(start.rows() == train.n_features + 1 && start.cols() == train.n_tasks + 1,
          "The start is not a point of this problem.");
  SmoothedGroupPenalty penalty(train.n_features, settings);
  LowerProblem objective(train, penalty);
  Vector x = start.reshaped();
  minimize(objective, x, {tol, kMostSteps});

  Hypergradient result{0, Matrix::Zero(train.n_tasks, settings.theta.cols()), as_point(train, x), {}};
  Matrix slope;
  result.value = upper_objective(validation, result.point, slope);
  // The adjoint's error enters the result directly, so a loose solve is as good as the loose point.
  const Matrix adjoint =
      solve_adjoint(train, penalty, objective.blocks(), result.point, -slope, std::min(100 * tol, 1e-2));
  penalty.pull_back(deviations(adjoint), result.gradient);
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
    sum_at(k) = sum, spectra_at(k) = prox.spectra();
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
