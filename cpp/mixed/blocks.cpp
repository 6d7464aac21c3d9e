#include "mixed/blocks.hpp"

namespace groupmtl {

void add_block_product(MatrixSlot out, const Factor& a, const Factor& b, double scale) {
  // From about a cube of side 8 on, packing the factors pays.
  constexpr Index kLargestPlainVolume = 600;
  const Index rows = out.rows(), cols = out.cols(), depth = a.cols();
  if (rows * cols * depth > kLargestPlainVolume) return add_product(out, a, b, scale);
  const double *left = a.matrix.data(), *right = b.matrix.data();
  const Index left_stride = a.matrix.outerStride(), down = b.transposed ? b.matrix.outerStride() : 1;
  const Index across = b.transposed ? 1 : b.matrix.outerStride();
  for (Index j = 0; j < cols && depth; ++j) {
    double* column = out.data() + j * out.outerStride();
    const double* factors = right + j * across;
    if (!a.transposed) {
      for (Index k = 0; k < depth; ++k)
        add_scaled(column, left + k * left_stride, rows, scale * factors[k * down]);
      continue;
    }
    for (Index i = 0; i < rows; ++i) {
      double sum = 0;
      for (Index k = 0; k < depth; ++k) sum += left[i * left_stride + k] * factors[k * down];
      column[i] += scale * sum;
    }
  }
}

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
