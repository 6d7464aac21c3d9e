// Most of the way to a minimum of pHTEMTL's objective is along aligned layers, where the only unknown is W_1
// and the descent is about as quick as with one layer. The factored form then starts at the rank found there.
#include <algorithm>
#include <cmath>
#include <random>

#include "penalties/self_expression.hpp"
#include "solvers/layered.hpp"
#include "support/linalg.hpp"

namespace groupmtl {
namespace {

class AlignedObjective final : public ProblemObjective {
 public:
  AlignedObjective(const Problem& problem, const LayerStrengths& strengths)
      : ProblemObjective(problem),
        layers_(strengths),
        preconditioner_(problem, 2 * Spectrum::cost(problem.n_features, problem.n_tasks)) {}

  double evaluate(const Vector& x, Vector& gradient) override {
    const auto point = as_point(problem_, x);
    const Index d = problem_.n_features, tasks = problem_.n_tasks;
    const auto copy_edges = [&](MatrixView from, MatrixSlot to) {
      to.row(d) = from.row(d), to.col(tasks) = from.col(tasks);
    };
    last_point_.resizeLike(point);
    copy_edges(point, last_point_);
    scratch_.resizeLike(last_point_);
    const double cost = layers_.forward(deviations(point), deviations(last_point_));
    const double loss = problem_.evaluate(last_point_, scratch_);
    auto out = as_point(problem_, gradient);
    copy_edges(scratch_, out);
    layers_.backward(deviations(point), deviations(scratch_), deviations(out));
    return loss + cost;
  }

  // The layers are taken for one scalar gain, as in LayeredObjective.
  void prepare_step(const Vector& x) override {
    preconditioner_.advance(last_point_, steps_left, [&](bool) {
      const double first = deviations(as_point(problem_, x)).norm(), last = deviations(last_point_).norm();
      gain_ = first > 0 && last > 0 ? last / first : 1;
      return Metric{Vector::Constant(problem_.n_tasks, layers_.typical_ridge() / (gain_ * gain_)), {}, {}};
    });
  }

  void precondition(const Vector& gradient, Vector& out) override {
    preconditioner_.solve(as_point(problem_, gradient), gain_, as_point(problem_, out));
  }
  bool preconditioner_has_scale() const override { return false; }

 private:
  AlignedLayers layers_;
  AdaptivePreconditioner preconditioner_;
  Matrix last_point_, scratch_;
  double gain_ = 1;
};

// Factors along the singular vectors would stay there, by symmetry. So the columns that could gain from
// leaving them are shaken.
Matrix factor_along(const Matrix& basis, const Vector& gains, const Vector& shakes,
                    std::minstd_rand& random) {
  Matrix factor = basis;
  for (Index j = 0; j < factor.cols(); ++j) {
    const double size = shakes[j] / std::sqrt(factor.rows());
    for (double& entry : factor.col(j)) entry += size * (2.0 * random() / random.max() - 1);
    factor.col(j) *= std::sqrt(gains[j]);
  }
  return factor;
}

}  // namespace

FactoredStart start_factored(const Problem& problem, const Matrix& point, const LayerStrengths& strengths,
                             bool hidden_tasks, const Stopping& stopping) {
  // A column moves by about a third of its length. After half of that, descents fell back to the saddle.
  constexpr double kShake = 0.5;
  // A direction whose first gain is below this share of the largest is on its way to zero.
  constexpr double kWeakestGain = 1e-4;
  const AlignedLayers layers(strengths);
  const Index n_inner = strengths.lams.size() - 1;
  FactoredStart start{{}, {point, std::vector<Factors>(n_inner)}, {}};
  Matrix& first = start.aligned.point;
  SelfExpression svd(deviations(point), 1, 0);
  const auto write_first = [&] {
    multiply(deviations(first), Matrix(svd.left * svd.values.asDiagonal()), transposed(svd.right));
  };
  for (double& value : svd.values) value = layers.input_for(value);
  write_first();

  if (layers.has_minimum() && svd.values.size() > 0) {
    const Problem::Rough rough(problem);
    AlignedObjective objective(problem, strengths);
    Vector x = first.reshaped();
    start.history = minimize(objective, x, stopping).history;
    first = as_point(problem, x);
    svd = SelfExpression(deviations(first), 1, 0);
  }

  Matrix gains(svd.values.size(), n_inner);
  for (Index i = 0; i < gains.rows(); ++i) gains.row(i) = layers.gains(svd.values[i]);
  const Index rank = gains.size() ? (gains.col(0).array() > kWeakestGain * gains(0, 0)).count() : 0;
  svd.values.tail(gains.rows() - rank).setZero();
  write_first();

  FactoredModel shaken = start.aligned;
  std::minstd_rand random(1);
  Vector inputs = svd.values.head(rank);
  const Matrix left = svd.left.leftCols(hidden_tasks ? rank : 0), right = svd.right.leftCols(rank);
  const double enough = start.history.empty() ? 0 : stopping.tol * start.history.back();
  bool is_saddle = false;
  for (Index k = 0; k < n_inner; ++k) {
    const Vector whole = gains.col(k).head(rank), each = whole / (hidden_tasks ? 2 : 1);
    const Vector turning = gains_from_turning(inputs, whole, strengths.lams[k], strengths.gammas[k]);
    const Vector shakes = (turning.array() > enough).cast<double>() * (hidden_tasks ? kShake : 0);
    const auto factors = [&](const Vector& sizes) {
      const auto along = [&](const Matrix& basis) { return factor_along(basis, each, sizes, random); };
      return Factors{along(right), along(right), along(left), along(left)};
    };
    start.aligned.inner[k] = factors(Vector::Zero(rank));
    shaken.inner[k] = factors(shakes);
    is_saddle = is_saddle || shakes.sum() > 0;
    inputs.array() *= whole.array();
  }
  if (is_saddle) start.shaken = std::move(shaken);
  return start;
}

}  // namespace groupmtl
