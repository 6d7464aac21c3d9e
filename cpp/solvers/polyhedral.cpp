#include "solvers/polyhedral.hpp"

#include <algorithm>
#include <vector>

#include "solvers/lbfgs.hpp"
#include "support/linalg.hpp"
#include "support/parallel.hpp"

namespace groupmtl {
namespace {

// The share added to the Gram matrix's diagonal, which lets dependent tasks be active together.
constexpr double kJitter = 1e-10;

// Moves b to the minimiser over its active entries, dropping those that reach zero on the way.
void settle(const Matrix& gram, const Vector& target, std::vector<Index>& active, VectorSlot b) {
  while (!active.empty()) {
    Matrix block = gram(active, active);
    block.diagonal() *= 1 + kJitter;
    invert_cholesky(block);
    const Vector now = b(active), goal = product(transposed(block), product(block, Vector(target(active))));
    double length = 1;
    Index blocking = -1;
    for (Index i = 0; i < goal.size(); ++i) {
      if (goal[i] < 0 && now[i] < length * (now[i] - goal[i]))
        length = now[i] / (now[i] - goal[i]), blocking = i;
    }
    b(active) = (now + length * (goal - now)).cwiseMax(0.0);
    if (blocking < 0) return;
    b[active[blocking]] = 0;
    active.erase(active.begin() + blocking);
  }
}

// Michelot's iteration for the level at which the parts of v above it sum to 1.
double simplex_level(const Vector& v) {
  double level = v.maxCoeff() - 1;
  for (Index before = v.size() + 1;;) {
    const auto above = v.array() > level;
    const Index count = above.count();
    if (count >= before || count == 0) return level;
    level = (above.select(v, 0).sum() - 1) / count;
    before = count;
  }
}

// Minus the dual function of the rows' multipliers, each column having been projected on its simplex.
class TransportDual final : public Objective {
 public:
  explicit TransportDual(const Matrix& V) : plan(V), V_(V), row_sum_(1.0 * V.cols() / V.rows()) {}

  double evaluate(const Vector& shifts, Vector& gradient) override {
    for (Index t = 0; t < V_.cols(); ++t) {
      column_ = V_.col(t) + shifts;
      plan.col(t) = (column_.array() - simplex_level(column_)).max(0.0);
    }
    gradient = plan.rowwise().sum().array() - row_sum_;
    residual_ = gradient.norm();
    return shifts.dot(gradient) - (plan - V_).squaredNorm() / 2;
  }

  // Newton's matrix, damped by the residual because it is singular on each component of the plan's graph.
  void prepare_step(const Vector&) override {
    const Matrix support = (plan.array() > 0).cast<double>();
    const Matrix shares = support * support.colwise().sum().cwiseMax(1.0).cwiseInverse().asDiagonal();
    factor_ = -product(shares, transposed(support));
    factor_.diagonal().array() += support.rowwise().sum().array() + std::clamp(residual_, 1e-4, 1.0);
    invert_cholesky(factor_);
  }

  void precondition(const Vector& gradient, Vector& out) override {
    out = factor_.transpose() * (factor_ * gradient);
  }
  bool preconditioner_has_scale() const override { return true; }

  Matrix plan;

 private:
  const Matrix& V_;
  double row_sum_, residual_ = 0;
  Vector column_;
  Matrix factor_;
};

}  // namespace

void express_nonnegatively(const Matrix& gram, const Vector& cost, Matrix& weights) {
  const Index tasks = gram.rows();
  const Vector lengths = gram.diagonal().cwiseSqrt();
  const Vector inverse_lengths = (lengths.array() > 1e-150).select(lengths.cwiseInverse(), 0);
  parallel_for(tasks, 200.0 * tasks * tasks, [&](Index t) {
    check_interrupt();
    const Vector target = gram.col(t) - cost;
    auto b = weights.col(t);
    std::vector<Index> active;
    for (Index s = 0; s < tasks; ++s) {
      if (b[s] > 0 && s != t && inverse_lengths[s] > 0) {
        active.push_back(s);
      } else {
        b[s] = 0;
      }
    }
    for (Index round = 0; round < 3 * tasks; ++round) {
      settle(gram, target, active, b);
      Vector pull = target;
      for (const Index s : active) pull -= b[s] * gram.col(s);
      pull(active).setZero();
      pull[t] = 0;
      Index entering;
      if (!(pull.cwiseProduct(inverse_lengths).maxCoeff(&entering) > 1e-8 * lengths[t])) break;
      active.push_back(entering);
    }
  });
}

Matrix project_on_transport(const Matrix& V, Vector& shifts) {
  TransportDual dual(V);
  minimize(dual, shifts, {0, 500, [](double, const Vector& excess) { return excess.norm() < 1e-9; }});
  return dual.plan;
}

}  // namespace groupmtl
