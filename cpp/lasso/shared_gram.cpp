#include "lasso/feature_loss.hpp"

namespace groupmtl {
namespace {

// Products are formed when asked for, four at a time, and a move corrects the rest of its four.
class SharedGram final : public WorkingHessian {
 public:
  SharedGram(Matrix gram, Index tasks)
      : gram_(std::move(gram)),
        size_(gram_.cols() - 1),
        change_(Matrix::Zero(padded(tasks), size_)),
        products_(padded(tasks), kBatchFeatures) {
    Vector is_task = Vector::Zero(padded(tasks));
    is_task.head(tasks).setOnes();
    squares = is_task * gram_.diagonal().head(size_).transpose();
    sums = is_task * gram_.col(size_).head(size_).transpose();
    totals = is_task * gram_(size_, size_);
  }

  void product(Index j, VectorSlot out) override {
    if (j % kBatchFeatures == 0)
      multiply_lanes(change_, batch_from(j, size_, [&](Index l) { return &gram_(0, l); }), products_.data());
    out = products_.col(j % kBatchFeatures);
  }

  void move(Index j, const Vector& step) override {
    change_.col(j) += step;
    for (Index l = j + 1; l % kBatchFeatures && l < size_; ++l)
      products_.col(l % kBatchFeatures) += gram_(l, j) * step;
  }

  void set(const Matrix& change) override { change_ = change; }

 private:
  const Matrix gram_;
  const Index size_;
  Matrix change_, products_;
};

}  // namespace

std::unique_ptr<WorkingHessian> shared_gram(Matrix gram, Index tasks) {
  return std::make_unique<SharedGram>(std::move(gram), tasks);
}

}  // namespace groupmtl
