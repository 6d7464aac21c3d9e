// Which level of each factor every row has, and what follows from that alone.
//
// The levels are the nodes of a graph, in which two levels are joined if they share a row. That is the
// pattern of the posterior precision, whatever the weights, the variances and the columns that vary.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "support/types.hpp"

namespace groupmtl {

using Codes = std::vector<std::int32_t>;

// The pairs of levels of two factors that occur together, sorted.
struct Crossing {
  Index first, second;
  Codes pair_of_row, first_level, second_level;
};

// An order of the nodes for a Cholesky factorisation. Node order[i] is joined, when its turn comes, to the
// later positions cliques[i], which ascend. The nodes past the last clique form one dense matrix.
struct Elimination {
  Codes order;
  std::vector<Codes> cliques;
};

class Levels {
 public:
  // `widths` are the expected numbers of coefficients per level. If an exact factorisation would take more
  // than `most_flops`, there is no plan.
  Levels(std::vector<Codes> level_of_row, std::vector<Index> level_counts, const std::vector<Index>& widths,
         double most_flops);

  Index n_factors() const { return static_cast<Index>(sizes.size()); }
  Index n_rows() const { return static_cast<Index>(codes[0].size()); }

  std::vector<Codes> codes;
  std::vector<Index> sizes;
  std::vector<Index> first_node;  // of each factor, and last their total
  std::vector<Crossing> crossings;
  std::optional<Elimination> plan;
};

}  // namespace groupmtl
