// Compiled once for each instruction set, under the name GROUPMTL_LOOPS.
#include "loops/cholesky.hpp"
#include "loops/eigensolver.hpp"
#include "loops/elementary.hpp"
#include "loops/lane_eigensolver.hpp"
#include "loops/lanes.hpp"
#include "loops/products.hpp"
#include "loops/rows.hpp"
#include "loops/smoothing.hpp"
#include "loops/vectors.hpp"

namespace groupmtl {

extern constexpr Loops GROUPMTL_LOOPS{kLanes,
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
                                      symmetric_eigen,
                                      gram_eigens,
                                      scale_lines,
                                      transpose,
                                      divide_differences,
                                      add_column_dots,
                                      invert_cholesky,
                                      apply_inverse<double>,
                                      apply_inverse<float>,
                                      multiply_lanes,
                                      add_to_lanes};

}  // namespace groupmtl
