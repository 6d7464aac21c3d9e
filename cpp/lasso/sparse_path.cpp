#include "lasso/sparse_path.hpp"

#include <cmath>

#include "lasso/block_descent.hpp"
#include "support/linalg.hpp"

namespace groupmtl {
namespace {

// A working set takes in this many features, or as many as are selected if that is more.
constexpr std::size_t kFewestEntrants = 32;
// A feature this near to leaving zero often does so once the others have moved.
constexpr double kNearlyActive = 0.99;
// A model is solved to the second share of the gap, but no further than the first of the tolerance. One that
// is exact and has every offender gets the third: more digits are wasted if another feature enters meanwhile.
constexpr double kLastShare = 0.8, kEarlyShare = 0.1, kLateShare = 1e-3;
constexpr int kMostBacktracks = 60;
// The joint norm holds no single slope at zero, so a task with nothing to fit gets rounding errors: slopes
// under this share of the feature's largest.
constexpr double kRoundingShare = 1e-13;

}  // namespace

SparsePath::SparsePath(const Problem& given, MatrixView start)
    : problem(given), loss_(loss_on_shared_rows(given)) {
  const Index d = problem.n_features, tasks = problem.n_tasks;
  const auto shared = problem.space.shared.head(d).array();
  require(problem.space.shared[d] == 0 &&
              (shared == 0 || (shared == 1 && problem.space.shared_ridge.head(d).array() > 0)).all(),
          "A sparse path takes no global intercept, and a shared mean only whole and with a ridge.");
  if (!loss_) loss_ = loss_by_task(problem);
  const Vector means = start.col(tasks).head(d).array() * shared;
  Vector sizes = means.cwiseAbs();
  for (Index t = 0; t < tasks; ++t) sizes += start.col(t).head(d).cwiseAbs();
  for (Index j = 0; j < d; ++j)
    if (sizes[j] != 0) features_.push_back(j);
  slopes_.setZero(padded(tasks), features_.size());
  for (Index j = 0; j < slopes_.cols(); ++j)
    slopes_.col(j).head(tasks) =
        start.row(features_[j]).head(tasks).transpose().array() + means[features_[j]];
  intercepts_.setZero(slopes_.rows());
  intercepts_.head(tasks) = start.row(d).head(tasks).transpose();
  evaluate();
  differentiate();
  first_loss_ = smooth_;
}

SparsePath::SparsePath(const SparsePath& other)
    : problem(other.problem),
      loss_(other.loss_->copy()),
      features_(other.features_),
      slopes_(other.slopes_),
      gradient_(other.gradient_),
      intercepts_(other.intercepts_),
      smooth_(other.smooth_),
      first_loss_(other.first_loss_) {}

void SparsePath::write_curvatures(MatrixSlot out) const {
  const FeaturePenalty none(problem.space, {std::vector<Index>(problem.n_tasks), {}, {}});
  const auto hessian = loss_->hessian(features_);
  const BlockDescent model(problem, none, features_, *hessian, slopes_, gradient_);
  for (Index j = 0; j < slopes_.cols(); ++j)
    if (!slopes_.col(j).isZero(0))
      out.row(features_[j]) = model.bends().col(j).head(problem.n_tasks).transpose();
}

void SparsePath::write(const FeaturePenalty& penalty, MatrixSlot point) const {
  const Index tasks = problem.n_tasks;
  for (Index j = 0; j < slopes_.cols(); ++j) {
    const double mean = point(features_[j], tasks) = penalty.mean(features_[j], slopes_.col(j));
    const double rounding = kRoundingShare * slopes_.col(j).lpNorm<Eigen::Infinity>();
    for (Index t = 0; t < tasks; ++t)
      if (const double own = slopes_(t, j) - mean; std::abs(own) > rounding) point(features_[j], t) = own;
  }
  point.row(problem.n_features).head(tasks) = intercepts_.head(tasks).transpose();
}

void SparsePath::evaluate() {
  const ModelSpace& space = problem.space;
  Matrix raw = slopes_;
  Vector intercepts = space.multiplier[problem.n_features] * intercepts_;
  for (Index j = 0; j < raw.cols(); ++j) {
    raw.col(j) *= space.multiplier[features_[j]];
    intercepts -= space.center[features_[j]] * raw.col(j);
  }
  smooth_ = loss_->evaluate(features_, raw, intercepts) +
            space.offset_ridge.dot(intercepts_.head(problem.n_tasks).cwiseAbs2()) / 2;
}

void SparsePath::differentiate() {
  const ModelSpace& space = problem.space;
  const Index d = problem.n_features, tasks = problem.n_tasks;
  loss_->gradient(gradient_);
  for (Index j = 0; j < d; ++j)
    gradient_.col(j) = space.multiplier[j] * (gradient_.col(j) - space.center[j] * gradient_.col(d));
  gradient_.col(d) *= space.multiplier[d];
  gradient_.col(d).head(tasks) += space.offset_ridge.cwiseProduct(intercepts_.head(tasks));
  require(std::isfinite(smooth_) && std::isfinite(gradient_.squaredNorm()), kOverflow);
}

double SparsePath::objective(const FeaturePenalty& penalty) const {
  double total = smooth_;
  for (Index j = 0; j < slopes_.cols(); ++j) total += penalty.value(features_[j], slopes_.col(j));
  return total;
}

GapTerms SparsePath::survey(const FeaturePenalty& penalty, Vector& pressure) const {
  GapTerms terms;
  pressure.setZero(problem.n_features);
  for (Index j = 0; j < slopes_.cols(); ++j) {
    if (slopes_.col(j).isZero(0)) continue;
    penalty.add_terms(features_[j], gradient_.col(features_[j]), slopes_.col(j), terms);
    pressure[features_[j]] = INFINITY;
  }
  for (Index j = 0; j < pressure.size(); ++j)
    if (pressure[j] == 0) pressure[j] = penalty.add_terms(j, gradient_.col(j), terms);
  return terms;
}

bool SparsePath::choose_features(const Vector& pressure) {
  FeatureSet chosen, entrants;
  for (Index j = 0; j < pressure.size(); ++j)
    if (pressure[j] > kNearlyActive) (std::isinf(pressure[j]) ? chosen : entrants).push_back(j);
  const std::size_t room = std::max(kFewestEntrants, chosen.size());
  bool is_complete = true;
  if (entrants.size() > room) {
    std::nth_element(entrants.begin(), entrants.begin() + room, entrants.end(), [&](Index a, Index b) {
      return pressure[a] != pressure[b] ? pressure[a] > pressure[b] : a < b;
    });
    is_complete = pressure[entrants[room]] <= 1;
    entrants.resize(room);
  }
  chosen.insert(chosen.end(), entrants.begin(), entrants.end());
  std::sort(chosen.begin(), chosen.end());
  Matrix slopes = Matrix::Zero(slopes_.rows(), chosen.size());
  for (Index j = 0; j < slopes_.cols(); ++j) {
    if (!std::isinf(pressure[features_[j]])) continue;
    slopes.col(std::lower_bound(chosen.begin(), chosen.end(), features_[j]) - chosen.begin()) =
        slopes_.col(j);
  }
  slopes_ = std::move(slopes);
  features_ = std::move(chosen);
  return is_complete;
}

CertifiedDescent SparsePath::solve(const FeaturePenalty& penalty, const Stopping& stopping) {
  const bool is_quadratic = problem.bend() == Family::Bend::kConstant;
  CertifiedDescent result{{}, 1, 0};
  Vector pressure;
  double value = objective(penalty);
  for (bool is_stalled = false;;) {
    check_interrupt();
    require(std::isfinite(value), kOverflow);
    result.descent.history.push_back(value);
    // A hundred roundings of the largest terms.
    const double noise = 1e-14 * problem.rounding_scale(std::max(first_loss_, value), value);
    const double gap = survey(penalty, pressure).gap(value, penalty.ridge(), is_quadratic);
    result.gap = gap > noise ? gap / value : 0;
    // The gap takes the intercepts to be at their best. What they could still gain, times the gap, bounds the
    // square of the error in that.
    const bool are_settled =
        intercept_reach_.size() && gradient_.col(problem.n_features).cwiseAbs2().dot(intercept_reach_) <=
                                       std::max(1e-6 * stopping.tol * value, 1e-6 * noise);
    result.descent.converged = is_stalled || (are_settled && result.gap <= stopping.tol);
    if (result.descent.converged || result.steps >= stopping.max_iter) return result;

    const bool is_complete = choose_features(pressure);
    const Matrix start = slopes_;
    const Vector first_intercepts = intercepts_;
    const auto hessian = loss_->hessian(features_);
    BlockDescent descent(problem, penalty, features_, *hessian, start, gradient_);
    // Steps of this gain move the slopes by a few hundred roundings.
    const double least_gain = 1e-12 * noise;
    const double goal = std::max(kLastShare * stopping.tol,
                                 (is_quadratic && is_complete ? kLateShare : kEarlyShare) * result.gap);
    result.steps += descent.run(value, goal, least_gain, stopping.max_iter - result.steps);
    intercept_reach_ = descent.intercept_reach();

    // The model's minimum is a direction of descent, and under the squared loss the step itself.
    const Vector intercept_steps = descent.intercept_steps();
    const double before = value;
    double share = 1;
    for (int halvings = 0;; ++halvings, share /= 2) {
      if (halvings == kMostBacktracks) share = 0;
      slopes_ = share == 1 ? descent.slopes() : start + share * (descent.slopes() - start);
      intercepts_ = first_intercepts + share * intercept_steps;
      evaluate();
      value = objective(penalty);
      if (is_quadratic || share == 0 || value <= before + noise) break;
    }
    differentiate();
    // Without a penalty there is no gap, and with a tiny one rounding hides it.
    is_stalled = descent.is_stalled() && before - value <= noise;
  }
}

}  // namespace groupmtl
