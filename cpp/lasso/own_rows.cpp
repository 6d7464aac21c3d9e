// Any data term: tasks with their own rows, dense or sparse, or Gram matrices. The term gives the loss and
// its gradient, and only the working set's columns are copied.
#include "data/row_term.hpp"
#include "lasso/feature_loss.hpp"

namespace groupmtl {
namespace {

// Keeps the change of every observation's slope. `Columns` has each(j, visit), which calls
// visit(task, first observation, values) for runs of column j's entries.
template <class Columns>
class RowHessian final : public WorkingHessian {
 public:
  RowHessian(const RowTerm& term, const FeatureSet& features, Vector curvature)
      : columns_(term, features),
        curvature_(std::move(curvature)),
        changes_(Vector::Zero(curvature_.size())) {
    sums.setZero(padded(term.n_tasks), features.size());
    squares = sums;
    totals.setZero(sums.rows());
    for (Index t = 0; t < term.n_tasks; ++t)
      totals[t] = curvature_.segment(term.first(t), term.count(t)).sum();
    for (Index j = 0; j < sums.cols(); ++j) {
      columns_.each(j, [&](Index t, Index first, const auto& x) {
        sums(t, j) += run(curvature_, first, x).dot(x);
        squares(t, j) += run(curvature_, first, x).dot(x.cwiseAbs2());
      });
    }
  }

  void product(Index j, VectorSlot out) override {
    out.setZero();
    columns_.each(j, [&](Index t, Index first, const auto& x) { out[t] += run(changes_, first, x).dot(x); });
  }

  void move(Index j, const Vector& step) override {
    columns_.each(j, [&](Index t, Index first, const auto& x) {
      if (step[t] != 0) run(changes_, first, x) += step[t] * run(curvature_, first, x).cwiseProduct(x);
    });
  }

  void set(const Matrix& change) override {
    changes_.setZero();
    for (Index j = 0; j < change.cols(); ++j) move(j, change.col(j));
  }

 private:
  template <class Values>
  static auto run(Vector& all, Index first, const Values& x) {
    return all.segment<Values::SizeAtCompileTime>(first, x.size());
  }

  const Columns columns_;
  Vector curvature_, changes_;
};

class DenseColumns {
 public:
  DenseColumns(const RowTerm& term, const FeatureSet& features)
      : term_(term), values_(term.layout().n_observations, features.size()) {
    for (Index i = 0; i < values_.rows(); ++i) {
      const StoredRow row = term.layout().stored(i);
      for (Index j = 0; j < values_.cols(); ++j) values_(i, j) = row[features[j]];
    }
  }

  template <class Visit>
  void each(Index j, const Visit& visit) const {
    for (Index t = 0; t < term_.n_tasks; ++t)
      visit(t, term_.first(t), values_.col(j).segment(term_.first(t), term_.count(t)));
  }

 private:
  const RowTerm& term_;
  Matrix values_;
};

class SparseColumns {
 public:
  SparseColumns(const RowTerm& term, const FeatureSet& features) : columns_(features.size()) {
    std::vector<Index> place(term.n_features, -1);
    for (std::size_t j = 0; j < features.size(); ++j) place[features[j]] = static_cast<Index>(j);
    for (Index t = 0; t < term.n_tasks; ++t) {
      for (Index i = term.first(t); i < term.first(t + 1); ++i) {
        const StoredRow row = term.layout().stored(i);
        for (Index k = 0; k < row.size; ++k)
          if (const Index j = place[row.columns[k]]; j >= 0) columns_[j].push_back({t, i, row[k]});
      }
    }
  }

  template <class Visit>
  void each(Index j, const Visit& visit) const {
    for (const Entry& entry : columns_[j])
      visit(entry.task, entry.observation, Eigen::Matrix<double, 1, 1>(entry.value));
  }

 private:
  struct Entry {
    Index task, observation;
    double value;
  };
  std::vector<std::vector<Entry>> columns_;
};

// Entry (l, j) of every task's Hessian is column j * size + l.
class TaskGrams final : public WorkingHessian {
 public:
  TaskGrams(const std::vector<Matrix>& grams, const FeatureSet& features)
      : change_(Matrix::Zero(padded(grams.size()), features.size())),
        entries_(Matrix::Zero(change_.rows(), change_.cols() * change_.cols())) {
    const Index size = change_.cols(), d = grams[0].cols() - 1;
    squares = sums = change_;
    totals.setZero(change_.rows());
    for (Index j = 0; j < size; ++j) {
      for (Index t = 0; t < static_cast<Index>(grams.size()); ++t) {
        const auto column = grams[t].col(features[j]);
        for (Index l = 0; l < size; ++l) entries_(t, j * size + l) = column[features[l]];
        sums(t, j) = column[d];
      }
      squares.col(j) = entries_.col(j * size + j);
    }
    for (std::size_t t = 0; t < grams.size(); ++t) totals[t] = grams[t](d, d);
  }

  void product(Index j, VectorSlot out) override {
    out = entries_.middleCols(j * change_.cols(), change_.cols()).cwiseProduct(change_).rowwise().sum();
  }
  void move(Index j, const Vector& step) override { change_.col(j) += step; }
  void set(const Matrix& change) override { change_ = change; }

 private:
  Matrix change_, entries_;
};

class LossByTask final : public FeatureLoss {
 public:
  explicit LossByTask(const Problem& problem) : term_(problem.data()), weights_(problem.space.task_weight) {
    if (term_.rows()) return;
    const Index d = term_.n_features;
    Matrix gram(d + 1, d + 1);
    // While all tasks have the same Gram matrix, one is kept.
    for (Index t = 0; t < term_.n_tasks; ++t) {
      term_.hessian({}, t, gram);
      gram *= weights_[t];
      if (grams_.size() == 1 && gram == grams_[0]) continue;
      if (grams_.size() == 1) grams_.resize(t, Matrix(grams_[0]));
      grams_.push_back(gram);
    }
  }

  std::unique_ptr<FeatureLoss> copy() const override { return std::make_unique<LossByTask>(*this); }

  double evaluate(const FeatureSet& features, const Matrix& slopes, const Vector& intercepts) override {
    const Index tasks = term_.n_tasks;
    coef_.setZero(term_.n_features + 1, tasks);
    for (Index j = 0; j < slopes.cols(); ++j) coef_.row(features[j]) = slopes.col(j).head(tasks).transpose();
    coef_.row(term_.n_features) = intercepts.head(tasks).transpose();
    Vector losses;
    term_.evaluate(coef_, losses, gradient_, [](Index) {});
    return losses.dot(weights_);
  }

  void gradient(Matrix& out) override {
    out.setZero(padded(term_.n_tasks), term_.n_features + 1);
    out.topRows(term_.n_tasks) = weights_.asDiagonal() * gradient_.transpose();
  }

  std::unique_ptr<WorkingHessian> hessian(const FeatureSet& features) override {
    if (const RowTerm* rows = term_.rows()) {
      if (rows->layout().n_observations > 0 && rows->layout().stored(0).is_dense)
        return std::make_unique<RowHessian<DenseColumns>>(*rows, features, curvature(*rows));
      return std::make_unique<RowHessian<SparseColumns>>(*rows, features, curvature(*rows));
    }
    if (grams_.size() > 1) return std::make_unique<TaskGrams>(grams_, features);
    FeatureSet kept = features;
    kept.push_back(term_.n_features);
    return shared_gram(grams_[0](kept, kept), term_.n_tasks);
  }

 private:
  Vector curvature(const RowTerm& rows) const {
    const Family& family = *rows.family;
    Vector out = rows.weights();
    if (family.bend != Family::Bend::kConstant) {
      const Vector margins = rows.margins(coef_);
      const double floor = family.bend == Family::Bend::kIndefinite ? 0 : kLeastBend;
      for (Index first = 0; first < out.size(); first += kBatchRows) {
        const Index count = std::min(kBatchRows, out.size() - first);
        Eigen::Array<double, Eigen::Dynamic, 1, 0, kBatchRows> bends = margins.segment(first, count),
                                                               slopes = bends;
        family.curvatures(count, bends.data(), rows.responses().targets + first, nullptr);
        family.loss_and_slopes(count, slopes.data(), rows.responses().targets + first, nullptr);
        out.segment(first, count).array() *= bends.max(floor * slopes.abs());
      }
    }
    for (Index t = 0; t < rows.n_tasks; ++t) out.segment(rows.first(t), rows.count(t)) *= weights_[t];
    return out;
  }

  const DataTerm& term_;
  const Vector& weights_;
  std::vector<Matrix> grams_;
  Matrix coef_, gradient_;
};

}  // namespace

std::unique_ptr<FeatureLoss> loss_by_task(const Problem& problem) {
  return std::make_unique<LossByTask>(problem);
}

}  // namespace groupmtl
