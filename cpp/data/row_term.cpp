#include "data/row_term.hpp"

#include <algorithm>
#include <cmath>

#include "support/linalg.hpp"

namespace groupmtl {
namespace {

// A batch is read twice, for its margins and for its gradient, and should stay in the first-level cache.
constexpr double kBatchValues = 3072;
constexpr double kBlockValues = 262144;
// The elementwise loss of one row, in flops.
constexpr double kLossCost = 60;

const auto nothing = [](Index) {};

}  // namespace

RowTerm::RowTerm(std::unique_ptr<RowLayout> layout, std::vector<Index> starts,
                 std::shared_ptr<const Family> likelihood, Responses responses)
    : DataTerm(layout->n_features, static_cast<Index>(starts.size()) - 1, std::move(likelihood)),
      layout_(std::move(layout)),
      starts_(std::move(starts)),
      responses_(responses) {
  const double row_cost = layout_->row_cost() + 1;
  batch_rows_ = std::clamp<Index>(static_cast<Index>(kBatchValues / row_cost) / 4 * 4, 8, kBatchRows);
  // A block must outweigh the column that it writes, which matters for sparse rows.
  const auto block_rows = static_cast<Index>(1 + std::max(kBlockValues, 64.0 * n_features) / row_cost);
  for (Index t = 0; t < n_tasks; ++t) {
    const Index pieces = std::max<Index>(count(t) / block_rows, 1);
    for (Index i = 0; i < pieces; ++i) {
      const Index skipped = count(t) * i / pieces;
      blocks_.push_back(
          {t, first(t) + skipped, count(t) * (i + 1) / pieces - skipped, i ? spare_columns_++ : -1});
    }
  }
}

template <class Visit>
void RowTerm::accumulate(Matrix& out, Vector* totals, IndexedJob beside, const Visit& visit) const {
  Matrix spare(out.rows(), spare_columns_);
  Vector spare_totals(spare_columns_);
  parallel_for(static_cast<Index>(blocks_.size()) + 1, pass_cost(), [&](Index item) {
    if (item == 0) return beside(0);
    const Block& block = blocks_[item - 1];
    auto column = block.spare < 0 ? out.col(block.task) : spare.col(block.spare);
    column.setZero();
    double total = 0;
    for (Index i = 0; i < block.count; i += batch_rows_) {
      total += visit(block.task, block.first + i, std::min(batch_rows_, block.count - i), column.data());
    }
    if (totals) (block.spare < 0 ? (*totals)[block.task] : spare_totals[block.spare]) = total;
  });
  if (spare_columns_ == 0) return;
  for (const Block& block : blocks_) {
    if (block.spare < 0) continue;
    out.col(block.task) += spare.col(block.spare);
    if (totals) (*totals)[block.task] += spare_totals[block.spare];
  }
}

void RowTerm::products(const Matrix& coef, Index task, Index first, Index count, double* out) const {
  layout_->multiply(first, count, &coef(0, task), out);
  const double intercept = coef(n_features, task);
  for (Index i = 0; i < count; ++i) out[i] += intercept;
}

void RowTerm::margins(const Matrix& coef, Index task, Index first, Index count, double* out) const {
  products(coef, task, first, count, out);
  if (responses_.offsets) Vector::Map(out, count) += Vector::Map(responses_.offsets + first, count);
}

void RowTerm::add_rows(Index first, Index count, const double* factors, double* out) const {
  layout_->add_rows(first, count, factors, out);
  out[n_features] += Eigen::Map<const Vector>(factors, count).sum();
}

void RowTerm::evaluate(const Matrix& coef, Vector& losses, Matrix& gradient, IndexedJob beside) const {
  gradient.resize(n_features + 1, n_tasks);
  losses.resize(n_tasks);
  accumulate(gradient, &losses, beside, [&](Index task, Index first, Index count, double* column) {
    // Aligned, so that how its sum rounds does not depend on where a thread's stack lies.
    alignas(64) double values[kBatchRows];
    margins(coef, task, first, count, values);
    const double loss =
        family->loss_and_slopes(count, values, responses_.targets + first, weights_from(first));
    add_rows(first, count, values, column);
    return loss;
  });
}

Vector RowTerm::margins(const Matrix& coef) const {
  Vector out(layout_->n_observations);
  parallel_for(static_cast<Index>(blocks_.size()), pass_cost() / 2, [&](Index item) {
    const Block& block = blocks_[item];
    margins(coef, block.task, block.first, block.count, out.data() + block.first);
  });
  return out;
}

Vector RowTerm::weights() const {
  if (responses_.weights) return Vector::Map(responses_.weights, layout_->n_observations);
  return Vector::Ones(layout_->n_observations);
}

Vector RowTerm::curvature(const Matrix& coef, bool exact) const {
  if (family->bend == Family::Bend::kConstant) return weights();
  Vector out = coef.isZero(0) && !responses_.offsets ? Vector::Zero(layout_->n_observations) : margins(coef);
  const auto derive = exact ? &Family::second_derivatives : &Family::curvatures;
  parallel_for((out.size() + kBatchRows - 1) / kBatchRows, kLossCost * out.size() / 2, [&](Index batch) {
    const Index first = batch * kBatchRows;
    (*family.*derive)(std::min(kBatchRows, out.size() - first), &out[first], responses_.targets + first,
                      weights_from(first));
  });
  return out;
}

void RowTerm::hessian_product(const Vector& curvature, const Matrix& direction, Matrix& out) const {
  out.resize(n_features + 1, n_tasks);
  accumulate(out, nullptr, nothing, [&](Index task, Index first, Index count, double* column) {
    alignas(64) double values[kBatchRows];
    products(direction, task, first, count, values);
    for (Index i = 0; i < count; ++i) values[i] *= curvature[first + i];
    add_rows(first, count, values, column);
    return 0.0;
  });
}

void RowTerm::hessian(const Vector& curvature, Index task, MatrixSlot out) const {
  constexpr Index kRows = 256;
  thread_local Matrix batch;
  batch.resize(n_features + 1, kRows);
  out.setZero();
  for (Index done = 0; done < count(task); done += kRows) {
    if (done) check_interrupt();
    auto rows = batch.leftCols(std::min(kRows, count(task) - done));
    for (Index i = 0; i < rows.cols(); ++i) {
      const double root = std::sqrt(curvature[first(task) + done + i]);
      layout_->copy_scaled(first(task) + done + i, root, &rows(0, i));
      rows(n_features, i) = root;
    }
    add_lower_outer(out, rows);
  }
  mirror_lower(out);
}

void RowTerm::moments(const Vector& curvature, Matrix& squares, Matrix& sums) const {
  const Index height = n_features + 1;
  Matrix both(2 * height, n_tasks);
  accumulate(both, nullptr, nothing, [&](Index, Index first, Index count, double* column) {
    add_rows(first, count, &curvature[first], column);
    layout_->add_squares(first, count, &curvature[first], column + height);
    return 0.0;
  });
  sums = both.topRows(height);
  squares = both.bottomRows(height);
  squares.row(n_features) = sums.row(n_features);
}

double RowTerm::pass_cost() const {
  return (4 * layout_->row_cost() + kLossCost) * layout_->n_observations + 2.0 * n_features * n_tasks;
}

double RowTerm::hessian_cost() const {
  return (n_features + 8.0) * (n_features + 8.0) * layout_->n_observations;
}

}  // namespace groupmtl
