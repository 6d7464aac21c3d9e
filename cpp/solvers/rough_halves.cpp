#include "solvers/rough_halves.hpp"

#include <algorithm>
#include <cmath>

#include "solvers/hypergradient.hpp"

namespace groupmtl {
namespace {

constexpr Index kMostStretches = 16, kShortestStretch = 64;
Index stretch_count(Index tasks) { return std::clamp<Index>(tasks / kShortestStretch, 1, kMostStretches); }

// Calls visit(piece, first, end) on stretches of tasks, in parallel when that pays.
template <class Visit>
void for_stretches(Index tasks, double flops, const Visit& visit) {
  const Index count = stretch_count(tasks);
  parallel_for(count, flops, [&](Index i) { visit(i, tasks * i / count, tasks * (i + 1) / count); });
}

void narrow_tasks(const Vector& point, SingleMatrix& out) {
  std::transform(point.data(), point.data() + out->size(), out.column(0),
                 [](double each) { return static_cast<float>(each); });
}

}  // namespace

RoughHalves::RoughHalves(const Problem& whole, MatrixView rows, std::vector<Index> starts, MatrixView start,
                         double lam, double eps, double mu)
    : d_(whole.n_features),
      side_(d_ + 2),
      height_(padded_singles(side_)),
      tasks_(whole.n_tasks),
      unit_(lam * mu),
      starts_(std::move(starts)),
      multiply_(height_),
      start_(Vector::Zero(height_ * (tasks_ + 1))),
      ridge_(start_),
      shared_(Eigen::VectorXf::Zero(height_)),
      rows_(height_, rows.cols()),
      whole_(height_, side_ * tasks_),
      train_(height_, side_ * tasks_),
      inverses_(height_, side_ * tasks_),
      shared_inverse_(height_, side_),
      W_(height_, tasks_),
      in_(height_, tasks_),
      out_(height_, tasks_),
      extra_(height_, tasks_) {
  require(side_ <= kTallestSingles && rows.rows() == side_,
          "There are too many features, or the rows lack some.");
  require(static_cast<Index>(starts_.size()) == tasks_ + 1 && starts_.front() == 0 &&
              starts_.back() == rows.cols() && std::is_sorted(starts_.begin(), starts_.end()),
          "The tasks' starts do not match the rows.");
  require(lam > 0 && mu > 0 && eps >= 0, "lam and the smoothing must be positive, and eps not negative.");
  const Index p = d_ + 1;
  const double scale = std::sqrt(mu / lam);
  rows_->topRows(p) = (scale * rows.topRows(p)).cast<float>();
  rows_->row(p) = (scale / mu * rows.row(p)).cast<float>();
  reduce(std::vector<bool>(rows.cols()), whole_);

  shaped(start_).topRows(p) = start / mu;
  x_ = change_ = start_;
  auto ridge = shaped(ridge_);
  ridge.topRows(d_).setConstant(eps);
  ridge.row(d_).head(tasks_) = whole.space.offset_ridge.transpose();
  ridge.col(tasks_).head(p) = whole.space.shared_ridge;
  ridge_ *= mu / lam;
  shared_.head(p) = whole.space.shared.cast<float>();
}

// A task's penalty bends by at least 1 / (groups * sigma), for the largest singular value sigma, and by 1 at
// most. Rounding errs by 6e-8 of its Gram matrix, and of sigma^2.
bool RoughHalves::resolves(Index groups) {
  constexpr double kWidestRange = 3e5, kLargestLoss = 1e12;
  // A bound on sigma, which is near for the low ranks that the penalty leaves.
  const double sigma = 1 + shaped(start_).topLeftCorner(d_, tasks_).norm();
  for (Index t = 0; t < tasks_; ++t) {
    const auto diagonal = whole_->block(0, t * side_, side_, side_).diagonal();
    if (!(diagonal.head(d_ + 1).sum() * groups * sigma <= kWidestRange && diagonal[d_ + 1] <= kLargestLoss))
      return false;
  }
  return d_ > 0 && sigma * sigma <= kWidestRange && ridge_.maxCoeff() <= kLargestLoss && std::isnormal(unit_);
}

void RoughHalves::reduce(const std::vector<bool>& held, SingleMatrix& grams) {
  for_stretches(tasks_, 1.0 * rows_->size() * side_, [&](Index, Index first, Index end) {
    constexpr Index kBatch = 64;
    SingleMatrix batch(height_, kBatch);
    for (Index t = first; t < end; ++t) {
      bool overwrites = true;
      for (Index row = starts_[t]; overwrites || row < starts_[t + 1]; overwrites = false) {
        Index count = 0;
        for (; row < starts_[t + 1] && count < kBatch; count += !held[row++])
          std::copy_n(rows_.column(row), height_, batch.column(count));
        loops->add_single_product({grams.column(t * side_), batch.column(0), batch.column(0), height_, side_,
                                   count, height_, 1, overwrites});
      }
    }
  });
}

void RoughHalves::multiply_blocks(SingleMatrix& blocks, SingleMatrix& in, SingleMatrix& out) {
  for_stretches(tasks_, 2.0 * blocks->size(), [&](Index, Index first, Index end) {
    loops->multiply_single_blocks(height_, side_, end - first, blocks.column(first * side_), in.column(first),
                                  out.column(first));
  });
}

void RoughHalves::expand(const Vector& x, float last) {
  narrow_tasks(x, in_);
  if (shared_.any()) in_->colwise() += Eigen::VectorXf(shaped(x).col(tasks_).cast<float>());
  in_->row(d_ + 1).setConstant(last);
}

template <class AddPenalty>
void RoughHalves::contract(Vector& out, const AddPenalty& add_penalty) {
  out_->row(d_ + 1).setZero();
  if (shared_.any()) {
    for (Index t = 0; t < tasks_; ++t)
      shaped(out).col(tasks_) += out_->col(t).cwiseProduct(shared_).cast<double>();
  }
  add_penalty();
  loops->add_widened(out_->size(), out_.column(0), 1, out.data());
}

double RoughHalves::loss(SingleMatrix& grams, const Vector& x) {
  loops->combine(x.size(), 1, x.data(), -1, start_.data(), change_.data());
  expand(change_, -1);
  multiply_blocks(grams, in_, out_);
  double total = 0;
  // In sums short enough for single precision.
  constexpr Index kLongestSum = 1024;
  for (Index first = 0; first < in_->size(); first += kLongestSum) {
    const Index count = std::min(kLongestSum, in_->size() - first);
    total += Eigen::VectorXf::Map(in_->data() + first, count)
                 .dot(Eigen::VectorXf::Map(out_->data() + first, count));
  }
  return total / 2;
}

double RoughHalves::evaluate(const Vector& x, Vector& gradient) {
  gradient = ridge_.cwiseProduct(x);
  double value = loops->dot(x.size(), x.data(), gradient.data()) / 2 + loss(train_, x);
  narrow_tasks(x, W_);
  contract(gradient, [&] { value += penalty_->evaluate(W_, out_); });
  return value;
}

// As Preconditioner's dense form, with  S = R + sum_t Omega_t B_t^-1 H_t,  which cancels nothing.
void RoughHalves::prepare_step(const Vector&) {
  if (steps_++ % kStepsOfBlocks) return;
  const Index p = d_ + 1;
  const bool shares = shared_.any();
  SingleMatrix parts(height_, shares ? p * stretch_count(tasks_) : 0);
  for_stretches(tasks_, 2.0 * side_ * train_->size(), [&](Index piece, Index first, Index end) {
    SingleMatrix metric(height_, p), share(height_, p);
    for (Index t = first; t < end; ++t) {
      penalty_->task_metric(t, metric.column(0));
      (*metric)(d_, d_) = 0;
      metric->diagonal() += shaped(ridge_).col(t).head(p).cast<float>();
      auto block = inverses_->middleCols(t * side_, p);
      block = train_->middleCols(t * side_, p) + *metric;
      block.row(p).setZero();
      loops->invert_singles(height_, p, block.data());
      if (!shares) continue;
      multiply_.plain(share.column(0), p, p, block.data(), train_.column(t * side_));
      multiply_.plain(parts.column(piece * p), p, p, metric.column(0), share.column(0), true);
    }
  });
  if (!shares) return;
  for (Index j = 0; j < p; ++j) {
    for (Index i = 0; i < p; ++i) {
      double entry = i == j ? shaped(ridge_)(j, tasks_) : 0;
      for (Index first = 0; first < parts->cols(); first += p)
        entry += ((*parts)(i, first + j) + (*parts)(j, first + i)) / 2;
      (*shared_inverse_)(i, j) = shared_[i] * shared_[j] * static_cast<float>(entry);
    }
  }
  loops->invert_singles(height_, p, shared_inverse_.column(0));
}

void RoughHalves::precondition(const Vector& gradient, Vector& out) {
  out.setZero(gradient.size());
  narrow_tasks(gradient, in_);
  multiply_blocks(inverses_, in_, out_);
  loops->add_widened(out_->size(), out_.column(0), 1, out.data());
  if (!shared_.any()) return;

  multiply_blocks(train_, out_, in_);
  Eigen::VectorXf pull = shaped(gradient).col(tasks_).cast<float>(), common(height_);
  for (Index t = 0; t < tasks_; ++t) pull -= in_->col(t).cwiseProduct(shared_);
  multiply_.plain(common.data(), 1, d_ + 1, shared_inverse_.column(0), pull.data());
  shaped(out).col(tasks_) = common.cast<double>();
  in_->colwise() = common;
  multiply_blocks(train_, in_, out_);
  multiply_blocks(inverses_, out_, in_);
  loops->add_widened(in_->size(), in_.column(0), -1, out.data());
}

Matrix RoughHalves::hypergradient(const Matrix& theta, const std::vector<bool>& held, double tol) {
  require(theta.rows() == tasks_ && theta.cols() > 0 && theta.allFinite(),
          "theta needs one finite row per task.");
  require(static_cast<Index>(held.size()) == rows_->cols(), "The mask needs one entry per observation.");
  if (!penalty_ || penalty_->size() != theta.cols()) {
    require(resolves(theta.cols()), "Single precision does not resolve this problem.");
    penalty_.emplace(height_, d_, tasks_, theta.cols());
  }
  penalty_->set_theta(theta);
  reduce(held, train_);
  steps_ = 0;
  minimize(*this, x_, {tol, kMostLowerSteps});

  // The validation loss is the whole less the training loss.
  Vector downhill = Vector::Zero(x_.size());
  loss(train_, x_);
  multiply_blocks(whole_, in_, extra_);
  *out_ -= *extra_;
  contract(downhill, [] {});

  penalty_->prepare_products(W_);
  const auto hessian_product = [&](const Vector& direction, Vector& out) {
    out = ridge_.cwiseProduct(direction);
    expand(direction, 0);
    multiply_blocks(train_, in_, out_);
    if (shared_.any()) narrow_tasks(direction, in_);
    contract(out, [&] { penalty_->add_hessian_product(in_, out_); });
  };
  const Vector adjoint = solve_adjoint(*this, hessian_product, downhill, tol);
  narrow_tasks(adjoint, in_);
  return unit_ * penalty_->theta_gradient(W_, in_);
}

}  // namespace groupmtl
