#include <algorithm>
#include <cmath>
#include <vector>

#include "data/row_layout.hpp"
#include "support/linalg.hpp"

namespace groupmtl {
namespace {

template <class Stored>
class DenseRows : public RowLayout {
 public:
  DenseRows(const Rows<Stored>& rows, Index height, Index features)
      : RowLayout(features, rows.count), rows_(rows), height_(height) {}

  void multiply(Index first, Index count, const double* coef, double* out) const override {
    exact_loops().multiply(rows_, first, count, coef, out);
  }
  void add_rows(Index first, Index count, const double* factors, double* out) const override {
    exact_loops().add(rows_, first, count, factors, out);
  }
  void add_squares(Index first, Index count, const double* factors, double* out) const override {
    exact_loops().add_squares(rows_, first, count, factors, out);
  }

  void copy_scaled(Index observation, double factor, double* out) const override {
    const Stored* values = row(observation);
    for (Index j = 0; j < n_features; ++j) out[j] = factor * values[j];
  }

  StoredRow stored(Index observation) const override {
    if constexpr (std::is_same_v<Stored, double>) {
      return {rows_.order[observation], n_features, true, row(observation), nullptr};
    } else {
      return {rows_.order[observation], n_features, true, nullptr, nullptr, row(observation)};
    }
  }

  void kernel(Index first, Index count, const Vector& scales, MatrixSlot out) const override {
    Matrix scaled(n_features, count);
    for (Index i = 0; i < count; ++i) {
      const Stored* values = row(first + i);
      for (Index j = 0; j < n_features; ++j) scaled(j, i) = scales[j] * values[j];
    }
    out.setZero();
    add_lower_outer(out, transposed(scaled));
  }

  double row_cost() const override { return n_features; }
  double stored_values() const override { return 1.0 * height_ * n_features; }

 protected:
  Rows<Stored> rows_;

 private:
  const Stored* row(Index observation) const {
    return rows_.values + rows_.order[observation] * rows_.stride;
  }
  static const RowLoops<Stored, double>& exact_loops() {
    if constexpr (std::is_same_v<Stored, double>) {
      return loops->double_rows;
    } else {
      return loops->float_rows;
    }
  }

  Index height_;
};

// Products and the sums within one batch are in single precision, and batches are added in double.
class RoughRows final : public DenseRows<float> {
 public:
  using DenseRows::DenseRows;

  void multiply(Index first, Index count, const double* coef, double* out) const override {
    float* narrowed = scratch(count);
    loops->narrow(n_features, coef, 1, narrowed);
    std::fill(narrowed + n_features, narrowed + rows_.length, 0.0F);
    loops->rough_rows.multiply(rows_, first, count, narrowed, narrowed + rows_.length);
    std::copy_n(narrowed + rows_.length, count, out);
  }
  void add_rows(Index first, Index count, const double* factors, double* out) const override {
    add(loops->rough_rows.add, first, count, factors, out);
  }
  void add_squares(Index first, Index count, const double* factors, double* out) const override {
    add(loops->rough_rows.add_squares, first, count, factors, out);
  }
  double row_cost() const override { return n_features / 2.0; }

 private:
  void add(RowLoops<float, float>::Loop loop, Index first, Index count, const double* factors,
           double* out) const {
    float* sums = scratch(count);
    std::fill_n(sums, rows_.length, 0.0F);
    loops->narrow(count, factors, 1, sums + rows_.length);
    loop(rows_, first, count, sums + rows_.length, sums);
    loops->add_widened(n_features, sums, 1, out);
  }

  // Room for a row, and then for a number from each of `count` rows.
  float* scratch(Index count) const {
    constexpr Index kLine = 16;
    thread_local Eigen::VectorXf storage;
    if (storage.size() < rows_.length + count + kLine) storage.resize(rows_.length + count + kLine);
    return on_cache_line(storage.data());
  }
};

}  // namespace

std::unique_ptr<RowLayout> dense_rows(const Rows<double>& rows, Index height) {
  return std::make_unique<DenseRows<double>>(rows, height, rows.length);
}

std::unique_ptr<RowLayout> dense_rows(const Rows<float>& rows, Index height) {
  return std::make_unique<DenseRows<float>>(rows, height, rows.length);
}

std::unique_ptr<RowLayout> rough_rows(const Rows<float>& rows, Index height, Index features) {
  return std::make_unique<RoughRows>(rows, height, features);
}

}  // namespace groupmtl
