// The eigendecompositions of several Gram matrices of one size.
#pragma once

#include "support/types.hpp"

namespace groupmtl {

// `grams` has their lower triangles side by side, and ends as their eigenvectors. Each column of `values`
// gets one's eigenvalues, in no order. Neither may have gaps between columns. Throws if they are not finite.
void gram_eigens(MatrixSlot grams, MatrixSlot values);

}  // namespace groupmtl
