#include "solvers/task_blocks.hpp"

#include <algorithm>
#include <cmath>

#include "data/row_term.hpp"
#include "support/linalg.hpp"

namespace groupmtl {
namespace {

// Ridges are raised to this share of the curvature beside them, so that no solve loses all its digits.
constexpr double kSmallestRidge = 1e-10;

double positive(double ridge, double curvature) {
  const double raised = std::max(ridge, kSmallestRidge * curvature);
  return raised > 1e-150 ? raised : 1;
}

class DenseBlocks final : public TaskBlocks {
 public:
  DenseBlocks(const Problem& problem, const Vector& curvature, Metric metric)
      : space_(problem.space),
        d_(problem.n_features),
        metric_(std::move(metric)),
        factors_(packed_size(d_ + 1), problem.n_tasks),
        shared_factor_(factors_.rows()) {
    const Index p = d_ + 1, tasks = problem.n_tasks, pieces = std::min<Index>(tasks, 16);
    const bool shares_mean = !space_.shared.head(d_).isZero(0);
    cost = 6.0 * p * p * tasks;
    Matrix parts = Matrix::Zero(p, p * pieces);
    parallel_for(pieces, problem.data().hessian_cost() + 4.0 * p * p * p * tasks, [&](Index piece) {
      Matrix omega(p, p), hessian(p, p), factor(p, p), left(p, p);
      auto schur = parts.middleCols(piece * p, p);
      for (Index t = tasks * piece / pieces; t < tasks * (piece + 1) / pieces; ++t) {
        check_interrupt();
        problem.task_hessian(curvature, t, hessian);
        fill_metric(t, omega);
        factor = hessian + omega;
        factor.diagonal() += kSmallestRidge * hessian.diagonal();
        invert_cholesky(factor);
        if (shares_mean) {
          multiply(left, factor, omega);
          schur -= omega;
          add_lower_outer(schur, transposed(left));
        } else {
          // Only the intercept is shared. The factor's last column has one entry.
          schur(d_, d_) += omega(d_, d_) * (omega(d_, d_) * factor(d_, d_) * factor(d_, d_) - 1);
        }
        pack_lower(factor, &factors_(0, t));
      }
    });
    Matrix schur = space_.shared_ridge.asDiagonal();
    for (Index piece = 0; piece < pieces; ++piece) schur -= parts.middleCols(piece * p, p);
    schur = space_.shared.asDiagonal() * schur * space_.shared.asDiagonal();
    invert_cholesky(schur);
    pack_lower(schur, shared_factor_.data());
  }

  void solve(Index task, VectorSlot v) const override { apply_inverse(&factors_(0, task), v); }

  void apply_metric(Index task, VectorView v, VectorSlot out) const override {
    out = metric_.ridge[task] * v;
    out[d_] = space_.offset_ridge[task] * v[d_];
    for (Index l = 0; l < metric_.mix.rows(); ++l) {
      const double mix = metric_.mix(l, task);
      if (mix != 0) add_product(out.head(d_), transposed(metric_.shapes[l]), v.head(d_), mix);
    }
  }

  void solve_shared(VectorSlot v) const override {
    v.array() *= space_.shared.array();
    apply_inverse(shared_factor_.data(), v);
  }

 private:
  void fill_metric(Index task, Matrix& omega) const {
    omega.setZero();
    omega.diagonal().setConstant(metric_.ridge[task]);
    omega(d_, d_) = space_.offset_ridge[task];
    for (Index l = 0; l < metric_.mix.rows(); ++l) {
      if (metric_.mix(l, task) != 0) omega.topLeftCorner(d_, d_) += metric_.mix(l, task) * metric_.shapes[l];
    }
  }

  const ModelSpace& space_;
  Index d_;
  Metric metric_;
  Matrix factors_;  // each column is packed
  Vector shared_factor_;
};

// Blocks whose metric is a ridge, with a diagonal stand-in for S.
class RidgeBlocks : public TaskBlocks {
 public:
  void apply_metric(Index task, VectorView v, VectorSlot out) const override {
    out = ridge_[task] * v;
    out[d_] = offset_ridge_[task] * v[d_];
  }

  void solve_shared(VectorSlot v) const override { v.array() *= shared_inverse_.array(); }

 protected:
  RidgeBlocks(const Problem& problem, const Vector& curvature, const Vector& ridge)
      : d_(problem.n_features), ridge_(ridge), offset_ridge_(problem.space.offset_ridge) {
    problem.task_moments(curvature, spread_, lean_);
    const RowTerm* rows = problem.data().rows();
    const bool shares = !problem.space.shared.isZero(0);
    Eigen::ArrayXd schur = problem.space.shared_ridge, diagonal;
    for (Index t = 0; t < problem.n_tasks; ++t) {
      diagonal = spread_.col(t) + lean_.col(t).cwiseAbs2();
      const double trace = diagonal.head(d_).sum();
      ridge_[t] = positive(ridge_[t], trace);
      offset_ridge_[t] = positive(offset_ridge_[t], 1e3 * diagonal[d_]);
      if (!shares) continue;
      // A task's term of S is at most its ridge in each of the n_t directions that its rows span.
      const double half_point = std::max(ridge_[t], rows && rows->count(t) ? trace / rows->count(t) : 0);
      schur.head(d_) += ridge_[t] * diagonal.head(d_) / (diagonal.head(d_) + half_point);
      schur[d_] += offset_ridge_[t] * diagonal[d_] / (diagonal[d_] + offset_ridge_[t]);
    }
    // Where features outnumber all the rows, only its weak ridge holds the mean in the directions that they
    // miss. A multiple of that ridge never steps into those directions, which are slow to get out of.
    if (const auto held = problem.space.shared_ridge.head(d_).array(); rows && curvature.size() < d_) {
      const auto used = problem.space.shared.head(d_).array();
      if (const double total = (used * held).sum(); total > 0)
        schur.head(d_) = (used * schur.head(d_)).sum() / total * held;
    }
    shared_inverse_ = (schur > 0).select(problem.space.shared.array() / schur, 0);
  }

  Index d_;
  Vector ridge_, offset_ridge_, shared_inverse_;
  Matrix spread_, lean_;
};

// Sherman and Morrison: (E + uu')^-1 v = E^-1 (v - u u'E^-1 v / (1 + u'E^-1 u)).
class DiagonalBlocks final : public RidgeBlocks {
 public:
  DiagonalBlocks(const Problem& problem, const Vector& curvature, const Vector& ridge)
      : RidgeBlocks(problem, curvature, ridge), inverse_(std::move(spread_)) {
    cost = 10.0 * inverse_.size();
    parallel_for(problem.n_tasks, cost, [&](Index t) {
      inverse_.col(t) = (inverse_.col(t).array() + ridge_[t]).inverse();
      inverse_(d_, t) = 1 / offset_ridge_[t];
      const double norm = std::sqrt(1 + lean_.col(t).cwiseAbs2().dot(inverse_.col(t)));
      lean_.col(t).array() *= inverse_.col(t).array() * (1 / norm);
    });
  }

  void solve(Index task, VectorSlot v) const override {
    const double along = lean_.col(task).dot(v);
    v = inverse_.col(task).cwiseProduct(v) - along * lean_.col(task);
  }

 private:
  Matrix inverse_;
};

// With Z the task's model-space rows, each scaled by the root of its curvature,
//     (Omega + Z'Z)^-1 = Omega^-1 - Omega^-1 Z' (I + Z Omega^-1 Z')^-1 Z Omega^-1.
class RowSpaceBlocks final : public RidgeBlocks {
 public:
  RowSpaceBlocks(const Problem& problem, const Vector& curvature, const Vector& ridge)
      : RidgeBlocks(problem, curvature, ridge),
        problem_(problem),
        rows_(*problem.data().rows()),
        factors_(problem.n_tasks) {
    const std::vector<Matrix>& kernels = problem.row_kernels();
    spread_.resize(0, 0);
    lean_.resize(0, 0);
    const double typical_rows = 1.0 * curvature.size() / problem.n_tasks;
    cost = rows_.pass_cost() + 4 * typical_rows * curvature.size();
    parallel_for(problem.n_tasks, (typical_rows + 60) * typical_rows * curvature.size(), [&](Index t) {
      const Vector roots =
          (problem.space.task_weight[t] * curvature.segment(rows_.first(t), rows_.count(t))).cwiseSqrt();
      Matrix factor = kernels[t].array() * (1 / ridge_[t]) + problem.space.multiplier[d_] / offset_ridge_[t];
      factor = roots.asDiagonal() * factor * roots.asDiagonal();
      factor.diagonal().array() += 1;
      invert_cholesky(factor);
      factor = factor * roots.asDiagonal();
      factors_[t].resize(packed_size(roots.size()));
      pack_lower(factor, factors_[t].data());
    });
  }

  void solve(Index task, VectorSlot v) const override {
    thread_local Vector raw, storage;
    const Index first = rows_.first(task), n = rows_.count(task);
    if (storage.size() < n) storage.resize(n);
    auto margins = storage.head(n);
    divide_by_metric(task, v);
    raw = v;
    problem_.to_raw(raw);
    rows_.layout().multiply(first, n, raw.data(), margins.data());
    margins.array() += raw[d_];
    apply_inverse(factors_[task].data(), margins);
    raw.setZero();
    rows_.layout().add_rows(first, n, margins.data(), raw.data());
    raw[d_] = margins.sum();
    problem_.from_raw(raw);
    divide_by_metric(task, raw);
    v -= raw;
  }

 private:
  void divide_by_metric(Index task, VectorSlot v) const {
    v.head(d_) *= 1 / ridge_[task];
    v[d_] /= offset_ridge_[task];
  }

  const Problem& problem_;
  const RowTerm& rows_;
  std::vector<Vector> factors_;  // packed
};

}  // namespace

std::unique_ptr<TaskBlocks> dense_blocks(const Problem& problem, const Vector& curvature, Metric metric) {
  return std::make_unique<DenseBlocks>(problem, curvature, std::move(metric));
}

std::unique_ptr<TaskBlocks> diagonal_blocks(const Problem& problem, const Vector& curvature,
                                            const Vector& ridge) {
  return std::make_unique<DiagonalBlocks>(problem, curvature, ridge);
}

std::unique_ptr<TaskBlocks> row_space_blocks(const Problem& problem, const Vector& curvature,
                                             const Vector& ridge) {
  return std::make_unique<RowSpaceBlocks>(problem, curvature, ridge);
}

}  // namespace groupmtl
