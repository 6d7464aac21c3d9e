// A data term over rows: any layout with any family. Task t owns observations [starts[t], starts[t + 1]).
#pragma once

#include <vector>

#include "data/data_term.hpp"
#include "data/row_layout.hpp"

namespace groupmtl {

// One borrowed entry per observation. `weights` and `offsets` may be null. An offset is a known part of the
// margin, such as a log exposure.
struct Responses {
  const double *targets, *weights, *offsets;
};

class RowTerm final : public DataTerm {
 public:
  RowTerm(std::unique_ptr<RowLayout> layout, std::vector<Index> starts,
          std::shared_ptr<const Family> likelihood, Responses responses);

  void evaluate(const Matrix& coef, Vector& losses, Matrix& gradient, IndexedJob beside) const override;
  Vector curvature(const Matrix& coef, bool exact) const override;
  Vector weights() const override;
  void hessian_product(const Vector& curvature, const Matrix& direction, Matrix& out) const override;
  void hessian(const Vector& curvature, Index task, MatrixSlot out) const override;
  void moments(const Vector& curvature, Matrix& squares, Matrix& sums) const override;
  double pass_cost() const override;
  double hessian_cost() const override;
  double stored_values() const override { return layout_->stored_values(); }
  const RowTerm* rows() const override { return this; }

  // Every observation's margin, with its offset.
  Vector margins(const Matrix& coef) const;

  const RowLayout& layout() const { return *layout_; }
  const Responses& responses() const { return responses_; }
  Index first(Index task) const { return starts_[task]; }
  Index count(Index task) const { return starts_[task + 1] - starts_[task]; }

 private:
  // The unit of parallel work. A task's first block adds into the task's own column of a result; each later
  // one into a spare column, and those are added in order afterwards.
  struct Block {
    Index task, first, count, spare;
  };

  // Calls visit(task, first, count, column) for every batch of rows, with `column` zeroed before a block's
  // first batch. It returns a number, and these are summed per task into `totals`.
  template <class Visit>
  void accumulate(Matrix& out, Vector* totals, IndexedJob beside, const Visit& visit) const;
  // The margins without their offsets, and with them.
  void products(const Matrix& coef, Index task, Index first, Index count, double* out) const;
  void margins(const Matrix& coef, Index task, Index first, Index count, double* out) const;
  const double* weights_from(Index first) const {
    return responses_.weights ? responses_.weights + first : nullptr;
  }
  void add_rows(Index first, Index count, const double* factors, double* out) const;

  std::unique_ptr<RowLayout> layout_;
  std::vector<Index> starts_;
  Responses responses_;
  std::vector<Block> blocks_;
  Index spare_columns_ = 0, batch_rows_;
};

}  // namespace groupmtl
