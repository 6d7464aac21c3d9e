#include "solvers/task_blocks.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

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

// Beyond this many entries, 256 MB as triangles of doubles, the factors are kept in single precision.
constexpr double kMostDoubleEntries = 6.4e7;

class DenseBlocks final : public TaskBlocks {
 public:
  DenseBlocks(const Problem& problem, const Vector& curvature, Metric given)
      : TaskBlocks(problem, std::move(given)),
        space_(problem.space),
        d_(problem.n_features),
        factors_(d_ + 1, problem.n_tasks, (d_ + 1.0) * (d_ + 1.0) * problem.n_tasks > kMostDoubleEntries),
        shared_factor_(d_ + 1, 1) {
    const Index p = d_ + 1, tasks = problem.n_tasks,
                pieces =
                    std::clamp<Index>(tasks * p / 128, std::min<Index>(tasks, 2), std::min<Index>(tasks, 16));
    cost = 6.0 * p * p * tasks;
    Matrix parts = Matrix::Zero(p, p * pieces);
    parallel_for(pieces, problem.data().hessian_cost() + 4.0 * p * p * p * tasks, [&](Index piece) {
      factorize(problem, curvature, tasks * piece / pieces, tasks * (piece + 1) / pieces,
                parts.middleCols(piece * p, p));
    });
    if (space_.shared.isZero(0)) return;
    Matrix schur = space_.shared_ridge.asDiagonal();
    for (Index piece = 0; piece < pieces; ++piece) schur -= parts.middleCols(piece * p, p);
    schur = space_.shared.asDiagonal() * schur * space_.shared.asDiagonal();
    invert_cholesky(schur);
    shared_factor_.set(0, schur);
  }

  void solve(Index task, const double* v, double* out) const override { factors_.apply(task, v, out); }

  void solve_shared(VectorSlot v) const override {
    v.array() *= space_.shared.array();
    shared_factor_.apply(0, v.data(), v.data());
  }

 private:
  // Also adds the tasks' Omega B^-1 Omega - Omega to the lower triangle of `schur`.
  void factorize(const Problem& problem, const Vector& curvature, Index first, Index end, MatrixSlot schur) {
    const Index p = d_ + 1;
    const bool shares_mean = !space_.shared.head(d_).isZero(0);
    Matrix omega(p, p), factor(p, p), inverses, left;
    for (Index last; first < end; first = last) {
      // A run of tasks with one Omega multiplies by it once.
      for (last = first + 1; last < end && has_same_metric(first, last);) ++last;
      fill_metric(first, omega);
      const bool sums_inverses = shares_mean && last - first > 1;
      if (sums_inverses) inverses.setZero(p, p);
      for (Index t = first; t < last; ++t) {
        check_interrupt();
        problem.task_hessian(curvature, t, factor);
        factor.diagonal() *= 1 + kSmallestRidge;
        loops->combine(p * p, 1, factor.data(), 1, omega.data(), factor.data());
        invert_cholesky(factor);
        factors_.set(t, factor);
        if (sums_inverses) {
          add_lower_outer(inverses, transposed(factor));
        } else if (!shares_mean) {
          // Only the intercept is shared. The factor's last column has one entry.
          schur(d_, d_) += omega(d_, d_) * (omega(d_, d_) * factor(d_, d_) * factor(d_, d_) - 1);
        }
      }
      if (!shares_mean) continue;
      schur -= (last - first) * omega;
      if (sums_inverses) mirror_lower(inverses);
      left = product(sums_inverses ? inverses : factor, omega);
      sums_inverses ? add_product(schur, omega, left) : add_lower_outer(schur, transposed(left));
    }
  }

  bool has_same_metric(Index a, Index b) const {
    return metric.ridge[a] == metric.ridge[b] && offset_ridge[a] == offset_ridge[b] &&
           (metric.mix.rows() == 0 || metric.mix.col(a) == metric.mix.col(b));
  }

  void fill_metric(Index task, Matrix& omega) const {
    omega.setZero();
    omega.diagonal().setConstant(metric.ridge[task]);
    omega(d_, d_) = offset_ridge[task];
    for (Index l = 0; l < metric.mix.rows(); ++l) {
      const double mix = metric.mix(l, task);
      for (Index j = 0; j < d_ && mix != 0; ++j)
        loops->combine(d_, 1, &omega(0, j), mix, &metric.shapes[l](0, j), &omega(0, j));
    }
  }

  const ModelSpace& space_;
  Index d_;
  InverseFactors factors_, shared_factor_;
};

// Blocks whose metric is a ridge, with a diagonal stand-in for S.
class RidgeBlocks : public TaskBlocks {
 public:
  void solve_shared(VectorSlot v) const override { v.array() *= shared_inverse_.array(); }

 protected:
  RidgeBlocks(const Problem& problem, const Vector& curvature, const Vector& ridge)
      : TaskBlocks(problem, {ridge, {}, {}}), d_(problem.n_features) {
    problem.task_moments(curvature, spread_, lean_);
    const RowTerm* rows = problem.data().rows();
    const bool shares = !problem.space.shared.isZero(0);
    Eigen::ArrayXd schur = problem.space.shared_ridge, diagonal;
    for (Index t = 0; t < problem.n_tasks; ++t) {
      diagonal = spread_.col(t) + lean_.col(t).cwiseAbs2();
      const double trace = diagonal.head(d_).sum();
      metric.ridge[t] = positive(metric.ridge[t], trace);
      offset_ridge[t] = positive(offset_ridge[t], 1e3 * diagonal[d_]);
      if (!shares) continue;
      // A task's term of S is at most its ridge in each of the n_t directions that its rows span.
      const double half_point =
          std::max(metric.ridge[t], rows && rows->count(t) ? trace / rows->count(t) : 0);
      schur.head(d_) += metric.ridge[t] * diagonal.head(d_) / (diagonal.head(d_) + half_point);
      schur[d_] += offset_ridge[t] * diagonal[d_] / (diagonal[d_] + offset_ridge[t]);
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
  Vector shared_inverse_;
  Matrix spread_, lean_;
};

// Sherman and Morrison: (E + uu')^-1 v = E^-1 (v - u u'E^-1 v / (1 + u'E^-1 u)).
class DiagonalBlocks final : public RidgeBlocks {
 public:
  DiagonalBlocks(const Problem& problem, const Vector& curvature, const Vector& ridge)
      : RidgeBlocks(problem, curvature, ridge), inverse_(std::move(spread_)) {
    cost = 10.0 * inverse_.size();
    parallel_for(problem.n_tasks, cost, [&](Index t) {
      inverse_.col(t) = (inverse_.col(t).array() + metric.ridge[t]).inverse();
      inverse_(d_, t) = 1 / offset_ridge[t];
      const double norm = std::sqrt(1 + lean_.col(t).cwiseAbs2().dot(inverse_.col(t)));
      lean_.col(t).array() *= inverse_.col(t).array() * (1 / norm);
    });
  }

  void solve(Index task, const double* v, double* out) const override {
    const double *lean = &lean_(0, task), along = loops->dot(d_ + 1, lean, v);
    loops->combine_scaled(d_ + 1, 1, v, 0, v, &inverse_(0, task), out);
    loops->combine(d_ + 1, 1, out, -along, lean, out);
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
      const Index n = roots.size();
      const double per_ridge = 1 / metric.ridge[t], shift = problem.space.multiplier[d_] / offset_ridge[t];
      Matrix factor(n, n);
      for (Index j = 0; j < n; ++j) {
        for (Index i = j; i < n; ++i)
          factor(i, j) = roots[i] * roots[j] * (per_ridge * kernels[t](i, j) + shift);
        factor(j, j) += 1;
      }
      invert_cholesky(factor);
      for (Index j = 0; j < n; ++j) factor.col(j) *= roots[j];
      factors_[t] = InverseFactors(n, 1);
      factors_[t].set(0, factor);
    });
  }

  void solve(Index task, const double* v, double* out) const override {
    thread_local Vector storage;
    const Index first = rows_.first(task), n = rows_.count(task);
    if (storage.size() < d_ + 1 + n) storage.resize(d_ + 1 + n);
    double *raw = storage.data(), *margins = raw + d_ + 1;
    divide_by_metric(task, v, 0, v, raw);
    problem_.to_raw(raw, nullptr, raw);
    rows_.layout().multiply(first, n, raw, margins);
    for (Index i = 0; i < n; ++i) margins[i] += raw[d_];
    factors_[task].apply(0, margins, margins);
    std::fill_n(raw, d_, 0.0);
    rows_.layout().add_rows(first, n, margins, raw);
    raw[d_] = std::accumulate(margins, margins + n, 0.0);
    problem_.from_raw(raw, 1, raw);
    divide_by_metric(task, v, -1, raw, out);
  }

 private:
  // out = Omega^-1 (a + scale * b)
  void divide_by_metric(Index task, const double* a, double scale, const double* b, double* out) const {
    loops->combine(d_, 1 / metric.ridge[task], a, scale / metric.ridge[task], b, out);
    out[d_] = (a[d_] + scale * b[d_]) / offset_ridge[task];
  }

  const Problem& problem_;
  const RowTerm& rows_;
  std::vector<InverseFactors> factors_;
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
