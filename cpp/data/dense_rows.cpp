// Four rows at a time, so that each load of the coefficients or the gradient serves four multiply-adds.
// Eigen's matrix-vector product does the same but cannot follow an index list.
#include <algorithm>
#include <array>

#include "data/row_layout.hpp"
#include "support/linalg.hpp"

namespace groupmtl {
namespace {

using namespace Eigen::internal;
constexpr int kQuad = 4;
using Quad = std::array<const double*, kQuad>;
// Two cache lines.
constexpr Index kStride = 16;

template <bool kVectorized>
struct PacketFor {
  using Type = double;
};
template <>
struct PacketFor<true> {
  using Type = packet_traits<double>::type;
};

// Rows must be at least one packet long, or empty.
template <bool kVectorized>
class DenseRows final : public RowLayout {
  using Packet = typename PacketFor<kVectorized>::Type;
  static constexpr Index kLanes = sizeof(Packet) / sizeof(double);

 public:
  DenseRows(const double* values, Index rows, Index features, Index stride, RowOrder order)
      : RowLayout(features, order.size), values_(values), rows_(rows), stride_(stride), order_(order.rows) {}

  void multiply(Index first, Index count, const double* coef, double* out) const override {
    if (n_features == 0) return std::fill(out, out + count, 0.0);
    double tail[kLanes], sums[kQuad];
    for (Index k = 0; k < kLanes; ++k)
      tail[k] = kLanes - k <= n_features % kLanes ? coef[n_features - kLanes + k] : 0;
    for (Index i = 0; i < count; i += kQuad) {
      const bool whole = i + kQuad <= count;
      dot(quad(first + i, first + count), quad(first + count + i, n_observations), coef, ploadu<Packet>(tail),
          whole ? out + i : sums);
      if (!whole) std::copy_n(sums, count - i, out + i);
    }
  }

  void add_rows(Index first, Index count, const double* factors, double* out) const override {
    add_all<false>(first, count, factors, out);
  }

  void add_squares(Index first, Index count, const double* factors, double* out) const override {
    add_all<true>(first, count, factors, out);
  }

  void copy_scaled(Index observation, double factor, double* out) const override {
    Eigen::Map<Vector>(out, n_features) = factor * Eigen::Map<const Vector>(row(observation), n_features);
  }

  StoredRow stored(Index observation) const override {
    return {order_[observation], n_features, true, row(observation), nullptr};
  }

  void kernel(Index first, Index count, const Vector& scales, MatrixSlot out) const override {
    Matrix scaled(n_features, count);
    for (Index i = 0; i < count; ++i) {
      scaled.col(i) = Eigen::Map<const Vector>(row(first + i), n_features).cwiseProduct(scales);
    }
    out.setZero();
    add_lower_outer(out, transposed(scaled));
  }

  double row_cost() const override { return n_features; }
  double stored_values() const override { return 1.0 * rows_ * n_features; }

 private:
  const double* row(Index observation) const { return values_ + order_[observation] * stride_; }

  // Four rows from `first`. Past the end of the run its last row stands in, and the result is ignored.
  Quad quad(Index first, Index end) const {
    Quad rows;
    for (int r = 0; r < kQuad; ++r) rows[r] = row(std::min(first + r, end - 1));
    return rows;
  }

  // The hardware's prefetcher starts afresh on every row and idles while a batch is reread from cache. So the
  // first reading of a batch asks for the first halves of the next batch's rows, and the second for the rest.
  static void prefetch(const Quad& rows, Index offset) {
    for (const double* ahead : rows) Eigen::internal::prefetch(ahead + offset);
  }

  // `tail` holds the coefficients of a row's last packet, with zeros where the whole packets overlap it.
  void dot(const Quad& x, const Quad& ahead, const double* coef, Packet tail, double* out) const {
    const Index length = n_features;
    Packet even[kQuad], odd[kQuad];
    for (int r = 0; r < kQuad; ++r) {
      even[r] = pset1<Packet>(0);
      odd[r] = pmul(ploadu<Packet>(x[r] + length - kLanes), tail);
    }
    const auto add_packet = [&](Packet* sums, Index j) {
      const Packet factor = ploadu<Packet>(coef + j);
      for (int r = 0; r < kQuad; ++r) sums[r] = pmadd(ploadu<Packet>(x[r] + j), factor, sums[r]);
    };
    Index j = 0;
    for (; j + kStride <= length; j += kStride) {
      prefetch(ahead, j / 2);
      for (Index k = 0; k < kStride; k += 2 * kLanes)
        add_packet(even, j + k), add_packet(odd, j + k + kLanes);
    }
    for (; j + kLanes <= length; j += kLanes) add_packet(even, j);
    for (int r = 0; r < kQuad; ++r) out[r] = predux(padd(even[r], odd[r]));
  }

  template <bool kSquared>
  void add_all(Index first, Index count, const double* factors, double* out) const {
    const Index length = n_features;
    if (length == 0) return;
    for (Index i = 0; i < count; i += kQuad) {
      const Quad x = quad(first + i, first + count), ahead = quad(first + count + i, n_observations);
      Packet factor[kQuad];
      for (int r = 0; r < kQuad; ++r) factor[r] = pset1<Packet>(i + r < count ? factors[i + r] : 0);
      const auto summed = [&](Index j) {
        Packet sum = ploadu<Packet>(out + j);
        for (int r = 0; r < kQuad; ++r) {
          const Packet value = ploadu<Packet>(x[r] + j);
          sum = pmadd(kSquared ? pmul(value, value) : value, factor[r], sum);
        }
        return sum;
      };
      // The last packet may overlap the one before. It is read first, so both write the same there.
      const Packet last = summed(length - kLanes);
      Index j = 0;
      for (; j + kStride <= length; j += kStride) {
        prefetch(ahead, (length + j) / 2);
        for (Index k = 0; k < kStride; k += kLanes) pstoreu(out + j + k, summed(j + k));
      }
      for (; j + kLanes < length; j += kLanes) pstoreu(out + j, summed(j));
      pstoreu(out + length - kLanes, last);
    }
  }

  const double* values_;
  Index rows_, stride_;
  const std::int64_t* order_;
};

}  // namespace

std::unique_ptr<RowLayout> dense_rows(const double* values, Index rows, Index features, Index stride,
                                      RowOrder order) {
  if (features < packet_traits<double>::size)
    return std::make_unique<DenseRows<false>>(values, rows, features, stride, order);
  return std::make_unique<DenseRows<true>>(values, rows, features, stride, order);
}

}  // namespace groupmtl
