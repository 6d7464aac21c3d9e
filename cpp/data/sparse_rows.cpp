#include "data/row_layout.hpp"

namespace groupmtl {
namespace {

// An indexed multiply-add costs about this many vectorised ones.
constexpr double kIndexingCost = 6;

class SparseRows final : public RowLayout {
 public:
  SparseRows(const double* values, const std::int32_t* columns, const std::int64_t* starts, Index rows,
             Index features, RowOrder order)
      : RowLayout(features, order.size),
        values_(values),
        columns_(columns),
        starts_(starts),
        rows_(rows),
        order_(order.rows) {}

  void multiply(Index first, Index count, const double* coef, double* out) const override {
    for (Index i = 0; i < count; ++i) {
      double sum = 0;
      each_entry(first + i, [&](Index j, double x) { sum += x * coef[j]; });
      out[i] = sum;
    }
  }

  void add_rows(Index first, Index count, const double* factors, double* out) const override {
    for (Index i = 0; i < count; ++i)
      each_entry(first + i, [&](Index j, double x) { out[j] += factors[i] * x; });
  }

  void add_squares(Index first, Index count, const double* factors, double* out) const override {
    for (Index i = 0; i < count; ++i) {
      each_entry(first + i, [&](Index j, double x) { out[j] += factors[i] * x * x; });
    }
  }

  void copy_scaled(Index observation, double factor, double* out) const override {
    std::fill_n(out, n_features, 0.0);
    add_rows(observation, 1, &factor, out);
  }

  StoredRow stored(Index observation) const override {
    const Index row = order_[observation], first = starts_[row];
    return {row, starts_[row + 1] - first, false, values_ + first, columns_ + first};
  }

  void kernel(Index first, Index count, const Vector& scales, MatrixSlot out) const override {
    Vector scattered = Vector::Zero(n_features);
    for (Index i = 0; i < count; ++i) {
      each_entry(first + i, [&](Index j, double x) { scattered[j] = x * scales[j] * scales[j]; });
      multiply(first + i, count - i, scattered.data(), &out(i, i));
      each_entry(first + i, [&](Index j, double) { scattered[j] = 0; });
    }
  }

  double row_cost() const override { return 1 + kIndexingCost * stored_values() / std::max<Index>(rows_, 1); }
  double stored_values() const override { return static_cast<double>(starts_[rows_]); }

 private:
  template <class Visit>
  void each_entry(Index observation, const Visit& visit) const {
    const Index row = order_[observation];
    for (Index k = starts_[row]; k < starts_[row + 1]; ++k) visit(columns_[k], values_[k]);
  }

  const double* values_;
  const std::int32_t* columns_;
  const std::int64_t* starts_;
  Index rows_;
  const std::int64_t* order_;
};

}  // namespace

std::unique_ptr<RowLayout> sparse_rows(const double* values, const std::int32_t* columns,
                                       const std::int64_t* starts, Index rows, Index features,
                                       RowOrder order) {
  return std::make_unique<SparseRows>(values, columns, starts, rows, features, order);
}

}  // namespace groupmtl
