#include "mixed/blocks.hpp"

namespace groupmtl {

double invert_root(MatrixSlot block) {
  if (block.rows() == 1 && block(0, 0) > 0) {
    const double log_determinant = std::log(block(0, 0));
    block(0, 0) = 1 / std::sqrt(block(0, 0));
    return log_determinant;
  }
  // Where the rows fit exactly, rounding in their sums outweighs the prior along collinear columns. A few
  // units in the last place keep the block definite.
  block.diagonal() *= 1 + 2e-14;
  invert_cholesky(block);
  return -2 * block.diagonal().array().log().sum();
}

}  // namespace groupmtl
