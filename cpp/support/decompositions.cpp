#include <algorithm>

#include "support/linalg.hpp"

namespace groupmtl {
namespace {

// Room that is kept between calls while it is small: these run many thousands of times on tiny matrices.
class Workspace {
 public:
  explicit Workspace(Index size) {
    constexpr Index kLargestKept = 1 << 17, kLine = 8;
    thread_local Vector kept;
    Vector& storage = size <= kLargestKept ? kept : own_;
    if (storage.size() < size + kLine) storage.resize(size + kLine);
    data = on_cache_line(storage.data());
  }
  double* data;

 private:
  Vector own_;
};

Index packed_length(Index row, Index side) {
  return padded(std::min((row / kPackedRows + 1) * kPackedRows, side));
}

}  // namespace

void invert_cholesky(MatrixSlot matrix) {
  require(matrix.diagonal().allFinite(), kOverflow);
  const Index n = matrix.rows(), height = padded(n);
  const Workspace room(height * (2 * n + 1));
  Eigen::Map<Matrix> factor(room.data, height, n), inverse(room.data + height * n, height, n);
  std::fill_n(factor.data(), factor.size(), 0.0);
  for (Index j = 0; j < n; ++j) std::copy_n(&matrix(j, j), n - j, &factor(j, j));
  loops->invert_cholesky(n, height, factor.data(), inverse.data(), inverse.data() + inverse.size());
  for (Index j = 0; j < n; ++j) std::copy_n(&inverse(0, j), n, &matrix(0, j));
}

InverseFactors::InverseFactors(Index side, Index count, bool single) : side_(side) {
  Index size = 0;
  for (Index row = 0; row < side; ++row) size += packed_length(row, side);
  if (single) {
    singles_.resize(size, count), scales_.resize(count);
  } else {
    doubles_.resize(size, count);
  }
}

void InverseFactors::set(Index at, MatrixView lower) {
  const auto pack = [&](auto* packed, Index size, double scale) {
    std::fill_n(packed, size, 0);
    for (Index i = 0; i < side_; packed += packed_length(i++, side_)) {
      for (Index j = 0; j <= i; ++j) packed[j] = scale * lower(i, j);
    }
  };
  if (!singles_.size()) return pack(doubles_.col(at).data(), doubles_.rows(), 1);
  const double largest = lower.diagonal().maxCoeff();
  scales_[at] = largest * largest;
  pack(singles_.col(at).data(), singles_.rows(), 1 / largest);
}

void InverseFactors::apply(Index at, const double* v, double* out) const {
  const Workspace room(2 * padded(side_));
  singles_.size() ? loops->apply_float_inverse(side_, singles_.col(at).data(), scales_[at], v, out, room.data)
                  : loops->apply_inverse(side_, doubles_.col(at).data(), 1, v, out, room.data);
}

}  // namespace groupmtl
