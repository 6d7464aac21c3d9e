// The columns of a mixed model, whose margin on row i is
//
//     x_i' beta + sum over factors k of z_ki' u_k[level of i],
//
// and their weighted cross products. The deviations u lie in one vector, by factor, level and column.
#pragma once

#include <memory>

#include "mixed/levels.hpp"

namespace groupmtl {

// A symmetric matrix over the deviations, on the pattern of the levels. Each block is one column of its
// stack.
struct LevelMatrix {
  std::vector<Matrix> diagonal;  // by factor and level
  std::vector<Matrix> pairs;     // by crossing and pair; a block's rows belong to the first factor
};

struct Design {
  Design(std::shared_ptr<const Levels> level_graph, MatrixView shared, std::vector<Matrix> level_features);

  Index n_rows() const { return columns.cols(); }
  Index n_shared() const { return columns.rows() - 1; }
  Index n_factors() const { return levels->n_factors(); }
  Index n_deviations() const { return starts.back(); }
  Index width(Index factor) const { return features[factor].rows(); }
  Index start(Index factor, Index level) const { return starts[factor] + level * width(factor); }
  const double* z(Index factor, Index row) const { return features[factor].data() + row * width(factor); }
  void set_zero(LevelMatrix& matrix) const;

  // Takes from `rows`, which are rows first, first + 1, ... of the data, what `effects` (a column per
  // deviation) make of their level features.
  void subtract_levels(MatrixView effects, Index first, MatrixSlot rows) const;

  std::shared_ptr<const Levels> levels;
  Matrix columns;                // a column per row: x, and last the target that is fitted
  std::vector<Matrix> features;  // likewise, z
  std::vector<Index> starts;
};

// Rows go through products in batches of this many, which stay in the cache.
inline constexpr Index kDesignBatch = 256;

struct CrossProducts {
  void assemble(const Design& design, const Vector& row_precisions);

  Vector precisions;
  Matrix gram;    // of the columns
  Matrix border;  // of the columns with the level features
  LevelMatrix blocks;
};

}  // namespace groupmtl
