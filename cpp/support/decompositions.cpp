#include <algorithm>
#include <numeric>
#include <vector>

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

// The lower triangle, with zeros above it and in the padding below.
void copy_lower(MatrixView from, Eigen::Map<Matrix>& to) {
  const Index n = from.cols();
  std::fill_n(to.data(), to.size(), 0.0);
  for (Index j = 0; j < n; ++j) std::copy_n(from.col(j).data() + j, n - j, &to(j, j));
}

Index packed_length(Index row, Index side) {
  return padded(std::min((row / kPackedRows + 1) * kPackedRows, side));
}

}  // namespace

void symmetric_eigen(const Matrix& symmetric, Vector& values, Matrix& vectors) {
  const Index n = symmetric.cols(), height = padded(n);
  // An interrupt may run Python code, and that may decompose something else, so no workspace is shared.
  Vector storage = Vector::Zero(height * (n + 3) + 8);
  Eigen::Map<Matrix> basis(on_cache_line(storage.data()), height, n);
  double* unsorted = basis.data() + basis.size();
  copy_lower(symmetric, basis);
  values.resize(n);
  vectors.resize(n, n);
  if (n == 0) return;
  require((0 * basis).sum() == 0, kOverflow);
  const double largest = basis.cwiseAbs().maxCoeff(), scale = largest > 0 ? largest : 1;
  basis /= scale;
  mirror_lower(basis.topRows(n));
  require(loops->symmetric_eigen(n, height, basis.data(), unsorted, unsorted + height),
          "The eigendecomposition did not converge.");

  std::vector<Index> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](Index a, Index b) { return unsorted[a] < unsorted[b]; });
  for (Index j = 0; j < n; ++j) {
    values[j] = scale * unsorted[order[j]];
    std::copy_n(&basis(0, order[j]), n, &vectors(0, j));
  }
  require(values.allFinite(), kOverflow);
}

void invert_cholesky(MatrixSlot matrix) {
  require(matrix.diagonal().allFinite(), kOverflow);
  const Index n = matrix.rows(), height = padded(n);
  const Workspace room(height * (2 * n + 1));
  Eigen::Map<Matrix> factor(room.data, height, n), inverse(room.data + height * n, height, n);
  copy_lower(matrix, factor);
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
