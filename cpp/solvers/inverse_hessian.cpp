#include "solvers/inverse_hessian.hpp"

#include <cmath>
#include <numeric>

#include "support/linalg.hpp"

namespace groupmtl {
namespace {

// The pairs may take a gigabyte, unless that is fewer than three of them.
constexpr Index kMostPairedValues = 1 << 27, kFewestPairs = 3;
constexpr Index kFloatsInLine = 16;

}  // namespace

InverseHessian::InverseHessian(Index size)
    : capacity_(std::clamp(kMostPairedValues / (size + 1), kFewestPairs, kMostPairs)),
      stride_((size / kFloatsInLine + 1) * kFloatsInLine) {
  const Index needed = 2 * capacity_ * stride_ + kFloatsInLine;
  if (storage_.size() < needed) storage_.resize(needed);
  pairs_ = on_cache_line(storage_.data());
  std::iota(slots_.begin(), slots_.end(), 0);
}

void InverseHessian::learn(const Vector& direction, double length, double bend, const Vector& before,
                           const Vector& after) {
  const double change = std::sqrt(combine(work_, after, -1, before)), step = std::sqrt(direction_squared_);
  if (!std::isnormal(change) || !std::isnormal(step)) return;
  count_ = std::min(count_ + 1, capacity_);
  std::rotate(slots_.begin(), slots_.begin() + count_ - 1, slots_.begin() + count_);
  for (Index i = count_ - 1; i > 0; --i) {
    ratios_[i] = ratios_[i - 1], probes_[i] = probes_[i - 1];
    for (Index j = i; j > 0; --j) products_(i, j) = products_(i - 1, j - 1);
  }
  sum_over_pieces(direction.size(), 2 * kPassFlops, [&](Index i, Index n) {
    loops->narrow(n, direction.data() + i, -1 / step, row(kSteps, slots_[0]) + i);
    loops->narrow(n, work_.data() + i, 1 / change, row(kChanges, slots_[0]) + i);
    return 0;
  });
  ratios_[0] = length * step / change;
  products_(0, 0) = bend / step / change;
  newest_change_ = change, newest_curvature_ = length * bend;
}

double InverseHessian::apply(Objective& objective, const Vector& gradient, Vector& direction) {
  const Index size = gradient.size();
  const auto& pass = loops->float_rows;
  const auto probe = [&](Side side, const Vector& vector) {
    return sum_over_pieces(size, kPassFlops * count_, [&](Index i, Index n) {
      ByAge sums = ByAge::Zero();
      pass.multiply(rows(side, i, n), 0, count_, vector.data() + i, sums.data());
      return sums;
    });
  };
  direction.resize(size);
  ByAge weights = ByAge::Zero();
  if (empty()) {
    objective.precondition(gradient, direction);
    scale_ = 1;
  } else {
    const ByAge probes = probe(kSteps, gradient);
    if (newest_change_ > 0) {
      for (Index i = 1; i < count_; ++i) products_(i, 0) = (probes[i] - probes_[i]) / newest_change_;
      if (!objective.preconditioner_has_scale()) {
        objective.precondition(work_, direction);
        scale_ = newest_curvature_ / dot(work_, direction);
      }
    }
    if (objective.preconditioner_has_scale()) scale_ = 1;
    probes_ = probes;

    for (Index i = 0; i < count_; ++i) {
      double along = probes[i];
      for (Index j = 0; j < i; ++j) along += weights[j] * products_(i, j);
      weights[i] = -along / products_(i, i);
    }
    sum_over_pieces(size, kPassFlops * count_, [&](Index i, Index n) {
      std::copy_n(gradient.data() + i, n, work_.data() + i);
      pass.add(rows(kChanges, i, n), 0, count_, weights.data(), work_.data() + i);
      return 0;
    });
    objective.precondition(work_, direction);
    const ByAge bent = scale_ * probe(kChanges, direction);
    for (Index j = count_ - 1; j >= 0; --j) {
      double along = bent[j];
      for (Index i = j + 1; i < count_; ++i) along += weights[i] * products_(i, j);
      weights[j] = -weights[j] * ratios_[j] - along / products_(j, j);
    }
  }
  newest_change_ = 0;

  const Eigen::Array2d sums = sum_over_pieces(size, kPassFlops * (count_ + 1), [&](Index i, Index n) {
    double* piece = direction.data() + i;
    if (scale_ != 1) loops->combine(n, scale_, piece, 0, piece, piece);
    pass.add(rows(kSteps, i, n), 0, count_, weights.data(), piece);
    return Eigen::Array2d(loops->dot(n, piece, gradient.data() + i), loops->dot(n, piece, piece));
  });
  direction_squared_ = sums[1];
  return sums[0];
}

}  // namespace groupmtl
