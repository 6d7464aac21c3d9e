// A Cholesky factorisation with a supernode per level and a dense end, and the inverse on the factor's
// pattern by Takahashi's recurrence. A node's *panel* holds its columns: its own block, then the rows of its
// clique. Elimination leaves [M; B] there, where M'M is the inverse of the own block and B = (the rows below)
// M'.
#include "mixed/blocks.hpp"
#include "mixed/level_solver.hpp"

namespace groupmtl {
namespace {

// The dense end goes through the same steps in panels of this width, the widest that invert_root keeps in
// registers.
constexpr Index kDensePanel = 64;

double eliminate_panel(MatrixSlot panel, Matrix& scratch) {
  const Index q = panel.cols(), below = panel.rows() - q;
  const double log_determinant = invert_root(panel.topRows(q));
  if (below) {
    scratch = panel.bottomRows(below);
    multiply(panel.bottomRows(below), scratch, transposed(panel.topRows(q)));
  }
  return log_determinant;
}

// With K = B M and C the inverse over the clique, the inverse's panel is [M'M + K'CK; -CK].
void invert_panel(MatrixView panel, MatrixView clique, MatrixSlot out, Matrix& scratch) {
  const Index q = panel.cols(), below = panel.rows() - q;
  multiply(out.topRows(q), transposed(panel.topRows(q)), panel.topRows(q));
  if (!below) return;
  scratch.resize(below, q);
  multiply(scratch, panel.bottomRows(below), panel.topRows(q));
  multiply(out.bottomRows(below), clique, scratch, -1);
  add_product(out.topRows(q), transposed(scratch), out.bottomRows(below), -1);
}

void multiply_in_place(MatrixSlot rows, const Factor& root, Matrix& scratch) {
  if (root.rows() == 1) {
    rows *= root.matrix(0, 0);
    return;
  }
  scratch = rows;
  multiply(rows, scratch, root);
}

class SparseCholesky final : public LevelSolver {
 public:
  SparseCholesky(const Design& design, const CrossProducts& products) : design_(design), products_(products) {
    const Levels& levels = *design.levels;
    n_sparse_ = static_cast<Index>(levels.plan->cliques.size());
    position_.resize(levels.plan->order.size());
    for (const Index id : levels.plan->order) {
      Index factor = 0;
      while (id >= levels.first_node[factor + 1]) ++factor;
      const Index level = id - levels.first_node[factor], width = design.width(factor);
      position_[id] = static_cast<std::int32_t>(nodes_.size());
      nodes_.push_back({factor, level, width, static_cast<Index>(deviation_.size())});
      for (Index j = 0; j < width; ++j) deviation_.push_back(design.start(factor, level) + j);
      owner_.insert(owner_.end(), width, position_[id]);
    }
    for (Index at = 0; at < n_sparse_; ++at) {
      Node& node = nodes_[at];
      node.first_row = static_cast<Index>(rows_.size());
      for (const Index member : levels.plan->cliques[at]) {
        for (Index j = 0; j < nodes_[member].width; ++j) rows_.push_back(nodes_[member].first + j);
      }
      node.below = static_cast<Index>(rows_.size()) - node.first_row;
      node.offset = dense_offset_;
      dense_offset_ += node.height() * node.width;
      dense_first_ += node.width;
      flops_ += 2.0 * node.height() * node.height() * node.width + 50;
    }
    dense_side_ = design.n_deviations() - dense_first_;
  }

  double factorize(double gain, const std::vector<LevelPrior>& priors) override {
    factor_.setZero(dense_offset_ + dense_side_ * dense_side_);
    for (const Node& node : nodes_) {
      auto block = own_block(factor_, node);
      block = gain * block_of(products_.blocks.diagonal[node.factor], node.level, node.width);
      priors[node.factor].add_precision(node.level, block);
    }
    for_pairs(factor_, products_.blocks, [&](double& entry, double value) { entry = gain * value; });

    Vector log_determinants = Vector::Zero(kRuns);
    for_sparse_nodes(false, flops_, [&](Index run, const Node& node, Matrix& scratch, Matrix& update) {
      auto columns = panel(factor_, node);
      log_determinants[run] += eliminate_panel(columns, scratch);
      if (!node.below) return;
      update.resize(node.below, node.below);
      multiply(update, columns.bottomRows(node.below), transposed(columns.bottomRows(node.below)));
      for_clique(factor_, node, [&](double& entry, Index i, Index j) { entry -= update(i, j); });
    });
    auto dense = dense_end(factor_);
    Matrix scratch;
    for (Index first = 0; first < dense_side_; first += kDensePanel) {
      check_interrupt();
      const Index width = std::min(kDensePanel, dense_side_ - first), height = dense_side_ - first;
      auto columns = dense.block(first, first, height, width);
      add_product(columns, dense.block(first, 0, height, first),
                  transposed(dense.block(first, 0, width, first)), -1);
      log_determinants[0] += eliminate_panel(columns, scratch);
    }
    return log_determinants.sum();
  }

  void solve(Matrix& rows) const override {
    const Index count = rows.rows();
    if (!count) return;
    const double flops = 2.0 * count * dense_offset_;
    const auto column = [&](const Node& node, Index i) {
      return &rows(0, deviation_[rows_[node.first_row + i]]);
    };
    for_sparse_nodes(false, flops, [&](Index, const Node& node, Matrix& scratch, Matrix&) {
      const auto columns = panel(factor_, node);
      auto own = rows.middleCols(deviation_[node.first], node.width);
      multiply_in_place(own, transposed(columns.topRows(node.width)), scratch);
      for (Index j = 0; j < node.width; ++j) {
        for (Index i = 0; i < node.below; ++i)
          add_scaled(column(node, i), &own(0, j), count, -columns(node.width + i, j));
      }
    });
    solve_dense_end(rows);
    for_sparse_nodes(true, flops, [&](Index, const Node& node, Matrix& scratch, Matrix&) {
      const auto columns = panel(factor_, node);
      auto own = rows.middleCols(deviation_[node.first], node.width);
      for (Index j = 0; j < node.width; ++j) {
        for (Index i = 0; i < node.below; ++i)
          add_scaled(&own(0, j), column(node, i), count, -columns(node.width + i, j));
      }
      multiply_in_place(own, columns.topRows(node.width), scratch);
    });
  }

  void invert(LevelMatrix& out) override {
    Vector inverse(factor_.size());
    auto dense = dense_end(inverse);
    Matrix spare;
    for (Index first = (dense_side_ + kDensePanel - 1) / kDensePanel * kDensePanel;
         (first -= kDensePanel) >= 0;) {
      check_interrupt();
      const Index width = std::min(kDensePanel, dense_side_ - first), below = dense_side_ - first - width;
      invert_panel(dense_end(factor_).block(first, first, width + below, width),
                   dense.bottomRightCorner(below, below), dense.block(first, first, width + below, width),
                   spare);
      dense.block(first, first + width, width, below) =
          dense.block(first + width, first, below, width).transpose();
    }
    for_sparse_nodes(true, flops_, [&](Index, const Node& node, Matrix& scratch, Matrix& clique) {
      clique.resize(node.below, node.below);
      for_clique(inverse, node,
                 [&](double& entry, Index i, Index j) { clique(i, j) = clique(j, i) = entry; });
      invert_panel(panel(factor_, node), clique, panel(inverse, node), scratch);
    });
    design_.set_zero(out);
    for (const Node& node : nodes_)
      block_of(out.diagonal[node.factor], node.level, node.width) = own_block(inverse, node);
    for_pairs(inverse, out, [](double entry, double& value) { value = entry; });
  }

  Vector row_variances(const LevelMatrix& inverse) const override {
    const Levels& levels = *design_.levels;
    Vector variances = Vector::Zero(design_.n_rows());
    const auto add = [&](const Matrix& stack, const Codes& codes, Index a, Index b, double times) {
      for (Index i = 0; i < variances.size(); ++i) {
        variances[i] += times * bilinear(design_.z(a, i), design_.width(a), &stack(0, codes[i]),
                                         design_.z(b, i), design_.width(b));
      }
    };
    for (Index k = 0; k < design_.n_factors(); ++k) add(inverse.diagonal[k], levels.codes[k], k, k, 1);
    for (std::size_t c = 0; c < inverse.pairs.size(); ++c) {
      const Crossing& crossing = levels.crossings[c];
      add(inverse.pairs[c], crossing.pair_of_row, crossing.first, crossing.second, 2);
    }
    return variances;
  }

 private:
  struct Node {
    Index factor, level, width;
    Index first;  // its first column, in the order of elimination
    Index first_row = 0, below = 0,
          offset = 0;  // of a sparse node: its part of `rows_`, and where its panel lies
    Index height() const { return width + below; }
  };
  using Strided = Eigen::Map<Matrix, 0, Eigen::OuterStride<>>;

  static Eigen::Map<Matrix> panel(Vector& values, const Node& node) {
    return {values.data() + node.offset, node.height(), node.width};
  }
  static Eigen::Map<const Matrix> panel(const Vector& values, const Node& node) {
    return {values.data() + node.offset, node.height(), node.width};
  }
  Eigen::Map<Matrix> dense_end(Vector& values) const {
    return {values.data() + dense_offset_, dense_side_, dense_side_};
  }

  // The block of a node's columns in the rows of a node that is not before it.
  Strided block(Vector& values, const Node& rows, const Node& node) const {
    if (node.first >= dense_first_) {
      return {&dense_end(values)(rows.first - dense_first_, node.first - dense_first_), rows.width,
              node.width, Eigen::OuterStride<>(dense_side_)};
    }
    const Index* below = rows_.data() + node.first_row;
    const Index row =
        &rows == &node ? 0 : node.width + (std::lower_bound(below, below + node.below, rows.first) - below);
    return {values.data() + node.offset + row, rows.width, node.width, Eigen::OuterStride<>(node.height())};
  }
  Strided own_block(Vector& values, const Node& node) const { return block(values, node, node); }

  // Calls visit(entry of `values`, entry of `matrix`) for all that joins two levels.
  template <class Blocks, class Visit>
  void for_pairs(Vector& values, Blocks& matrix, const Visit& visit) const {
    const Levels& levels = *design_.levels;
    for (std::size_t c = 0; c < levels.crossings.size(); ++c) {
      const Crossing& crossing = levels.crossings[c];
      for (Index pair = 0; pair < matrix.pairs[c].cols(); ++pair) {
        const Node& a = nodes_[position_[levels.first_node[crossing.first] + crossing.first_level[pair]]];
        const Node& b = nodes_[position_[levels.first_node[crossing.second] + crossing.second_level[pair]]];
        const bool in_order = a.first > b.first;
        Strided entries = in_order ? block(values, a, b) : block(values, b, a);
        auto* stored = &matrix.pairs[c](0, pair);
        for (Index j = 0; j < b.width; ++j) {
          for (Index i = 0; i < a.width; ++i) visit(in_order ? entries(i, j) : entries(j, i), *stored++);
        }
      }
    }
  }

  // Calls visit(entry, i, j) for the lower triangle over a node's clique, wherever later panels hold it.
  template <class Visit>
  void for_clique(Vector& values, const Node& node, const Visit& visit) const {
    const Index* clique = rows_.data() + node.first_row;
    for (Index j = 0; j < node.below; ++j) {
      if (clique[j] >= dense_first_) {
        double* column = &dense_end(values)(0, clique[j] - dense_first_);
        for (Index i = j; i < node.below; ++i) visit(column[clique[i] - dense_first_], i, j);
        continue;
      }
      const Node& owner = nodes_[owner_[clique[j]]];
      double* column = &panel(values, owner)(0, clique[j] - owner.first);
      Index i = j;
      for (; i < node.below && clique[i] < owner.first + owner.width; ++i)
        visit(column[clique[i] - owner.first], i, j);
      for (Index row = 0; i < node.below; ++row) {
        if (rows_[owner.first_row + row] == clique[i]) visit(column[owner.width + row], i++, j);
      }
    }
  }

  // Calls work(run, node, scratch, scratch). With one factor the nodes are independent, and run in parallel.
  template <class Work>
  void for_sparse_nodes(bool backwards, double flops, const Work& work) const {
    const auto range = [&](Index run, Index first, Index last) {
      Matrix one, other;
      for (Index at = first; at < last; ++at) {
        const Node& node = nodes_[backwards ? n_sparse_ - 1 - at : at];
        if (at % 256 == 0 || node.height() > kDensePanel) check_interrupt();
        work(run, node, one, other);
      }
    };
    rows_.empty() ? for_runs(n_sparse_, flops, range) : range(0, 0, n_sparse_);
  }

  void solve_dense_end(Matrix& rows) const {
    const Eigen::Map<const Matrix> dense(factor_.data() + dense_offset_, dense_side_, dense_side_);
    Matrix end(rows.rows(), dense_side_), scratch;
    for (Index j = 0; j < dense_side_; ++j) end.col(j) = rows.col(deviation_[dense_first_ + j]);
    Index first = 0;
    for (; first < dense_side_; first += kDensePanel) {
      const Index width = std::min(kDensePanel, dense_side_ - first), below = dense_side_ - first - width;
      multiply_in_place(end.middleCols(first, width), transposed(dense.block(first, first, width, width)),
                        scratch);
      add_product(end.rightCols(below), end.middleCols(first, width),
                  transposed(dense.block(first + width, first, below, width)), -1);
    }
    while ((first -= kDensePanel) >= 0) {
      const Index width = std::min(kDensePanel, dense_side_ - first), below = dense_side_ - first - width;
      add_product(end.middleCols(first, width), end.rightCols(below),
                  dense.block(first + width, first, below, width), -1);
      multiply_in_place(end.middleCols(first, width), dense.block(first, first, width, width), scratch);
    }
    for (Index j = 0; j < dense_side_; ++j) rows.col(deviation_[dense_first_ + j]) = end.col(j);
  }

  const Design& design_;
  const CrossProducts& products_;
  std::vector<Node> nodes_;       // in the order of elimination
  Codes position_, owner_;        // among them: of each level, and of each column's node
  std::vector<Index> deviation_;  // behind each column
  std::vector<Index> rows_;       // the columns of each sparse node's clique
  Index n_sparse_ = 0, dense_first_ = 0, dense_side_ = 0, dense_offset_ = 0;
  double flops_ = 0;
  Vector factor_;  // the sparse panels, then the dense end
};

}  // namespace

std::unique_ptr<LevelSolver> sparse_cholesky(const Design& design, const CrossProducts& products) {
  return std::make_unique<SparseCholesky>(design, products);
}

}  // namespace groupmtl
