#include "support/gram_eigens.hpp"

#include <algorithm>

#include "support/linalg.hpp"
#include "support/parallel.hpp"

namespace groupmtl {

void gram_eigens(MatrixSlot grams, MatrixSlot values) {
  // Beyond this the lanes' matrices leave the first-level cache, and one matrix fills the vectors by itself.
  constexpr Index kLargestInLanes = 40;
  const Index n = values.rows(), count = values.cols(), lanes = n <= kLargestInLanes ? loops->lanes : 1;
  if (n == 0) return;
  const Index batches = (count + lanes - 1) / lanes;
  parallel_for(batches, 10.0 * batches * n * n * (n + 60), [&](Index batch) {
    const Index first = batch * lanes, size = std::min(lanes, count - first);
    if (size == 1) {
      Vector found;
      Matrix basis;
      symmetric_eigen(grams.middleCols(first * n, n), found, basis);
      grams.middleCols(first * n, n) = basis, values.col(first) = found;
      return;
    }
    thread_local Vector room;
    if (const Index needed = lanes * n * (n + 3) + 8; room.size() < needed) room.resize(needed);
    require(
        loops->gram_eigens(n, n, size, &grams(0, first * n), &values(0, first), on_cache_line(room.data())),
        kOverflow);
  });
}

}  // namespace groupmtl
