#include "mixed/design.hpp"

#include "mixed/blocks.hpp"

namespace groupmtl {
namespace {

// Calls visit(code, offset, count) for each run of equal codes among `count` rows. A task's rows come
// together, so its run is one product.
template <class Visit>
void for_equal_codes(const Codes& codes, Index first, Index count, const Visit& visit) {
  for (Index begin = 0, end = 0; begin < count; begin = end) {
    while (end < count && codes[first + end] == codes[first + begin]) ++end;
    visit(codes[first + begin], begin, end - begin);
  }
}

// out += left * right' over a run; `out` is contiguous.
void add_run(double* out, const Matrix& left, Index left_first, const Matrix& right, Index right_first,
             Index count) {
  const Index rows = left.rows(), cols = right.rows();
  // A short or narrow run gains nothing from a blocked product.
  if (count > 3 && cols > 3) {
    return add_product(Eigen::Map<Matrix>(out, rows, cols), left.middleCols(left_first, count),
                       transposed(right.middleCols(right_first, count)));
  }
  for (Index i = 0; i < count; ++i) {
    const double* column = left.data() + (left_first + i) * rows;
    for (Index j = 0; j < cols; ++j) add_scaled(out + j * rows, column, rows, right(j, right_first + i));
  }
}

}  // namespace

Design::Design(std::shared_ptr<const Levels> level_graph, MatrixView shared,
               std::vector<Matrix> level_features)
    : levels(std::move(level_graph)),
      columns(shared.rows() + 1, shared.cols()),
      features(std::move(level_features)),
      starts{0} {
  columns.topRows(shared.rows()) = shared;
  for (Index k = 0; k < n_factors(); ++k) starts.push_back(starts.back() + width(k) * levels->sizes[k]);
}

void Design::set_zero(LevelMatrix& matrix) const {
  matrix.diagonal.resize(n_factors());
  matrix.pairs.resize(levels->crossings.size());
  for (Index k = 0; k < n_factors(); ++k) matrix.diagonal[k].setZero(width(k) * width(k), levels->sizes[k]);
  for (std::size_t c = 0; c < matrix.pairs.size(); ++c) {
    const Crossing& crossing = levels->crossings[c];
    matrix.pairs[c].setZero(width(crossing.first) * width(crossing.second), crossing.first_level.size());
  }
}

void Design::subtract_levels(MatrixView effects, Index first, MatrixSlot rows) const {
  for (Index k = 0; k < n_factors(); ++k) {
    for (Index i = 0; i < rows.cols(); ++i) {
      const Index at = start(k, levels->codes[k][first + i]);
      for (Index j = 0; j < width(k); ++j) {
        add_scaled(rows.data() + i * rows.outerStride(), effects.data() + (at + j) * effects.outerStride(),
                   rows.rows(), -z(k, first + i)[j]);
      }
    }
  }
}

void CrossProducts::assemble(const Design& design, const Vector& row_precisions) {
  const Index side = design.columns.rows(), n = design.n_rows();
  precisions = row_precisions;
  gram.setZero(side, side);
  border.setZero(side, design.n_deviations());
  design.set_zero(blocks);
  Matrix rooted;
  std::vector<Matrix> weighted(design.n_factors());
  for (Index first = 0; first < n; first += kDesignBatch) {
    check_interrupt();
    const Index count = std::min(kDesignBatch, n - first);
    const auto weights = precisions.segment(first, count);
    rooted = design.columns.middleCols(first, count) * weights.cwiseSqrt().asDiagonal();
    add_lower_outer(gram, rooted);
    for (Index k = 0; k < design.n_factors(); ++k) {
      weighted[k] = design.features[k].middleCols(first, count) * weights.asDiagonal();
      for_equal_codes(design.levels->codes[k], first, count, [&](Index level, Index at, Index length) {
        add_run(&border(0, design.start(k, level)), design.columns, first + at, weighted[k], at, length);
        add_run(&blocks.diagonal[k](0, level), design.features[k], first + at, weighted[k], at, length);
      });
    }
    for (std::size_t c = 0; c < blocks.pairs.size(); ++c) {
      const Crossing& crossing = design.levels->crossings[c];
      for_equal_codes(crossing.pair_of_row, first, count, [&](Index pair, Index at, Index length) {
        add_run(&blocks.pairs[c](0, pair), design.features[crossing.first], first + at,
                weighted[crossing.second], at, length);
      });
    }
  }
  mirror_lower(gram);
}

}  // namespace groupmtl
