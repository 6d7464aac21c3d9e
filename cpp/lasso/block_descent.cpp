#include "lasso/block_descent.hpp"

#include <cmath>

#include "support/linalg.hpp"

namespace groupmtl {
namespace {

// The sweeps that one extrapolation combines. It and the test of the gap cost about one more.
constexpr Index kSweepsPerRound = 5;
// A feature is constant within a task if centring leaves under this share of its squares.
constexpr double kCancelledBend = 1e-13;
// A sweep that gains this many squared gaps moves the slopes by a few gaps of their size.
constexpr double kSettledGain = 10;

// The affine combination of the iterates, which are the columns after the first, whose steps cancel best.
Vector extrapolated(const Matrix& iterates) {
  const Matrix steps = iterates.rightCols(kSweepsPerRound) - iterates.leftCols(kSweepsPerRound);
  Matrix root(kSweepsPerRound, kSweepsPerRound);
  for (Index a = 0; a < kSweepsPerRound; ++a)
    for (Index b = 0; b <= a; ++b) root(a, b) = root(b, a) = steps.col(a).dot(steps.col(b));
  const double size = root.trace();
  if (!std::isnormal(size)) return iterates.col(kSweepsPerRound);
  root /= size;
  // The steps soon become parallel, and this keeps the weights from following their rounding.
  root.diagonal().array() += 1e-12;
  invert_cholesky(root);
  const Vector weights = root.transpose() * root.rowwise().sum();
  return iterates.rightCols(kSweepsPerRound) * (weights / weights.sum());
}

}  // namespace

BlockDescent::BlockDescent(const Problem& problem, const FeaturePenalty& penalty, const FeatureSet& features,
                           WorkingHessian& hessian, const Matrix& start, const Matrix& gradient)
    : space_(problem.space),
      penalty_(penalty),
      features_(features),
      hessian_(hessian),
      start_(start),
      is_quadratic_(problem.bend() == Family::Bend::kConstant),
      slopes_(start),
      intercept_gradient_(gradient.col(problem.n_features)),
      is_even_(features.size()) {
  const Index tasks = problem.n_tasks;
  reach_ = along_sums_ = along_centre_ = Vector::Zero(start.rows());
  for (Index t = 0; t < tasks && space_.multiplier[problem.n_features] != 0; ++t)
    if (const double total = hessian.totals[t] + space_.offset_ridge[t]; total > 0) reach_[t] = 1 / total;
  first_gradient_ = bends_ = centred_sums_ = leans_ = start;
  for (Index j = 0; j < start.cols(); ++j) {
    const double centre = space_.center[features[j]], scale = space_.multiplier[features[j]];
    const auto sums = hessian.sums.col(j).array(), squares = hessian.squares.col(j).array();
    auto centred = centred_sums_.col(j).array(), lean = leans_.col(j).array(), bend = bends_.col(j).array();
    centred = sums - centre * hessian.totals.array();
    lean = centre + centred * reach_.array();
    bend = squares - lean * centred - sums * centre;
    bend = (bend > kCancelledBend * (squares + centre * centre * hessian.totals.array()))
               .select(scale * scale * bend, 0);
    first_gradient_.col(j) =
        gradient.col(features[j]).array() - scale * centred * reach_.array() * intercept_gradient_.array();
    is_even_[j] = (bend.head(tasks) == bend[0]).all();
  }
}

Vector BlockDescent::intercept_steps() const {
  return -reach_.cwiseProduct(intercept_gradient_ + along_sums_);
}

void BlockDescent::gradient(Index j, Vector& out) {
  hessian_.product(j, out);
  out = first_gradient_.col(j) +
        space_.multiplier[features_[j]] * (out - leans_.col(j).cwiseProduct(along_sums_) -
                                           hessian_.sums.col(j).cwiseProduct(along_centre_));
}

double BlockDescent::sweep() {
  Vector slope(slopes_.rows()), next(slopes_.rows()), step(slopes_.rows());
  double gain = 0;
  for (Index j = 0; j < slopes_.cols(); ++j) {
    gradient(j, slope);
    const auto bends = bends_.col(j);
    next = bends.cwiseProduct(slopes_.col(j)) - slope;
    // Where there is no bend, the gradient is rounding.
    if (!is_even_[j] || bends[0] == 0) next = (bends.array() > 0).select(next, 0);
    penalty_.minimise(features_[j], bends, is_even_[j], next);
    step = next - slopes_.col(j);
    if (step.squaredNorm() == 0) continue;
    const double bent = step.cwiseAbs2().dot(bends);
    gain += bent;
    smooth_ += step.dot(slope) + bent / 2;
    slopes_.col(j) = next;
    step *= space_.multiplier[features_[j]];
    hessian_.move(j, step);
    along_sums_ += centred_sums_.col(j).cwiseProduct(step);
    along_centre_ += space_.center[features_[j]] * step;
  }
  return gain;
}

void BlockDescent::move_to(const Matrix& slopes) {
  slopes_ = slopes;
  Matrix change = slopes - start_;
  along_sums_.setZero();
  along_centre_.setZero();
  for (Index j = 0; j < change.cols(); ++j) {
    change.col(j) *= space_.multiplier[features_[j]];
    along_sums_ += centred_sums_.col(j).cwiseProduct(change.col(j));
    along_centre_ += space_.center[features_[j]] * change.col(j);
  }
  hessian_.set(change);
}

double BlockDescent::penalty() const {
  double total = 0;
  for (Index j = 0; j < slopes_.cols(); ++j) total += penalty_.value(features_[j], slopes_.col(j));
  return total;
}

GapTerms BlockDescent::survey() {
  GapTerms terms;
  Vector slope(slopes_.rows());
  smooth_ = 0;
  for (Index j = 0; j < slopes_.cols(); ++j) {
    gradient(j, slope);
    smooth_ += (slope + first_gradient_.col(j)).dot(slopes_.col(j) - start_.col(j)) / 2;
    penalty_.add_terms(features_[j], slope, slopes_.col(j), terms);
  }
  return terms;
}

Index BlockDescent::run(double objective, double gap, double least_gain, Index most_sweeps) {
  const double ridge = penalty_.ridge(), first_penalty = penalty();
  Matrix iterates(slopes_.size(), kSweepsPerRound + 1);
  for (Index sweeps = 0;;) {
    check_interrupt();
    iterates.col(0) = slopes_.reshaped();
    double gain = 0;
    for (Index i = 1; i <= kSweepsPerRound; ++i) {
      gain = sweep();
      require(std::isfinite(gain), kOverflow);
      is_stalled_ = sweeps == 0 && gain <= least_gain;
      if (++sweeps >= most_sweeps || gain <= least_gain) return sweeps;
      iterates.col(i) = slopes_.reshaped();
    }
    const Matrix last = slopes_;
    // An extrapolation is kept unless it is worse by more than rounding.
    const double to_beat = smooth_ + penalty() + 1e-15 * objective;
    // What the last sweep left at zero stays there, or no slope would ever be exactly zero.
    const Vector guess = extrapolated(iterates);
    move_to((last.array() != 0).select(guess.reshaped(last.rows(), last.cols()), 0));
    GapTerms terms = survey();
    const auto value = [&] { return smooth_ + terms.omega + ridge / 2 * terms.squares + terms.mean_ridge; };
    if (!(value() <= to_beat)) {
      move_to(last);
      terms = survey();
    }
    // Only a quadratic loss is its own model, and cannot fall below zero.
    const double now = is_quadratic_ ? objective + value() - first_penalty : objective;
    // Under a ridge the gap is of second order in the slopes' error, which would get half the digits.
    if (ridge > 0 && gain > kSettledGain * gap * gap * now) continue;
    if (terms.gap(now, ridge, is_quadratic_) <= gap * now) return sweeps;
  }
}

}  // namespace groupmtl
