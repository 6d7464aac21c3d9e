// Anderson's acceleration of a fixed-point iteration z -> z + step(z). The next point is the affine
// combination of the latest images whose steps, combined alike, are shortest.
#pragma once

#include "support/types.hpp"

namespace groupmtl {

class Anderson {
 public:
  // Overwrites z, at which the iteration would take `step`.
  void advance(VectorSlot z, VectorView step);

 private:
  // Twice as many save about one iteration in twenty.
  static constexpr Index kMemory = 5;

  Matrix step_changes_, image_changes_, gram_;
  Vector step_, image_, overlaps_;
  double size_ = INFINITY;
  Index count_ = 0;
};

}  // namespace groupmtl
