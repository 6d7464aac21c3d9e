// Compiled once for each instruction set, under the name GROUPMTL_LOOPS.
#include "loops/cholesky.hpp"
#include "loops/eigensolver.hpp"
#include "loops/elementary.hpp"
#include "loops/lane_eigensolver.hpp"
#include "loops/lanes.hpp"
#include "loops/products.hpp"
#include "loops/rows.hpp"
#include "loops/singles.hpp"
#include "loops/smoothing.hpp"
#include "loops/vectors.hpp"

namespace groupmtl {

extern constexpr Loops GROUPMTL_LOOPS{kLanes,
                                      kSingleLanes,
                                      add_product,
                                      dot,
                                      combine,
                                      combine_scaled,
                                      narrow,
                                      add_widened,
                                      kRowLoops<double, double>,
                                      kRowLoops<float, double>,
                                      kRowLoops<float, float>,
                                      exponentials,
                                      logarithms,
                                      logistic,
                                      tridiagonalize,
                                      transform_vectors,
                                      gram_eigens<double>,
                                      scale_lines<double>,
                                      transpose,
                                      divide_differences,
                                      add_column_dots,
                                      gram_eigens<float>,
                                      scale_lines<float>,
                                      add_single_product,
                                      multiply_single_blocks,
                                      invert_singles,
                                      invert_cholesky,
                                      apply_inverse<double>,
                                      apply_inverse<float>,
                                      multiply_lanes,
                                      add_to_lanes};

}  // namespace groupmtl
