#include "solvers/anderson.hpp"

#include <algorithm>

#include "support/linalg.hpp"

namespace groupmtl {

void Anderson::advance(VectorSlot z, VectorView step) {
  // The plain iteration never lengthens its step, so a combination that doubles it is undone.
  constexpr double kWorse = 4;
  // Damps the combination once the changes are all but dependent.
  constexpr double kDamping = 1e-10;
  const double size = step.squaredNorm();
  if (count_ > 0 && !(size <= kWorse * size_)) {
    z = image_;
    count_ = 0;
    return;
  }
  size_ = size;
  z += step;
  if (image_.size() == 0) {
    step_changes_.resize(z.size(), kMemory);
    image_changes_.resize(z.size(), kMemory);
    gram_.resize(kMemory, kMemory);
    overlaps_.resize(kMemory);
    step_ = step, image_ = z;
    return;
  }

  const Index newest = count_ % kMemory, used = std::min(++count_, kMemory);
  step_changes_.col(newest) = step - step_;
  image_changes_.col(newest) = z - image_;
  step_ = step, image_ = z;
  for (Index j = 0; j < used; ++j) {
    gram_(j, newest) = gram_(newest, j) = step_changes_.col(j).dot(step_changes_.col(newest));
    overlaps_[j] = j == newest ? step_changes_.col(j).dot(step) : overlaps_[j] + gram_(j, newest);
  }
  Matrix factor = gram_.topLeftCorner(used, used);
  factor.diagonal() *= 1 + kDamping;
  invert_cholesky(factor);
  const Vector along = factor.lazyProduct(overlaps_.head(used));
  for (Index j = 0; j < used; ++j) z -= factor.col(j).dot(along) * image_changes_.col(j);
}

}  // namespace groupmtl
