// Decision trees as flat arrays, and the sums of their leaves. Nothing here grows a tree.
#pragma once

#include <cstdint>

#include "support/types.hpp"

namespace groupmtl {

inline constexpr Index kSetBytes = 32;  // a set has a bit for each of 256 codes

// Borrowed arrays. A root or child is the number of a split, or for leaf k the negative number ~k.
struct Forest {
  Index n_trees, n_splits, n_sets;
  const std::int32_t* roots;
  const std::int32_t* columns;   // the input that each split reads
  const double* thresholds;      // a value up to it goes left
  const std::int32_t* sets;      // or, unless this is negative, a code in that set does
  const std::int32_t* children;  // left and right
  const double* left_shares;     // an input of NaN goes both ways, in the training rows' proportions
  const std::uint8_t* set_bits;
  Eigen::Map<const Matrix> values;  // outputs x leaves
};

// From inputs x rows to outputs x rows. Every index is checked where it is used.
Matrix forest_sums(const Forest& forest, MatrixView inputs);

}  // namespace groupmtl
