// Products of four feature columns with a matrix that has one row for each task, padded to whole vector
// lanes. A general matrix product would spend as long on packing such thin factors as on multiplying them.
#pragma once

#include <algorithm>
#include <array>

#include "support/linalg.hpp"

namespace groupmtl {

using FeatureBatch = std::array<const double*, kBatchFeatures>;

// column(first), column(first + 1), ... From `end` on, the last column stands in.
template <class Column>
FeatureBatch batch_from(Index first, Index end, const Column& column) {
  FeatureBatch batch;
  for (Index f = 0; f < kBatchFeatures; ++f) batch[f] = column(std::min(first + f, end - 1));
  return batch;
}

// With X the batch's columns: out = lanes X, which is lanes.rows() x 4.
inline void multiply_lanes(const Matrix& lanes, const FeatureBatch& batch, double* out) {
  loops->multiply_lanes(lanes.data(), lanes.rows(), lanes.cols(), batch.data(), out);
}

// lanes += weights * (steps X'), where * is elementwise and null weights are ones.
inline void add_to_lanes(Matrix& lanes, const Matrix* weights, const FeatureBatch& batch,
                         const double* steps) {
  loops->add_to_lanes(lanes.data(), lanes.rows(), lanes.cols(), weights ? weights->data() : nullptr,
                      batch.data(), steps);
}

}  // namespace groupmtl
