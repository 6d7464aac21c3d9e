// L-BFGS's memory: the last steps s and the changes y that they made to the gradient.
//
// Reading them is most of a step's cost outside the objective, and most of its memory. So they are kept at
// unit length in single precision, which is ample for a model of curvature. The two-loop recursion runs on a
// table of the products s_i . y_j, and passes over each of the two sets twice.
#pragma once

#include "solvers/lbfgs.hpp"
#include "solvers/pieces.hpp"

namespace groupmtl {

class InverseHessian {
 public:
  explicit InverseHessian(Index size);

  // Writes the direction of descent, reversed, and returns its product with the gradient.
  double apply(Objective& objective, const Vector& gradient, Vector& direction);
  // After a step of -length * direction from the point of the last `apply`. `bend` is the fall in
  // direction . gradient, and must be positive. The next `apply` must be for `after`.
  void learn(const Vector& direction, double length, double bend, const Vector& before, const Vector& after);

  void forget() { count_ = 0; }
  bool empty() const { return count_ == 0; }

 private:
  static constexpr Index kMostPairs = 8;
  // An entry for each pair, the newest first.
  using ByAge = Eigen::Array<double, kMostPairs, 1>;
  enum Side { kSteps, kChanges };

  float* row(Side side, Index slot) const { return pairs_ + (2 * slot + side) * stride_; }
  Rows<float> rows(Side side, Index first, Index count) const {
    return {row(side, 0) + first, 2 * stride_, count, slots_.data(), count_};
  }

  Index capacity_, stride_, count_ = 0;
  Recycled<Eigen::VectorXf, 16 << 20> storage_;
  float* pairs_;
  std::array<std::int64_t, kMostPairs> slots_;  // by age
  Eigen::Array<double, kMostPairs, kMostPairs> products_ =
      decltype(products_)::Zero();                   // s_i . y_j, for i >= j
  ByAge ratios_ = ByAge::Zero();                     // |s| / |y|
  ByAge probes_ = ByAge::Zero();                     // s . gradient
  Recycled<Vector> work_;                            // between `learn` and `apply`, the newest y
  double newest_change_ = 0, newest_curvature_ = 0;  // |y|, or 0 once it is in the table, and s . y
  double direction_squared_ = 0, scale_ = 1;
};

}  // namespace groupmtl
