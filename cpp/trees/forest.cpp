#include "trees/forest.hpp"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "support/parallel.hpp"

namespace groupmtl {
namespace {

constexpr Index kRowsPerTree = 256;  // one tree stays in the cache while so many rows descend it
constexpr double kStepsPerTree = 40;
constexpr const char* kBroken = "A tree has an index outside its arrays, or a cycle.";

using Branches = std::vector<std::pair<Index, double>>;  // nodes still to visit, each with its share

bool goes_left(const Forest& forest, Index split, double x) {
  const Index set = forest.sets[split];
  if (set < 0) return x <= forest.thresholds[split];
  require(set < forest.n_sets, kBroken);
  if (!(0 <= x && x < 8 * kSetBytes)) return false;
  const auto code = static_cast<Index>(x);
  return forest.set_bits[set * kSetBytes + code / 8] >> (code % 8) & 1;
}

void add_tree(const Forest& forest, Index node, const double* x, Index n_inputs, double* sums,
              Branches& later) {
  double share = 1;
  // A tree visits no split twice. Two parents of one child could double the work at each level.
  for (Index visits = 0;;) {
    while (node >= 0) {
      require(node < forest.n_splits && ++visits <= forest.n_splits, kBroken);
      const Index column = forest.columns[node];
      require(0 <= column && column < n_inputs, kBroken);
      const std::int32_t* children = forest.children + 2 * node;
      if (std::isnan(x[column])) {
        later.emplace_back(children[1], share * (1 - forest.left_shares[node]));
        share *= forest.left_shares[node];
        node = children[0];
      } else {
        node = children[!goes_left(forest, node, x[column])];
      }
    }
    require(~node < forest.values.cols(), kBroken);
    const double* values = forest.values.data() + ~node * forest.values.rows();
    for (Index k = 0; k < forest.values.rows(); ++k) sums[k] += share * values[k];
    if (later.empty()) return;
    node = later.back().first, share = later.back().second;
    later.pop_back();
  }
}

}  // namespace

Matrix forest_sums(const Forest& forest, MatrixView inputs) {
  const Index n_rows = inputs.cols(), n_outputs = forest.values.rows();
  Matrix sums = Matrix::Zero(n_outputs, n_rows);
  const double flops = (kStepsPerTree + n_outputs) * forest.n_trees * n_rows;
  parallel_for((n_rows + kRowsPerTree - 1) / kRowsPerTree, flops, [&](Index block) {
    check_interrupt();
    Branches later;
    for (Index tree = 0; tree < forest.n_trees; ++tree) {
      for (Index row = block * kRowsPerTree; row < std::min(n_rows, (block + 1) * kRowsPerTree); ++row) {
        add_tree(forest, forest.roots[tree], inputs.data() + row * inputs.outerStride(), inputs.rows(),
                 sums.data() + row * n_outputs, later);
      }
    }
  });
  return sums;
}

}  // namespace groupmtl
