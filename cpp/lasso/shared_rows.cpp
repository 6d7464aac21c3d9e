// Many targets on one dense X. Observations are cells of a grid of tasks by rows, in which a hole has no
// weight, so one pass over a column of X serves every task.
#include <numeric>

#include "data/row_term.hpp"
#include "lasso/feature_loss.hpp"
#include "support/linalg.hpp"

namespace groupmtl {
namespace {

// The lanes beat a pass for each task until the grid is about this empty.
constexpr Index kCellsPerObservation = 8;
// A Gram matrix of k features costs k / (4 tasks) sweeps over the rows, and should cost no more than a few.
constexpr Index kGramFeaturesPerTask = 16;
// The features in one piece of parallel work, and the rows that are transposed together.
constexpr Index kPieceFeatures = 64, kTransposedRows = 16;

// Keeps the change of every cell's slope. Four features are read at once and written at once, and in between
// their moves reach each other through their own 4 x 4 Hessians.
class GridHessian final : public WorkingHessian {
 public:
  GridHessian(const Matrix& X, const FeatureSet& features, const Matrix& curvature, bool alike, Index tasks)
      : X_(X),
        features_(features),
        curvature_(curvature),
        common_(alike && (curvature.row(0).array() == curvature(0, 0)).all() ? curvature(0, 0) : 0),
        size_(static_cast<Index>(features.size())),
        changes_(Matrix::Zero(curvature.rows(), X.rows())),
        products_(curvature.rows(), kBatchFeatures),
        steps_(Matrix::Zero(curvature.rows(), kBatchFeatures)),
        couplings_(Matrix::Zero(curvature.rows(), kBatchFeatures * size_)) {
    sums.setZero(curvature.rows(), size_);
    squares = sums;
    totals = curvature.rowwise().sum();
    const Vector first = curvature.row(0).transpose();
    Matrix pairs = Matrix::Zero(X.rows(), kBatchFeatures);
    for (Index j = 0; j < size_; ++j) {
      // Feature j times itself and the later ones of its batch.
      const auto x = X.col(features[j]);
      auto coupling = couplings_.middleCols(kBatchFeatures * j, kBatchFeatures);
      for (Index l = j; l < size_ && l / kBatchFeatures == j / kBatchFeatures; ++l) {
        if (alike)
          coupling.col(l - j).head(tasks).setConstant(x.cwiseProduct(X.col(features[l])).dot(first));
        else
          pairs.col(l - j) = x.cwiseProduct(X.col(features[l]));
      }
      if (alike) {
        sums.col(j).head(tasks).setConstant(x.dot(first));
      } else {
        const auto pair = [&](Index f) { return &pairs(0, f); };
        multiply_lanes(curvature, batch_from(0, kBatchFeatures, pair), coupling.data());
        if (j % kBatchFeatures == 0) multiply_lanes(curvature, batch(j), products_.data());
        sums.col(j) = products_.col(j % kBatchFeatures);
      }
      squares.col(j) = coupling.col(0);
    }
  }

  void product(Index j, VectorSlot out) override {
    if (j % kBatchFeatures == 0) {
      write_steps();
      multiply_lanes(changes_, batch(j), products_.data());
    }
    out = products_.col(j % kBatchFeatures);
  }

  void move(Index j, const Vector& step) override {
    const Index place = j % kBatchFeatures;
    unwritten_ = j - place;
    steps_.col(place) = step;
    for (Index f = 1; place + f < kBatchFeatures; ++f)
      products_.col(place + f) += couplings_.col(kBatchFeatures * j + f).cwiseProduct(step);
  }

  void set(const Matrix& change) override {
    changes_.setZero();
    steps_.setZero();
    for (Index j = 0; j < size_; j += kBatchFeatures) {
      const Index count = std::min(kBatchFeatures, size_ - j);
      steps_.leftCols(count) = change.middleCols(j, count);
      unwritten_ = steps_.isZero(0) ? -1 : j;
      write_steps();
    }
  }

 private:
  FeatureBatch batch(Index first) const {
    return batch_from(first, size_, [&](Index j) { return &X_(0, features_[j]); });
  }

  void write_steps() {
    if (unwritten_ < 0) return;
    // Reading the curvatures doubles what a sweep must keep in the cache.
    if (common_ != 0) steps_ *= common_;
    add_to_lanes(changes_, common_ != 0 ? nullptr : &curvature_, batch(unwritten_), steps_.data());
    steps_.setZero();
    unwritten_ = -1;
  }

  const Matrix& X_;
  const FeatureSet features_;
  const Matrix& curvature_;
  const double common_;  // every cell's curvature, or zero if they differ
  const Index size_;
  Matrix changes_, products_, steps_, couplings_;
  Index unwritten_ = -1;
};

class SharedRows final : public FeatureLoss {
 public:
  // Observation i is on row `places[i]` of the grid, whose row r is that of observation `examples[r]`.
  SharedRows(const Problem& problem, std::vector<Index> places, const std::vector<Index>& examples)
      : term_(*problem.data().rows()),
        cells_(std::move(places)),
        weights_(term_.weights()),
        columns_(std::make_shared<Matrix>(examples.size(), problem.n_features)),
        X_(*columns_),
        slopes_(padded(problem.n_tasks), examples.size()) {
    for (Index t = 0; t < term_.n_tasks; ++t) {
      for (Index i = term_.first(t); i < term_.first(t + 1); ++i) {
        cells_[i] = cells_[i] * slopes_.rows() + t;
        weights_[i] *= problem.space.task_weight[t];
      }
    }
    for (Index top = 0; top < X_.rows(); top += kTransposedRows) {
      const Index count = std::min(kTransposedRows, X_.rows() - top);
      StoredRow rows[kTransposedRows];
      for (Index r = 0; r < count; ++r) rows[r] = term_.layout().stored(examples[top + r]);
      for (Index j = 0; j < X_.cols(); ++j)
        for (Index r = 0; r < count; ++r) X_(top + r, j) = rows[r][j];
    }
  }

  std::unique_ptr<FeatureLoss> copy() const override { return std::make_unique<SharedRows>(*this); }

  double evaluate(const FeatureSet& features, const Matrix& slopes, const Vector& intercepts) override {
    margins_ = intercepts.replicate(1, X_.rows());
    Matrix some(slopes.rows(), kBatchFeatures);
    for (Index j = 0; j < slopes.cols(); j += kBatchFeatures) {
      const Index count = std::min(kBatchFeatures, slopes.cols() - j);
      some.setZero();
      some.leftCols(count) = slopes.middleCols(j, count);
      const auto column = [&](Index l) { return &X_(0, features[l]); };
      add_to_lanes(margins_, nullptr, batch_from(j, slopes.cols(), column), some.data());
    }
    double loss = 0;
    through_family(slopes_, [&](Index count, double* values, const double* targets, const double* weights) {
      loss += term_.family->loss_and_slopes(count, values, targets, weights);
    });
    return loss;
  }

  void gradient(Matrix& out) override {
    const Index d = X_.cols(), whole = d - d % kBatchFeatures;
    const auto batch = [&](Index j) { return batch_from(j, d, [&](Index l) { return &X_(0, l); }); };
    out.resize(slopes_.rows(), d + 1);
    parallel_for((whole + kPieceFeatures - 1) / kPieceFeatures, 2.0 * slopes_.size() * d, [&](Index piece) {
      const Index end = std::min(whole, (piece + 1) * kPieceFeatures);
      for (Index j = piece * kPieceFeatures; j < end; j += kBatchFeatures)
        multiply_lanes(slopes_, batch(j), &out(0, j));
    });
    if (whole < d) {
      Matrix last(slopes_.rows(), kBatchFeatures);
      multiply_lanes(slopes_, batch(whole), last.data());
      out.middleCols(whole, d - whole) = last.leftCols(d - whole);
    }
    out.col(d) = slopes_.rowwise().sum();
  }

  std::unique_ptr<WorkingHessian> hessian(const FeatureSet& features) override {
    const Index tasks = term_.n_tasks, size = static_cast<Index>(features.size());
    const bool is_quadratic = term_.family->bend == Family::Bend::kConstant;
    if (!is_quadratic || curvature_.size() == 0) {
      through_family(curvature_, [&](Index count, double* values, const double* targets, const double* w) {
        term_.family->curvatures(count, values, targets, w);
      });
      if (!is_quadratic && term_.family->bend != Family::Bend::kIndefinite)
        curvature_ = curvature_.cwiseMax(kLeastBend * slopes_.cwiseAbs());
      alike_ = is_quadratic && curvature_.topRows(tasks) == curvature_.row(0).replicate(tasks, 1);
    }
    if (alike_ && size <= std::min(X_.rows(), kGramFeaturesPerTask * tasks) && X_.cols() > X_.rows())
      return shared_gram(gram(features), tasks);
    if (!alike_ || X_.cols() > X_.rows())
      return std::make_unique<GridHessian>(X_, features, curvature_, alike_, tasks);
    // A tall X is reduced once, for every working set.
    if (whole_gram_.size() == 0) {
      FeatureSet all(X_.cols());
      std::iota(all.begin(), all.end(), 0);
      whole_gram_ = gram(all);
    }
    FeatureSet kept = features;
    kept.push_back(X_.cols());
    return shared_gram(whole_gram_(kept, kept), tasks);
  }

 private:
  // Fills the grid with what `apply` makes of the observations' margins.
  template <class Apply>
  void through_family(Matrix& grid, const Apply& apply) const {
    const Responses& given = term_.responses();
    grid.setZero(margins_.rows(), margins_.cols());
    for (Index first = 0; first < weights_.size(); first += kBatchRows) {
      const Index count = std::min(kBatchRows, weights_.size() - first);
      alignas(64) double values[kBatchRows];
      for (Index i = 0; i < count; ++i)
        values[i] = margins_.data()[cells_[first + i]] + (given.offsets ? given.offsets[first + i] : 0);
      apply(count, values, given.targets + first, weights_.data() + first);
      for (Index i = 0; i < count; ++i) grid.data()[cells_[first + i]] += values[i];
    }
  }

  Matrix gram(const FeatureSet& features) const {
    const auto size = static_cast<Index>(features.size());
    Matrix scaled(X_.rows(), size + 1), out = Matrix::Zero(size + 1, size + 1);
    scaled.col(size) = curvature_.row(0).transpose().cwiseSqrt();
    for (Index j = 0; j < size; ++j) scaled.col(j) = X_.col(features[j]).cwiseProduct(scaled.col(size));
    add_lower_outer(out, transposed(scaled));
    mirror_lower(out);
    return out;
  }

  const RowTerm& term_;
  std::vector<Index> cells_;
  Vector weights_;
  // Copies share it.
  const std::shared_ptr<Matrix> columns_;
  Matrix& X_;
  Matrix slopes_, margins_, curvature_, whole_gram_;
  // Whether all tasks have one Hessian, at every point.
  bool alike_ = false;
};

}  // namespace

std::unique_ptr<FeatureLoss> loss_on_shared_rows(const Problem& problem) {
  const RowTerm* term = problem.data().rows();
  const Index n = term ? term->layout().n_observations : 0;
  if (n == 0 || !term->layout().stored(0).is_dense) return nullptr;
  std::vector<Index> place_of_row, places(n), examples;
  for (Index i = 0; i < n; ++i) {
    const auto row = static_cast<std::size_t>(term->layout().stored(i).row);
    if (row >= place_of_row.size()) place_of_row.resize(row + 1, -1);
    if (place_of_row[row] < 0) {
      place_of_row[row] = static_cast<Index>(examples.size());
      examples.push_back(i);
    }
    places[i] = place_of_row[row];
  }
  const auto rows = static_cast<Index>(examples.size());
  if (n < 2 * rows || kCellsPerObservation * n < rows * problem.n_tasks) return nullptr;
  return std::make_unique<SharedRows>(problem, std::move(places), examples);
}

}  // namespace groupmtl
