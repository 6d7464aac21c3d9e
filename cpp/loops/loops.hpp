// The hot loops. They alone are compiled once for each instruction set, and the rest of the core reaches them
// through this table of functions on plain pointers.
//
// An inline function that two object files share is kept once by the linker, perhaps in its newer
// instructions. So this folder uses neither Eigen nor the standard library's templates, and its functions
// have internal linkage. `.ci/platforms` checks that each object file defines its table and nothing else.
#pragma once

#include <cstddef>
#include <cstdint>

namespace groupmtl {

using Index = std::ptrdiff_t;

// A column-major matrix, or its transpose.
struct Operand {
  const double* values;
  Index stride;
  bool transposed;
};

// out += scale * left * right.
struct Product {
  double* out;
  Index stride, rows, cols, depth;
  Operand left, right;
  double scale = 1;
  bool overwrites = false;  // = in place of +=
  bool is_lower = false;    // leaves the entries above the diagonal alone
};

// out += left * right, in single precision. `out` and `left` have columns of `height`, which is whole
// vectors, and the entry (k, j) of `right` lies at k * down + j * across.
struct SingleProduct {
  float* out;
  const float *left, *right;
  Index height, cols, depth, down, across;
  bool overwrites;
};
// The most rows of a matrix that is inverted in single precision.
constexpr Index kTallestSingles = 64;

// Row i has `length` numbers and starts at values + order[i] * stride. A null `order` counts from zero.
template <class Stored>
struct Rows {
  const Stored* values;
  Index stride, length;
  const std::int64_t* order;
  Index count;
};

// On the rows [first, first + count), with arithmetic in Real.
template <class Stored, class Real>
struct RowLoops {
  using Loop = void (*)(const Rows<Stored>& rows, Index first, Index count, const Real* in, Real* out);
  Loop multiply;     // out[i] = x_i . in
  Loop add;          // out += sum of in[i] x_i
  Loop add_squares;  // out += sum of in[i] x_i^2, elementwise
};

// The transformations that made a symmetric matrix diagonal. A sweep's rotations join the places first +
// count and first + count - 1, and so on down to first + 1 and first. Places count from the last row.
struct Rotation {
  double cosine, sine;
};
struct Sweep {
  Index first, count;
};
struct EigenSteps {
  const double* reflections;
  Index side, stride;
  const Rotation* rotations;
  const Sweep* sweeps;
  Index n_rotations, n_sweeps;
};
constexpr Index kWidestEigenBlock = 4;

// A packed triangle lists its rows in groups of this many. Zeros fill each row up to the whole vectors that
// hold its group's longest.
constexpr Index kPackedRows = 4;
// The lasso's descent takes this many features at a time.
constexpr Index kBatchFeatures = 4;

struct Loops {
  // Doubles in a vector register.
  Index lanes;
  Index single_lanes;

  void (*add_product)(const Product& product);

  double (*dot)(Index count, const double* a, const double* b);
  // out = a_scale * a + b_scale * b. Returns out . out.
  double (*combine)(Index count, double a_scale, const double* a, double b_scale, const double* b,
                    double* out);
  // The same times `factors`, elementwise.
  void (*combine_scaled)(Index count, double a_scale, const double* a, double b_scale, const double* b,
                         const double* factors, double* out);
  // out = scale * in, with zeros for what would be below kSmallestSingle. Returns whether every entry is
  // zero, or lies between that and kLargestSingle.
  bool (*narrow)(Index count, const double* in, double scale, float* out);
  // out += scale * in
  void (*add_widened)(Index count, const float* in, double scale, double* out);

  RowLoops<double, double> double_rows;
  RowLoops<float, double> float_rows;
  RowLoops<float, float> rough_rows;

  // In place. Arguments of exp are first held within kWidestExponent of zero.
  void (*exp)(Index count, double* values);
  void (*log)(Index count, double* values);
  // As Family::loss_and_slopes, for at most 1,000 rows.
  double (*logistic)(Index count, double* margins, const double* targets, const double* weights);

  // `matrix` has `height` rows, a multiple of `lanes`, and zeros below row n. It is symmetric with a largest
  // entry of 1, and ends as the reflections. `coupling` starts as zeros, and `scratch` has room for a column.
  void (*tridiagonalize)(Index n, Index height, double* matrix, double* diagonal, double* coupling,
                         double* scratch);
  // Takes vectors from the basis that the steps ended in to the original one. `block` is row-major, and a row
  // has `packs` times `lanes` numbers.
  void (*transform_vectors)(const EigenSteps& steps, Index packs, double* block);
  // As support/gram_eigens.hpp, for at most `lanes` matrices. `scratch` starts a cache line, and has room for
  // lanes * n * (n + 3) numbers. Returns whether they were finite and converged.
  bool (*gram_eigens)(Index n, Index height, Index count, double* matrices, double* values, double* scratch);

  // On matrices with no gaps between columns. The first scales rows or columns, and `out` may be `in`.
  void (*scale_lines)(Index rows, Index cols, const double* in, const double* scales, bool on_rows,
                      double* out);
  void (*transpose)(Index n, const double* in, double* out);
  // out = K o (cross + cross'), with the K of penalties/smoothed_norm.hpp.
  void (*divide_differences)(Index n, const double* cross, const double* roots, double* out);
  // out[j] += scale * (column j of a) . (column j of b)
  void (*add_column_dots)(Index rows, Index cols, const double* a, const double* b, double scale,
                          double* out);

  // In single precision, on columns whose `height` is whole vectors. The first two are as their namesakes,
  // and the eigenvectors get zeros for padding.
  bool (*single_gram_eigens)(Index n, Index height, Index count, float* matrices, float* values,
                             float* scratch);
  void (*scale_single_lines)(Index height, Index cols, const float* in, const float* scales, bool on_rows,
                             float* out);
  void (*add_single_product)(const SingleProduct& product);
  // Multiplies each of `count` blocks, which have `side` columns, by its own column of `in`.
  void (*multiply_single_blocks)(Index height, Index side, Index count, const float* blocks, const float* in,
                                 float* out);
  // In place, for a positive semidefinite matrix. Dependent columns are treated as by `invert_cholesky`.
  void (*invert_singles)(Index height, Index n, float* matrix);

  // Reads the lower triangle of `factor`, spoils it, and writes the inverse of its Cholesky factor. Both are
  // padded as above, and `scratch` has room for n numbers.
  void (*invert_cholesky)(Index n, Index height, double* factor, double* inverse, double* scratch);
  // out = scale M'M v, for a packed lower-triangular M. `scratch` has room for 2 * height numbers.
  template <class Stored>
  using ApplyInverse = void (*)(Index n, const Stored* packed, double scale, const double* v, double* out,
                                double* scratch);
  ApplyInverse<double> apply_inverse;
  ApplyInverse<float> apply_float_inverse;

  // See lasso/lanes.hpp. `height` is a multiple of `lanes`.
  void (*multiply_lanes)(const double* in, Index height, Index length, const double* const* batch,
                         double* out);
  void (*add_to_lanes)(double* out, Index height, Index length, const double* weights,
                       const double* const* batch, const double* steps);
};

// Products of two such numbers, and sums of a batch of them, neither overflow nor become subnormal, which is
// slow.
constexpr double kSmallestSingle = 1e-18, kLargestSingle = 1e17;
// exp of any argument within this is a normal number.
constexpr double kWidestExponent = 708;
// exp is taken of margins within this of zero, and a loss goes on along its tangent beyond. Then the square
// of a slope cannot overflow, and subnormal numbers stay out of later products.
constexpr double kWidestMargin = 200;

// Those of the instruction set in use.
extern const Loops* loops;

}  // namespace groupmtl
