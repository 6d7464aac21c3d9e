// Products with a run of observations, [first, first + count).
//
// Observation i is row `order[i]` of a matrix that the layout only borrows. Folds, resamples and tasks that
// share one X are therefore index lists, not copies.
#pragma once

#include <cstdint>
#include <memory>

#include "support/types.hpp"

namespace groupmtl {

// An observation's row where it lies. A dense one has no `columns`.
struct StoredRow {
  Index row, size;
  bool is_dense;
  const double* values;
  const std::int32_t* columns;
  const float* singles = nullptr;  // in place of `values`
  double operator[](Index k) const { return singles ? singles[k] : values[k]; }
};

class RowLayout {
 public:
  RowLayout(Index features, Index observations) : n_features(features), n_observations(observations) {}
  virtual ~RowLayout() = default;

  // out[i] = x_i . coef
  virtual void multiply(Index first, Index count, const double* coef, double* out) const = 0;
  // out += sum of factors[i] x_i
  virtual void add_rows(Index first, Index count, const double* factors, double* out) const = 0;
  // out += sum of factors[i] x_i^2, elementwise
  virtual void add_squares(Index first, Index count, const double* factors, double* out) const = 0;
  // out = factor x_i
  virtual void copy_scaled(Index observation, double factor, double* out) const = 0;
  virtual StoredRow stored(Index observation) const = 0;
  // The lower triangle of X diag(scales)^2 X', count x count.
  virtual void kernel(Index first, Index count, const Vector& scales, MatrixSlot out) const = 0;

  // The mean cost of one row, in dense multiply-adds.
  virtual double row_cost() const = 0;
  virtual double stored_values() const = 0;

  const Index n_features, n_observations;
};

struct RowOrder {
  const std::int64_t* rows;
  Index size;
};

// Among `height` stored rows. Their `order` must not be null.
std::unique_ptr<RowLayout> dense_rows(const Rows<double>& rows, Index height);
std::unique_ptr<RowLayout> dense_rows(const Rows<float>& rows, Index height);
// The same with arithmetic in single precision, which is twice as fast and good to six digits. Each row may
// have zeros after its features.
std::unique_ptr<RowLayout> rough_rows(const Rows<float>& rows, Index height, Index features);

// Compressed sparse rows without duplicate entries.
std::unique_ptr<RowLayout> sparse_rows(const double* values, const std::int32_t* columns,
                                       const std::int64_t* starts, Index rows, Index features,
                                       RowOrder order);

}  // namespace groupmtl
