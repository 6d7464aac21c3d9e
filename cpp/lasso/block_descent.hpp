// Minimises a quadratic model of the loss plus the penalty over a working set, one feature at a time, and
// exactly across all tasks. Every few sweeps it tries Anderson's extrapolation of them.
//
// The intercepts are eliminated, so that features with unlike means in different tasks slow nothing, and no
// column is ever centred, so that sparse ones stay so. For one task, let H, s and N be the raw sums of
// curvature times x x', x and 1, c the centre, z = s - N c, and S = N + the intercept's ridge. In the centred
// features, with the intercept at its best, the Hessian is
//
//     H - (c + z / S) z' - s c',
//
// so beside H's product only the two numbers z.change and c.change are needed.
#pragma once

#include "lasso/feature_loss.hpp"
#include "lasso/feature_penalty.hpp"

namespace groupmtl {

// Slopes and gradients are in model space.
class BlockDescent {
 public:
  // The model is about `start`. `gradient` has all features and then the intercept. Arguments are borrowed.
  BlockDescent(const Problem& problem, const FeaturePenalty& penalty, const FeatureSet& features,
               WorkingHessian& hessian, const Matrix& start, const Matrix& gradient);

  // Sweeps until the model's relative gap is at most `gap`, or a sweep gains at most `least_gain`. Returns
  // their number. `objective` is the one at the start.
  Index run(double objective, double gap, double least_gain, Index most_sweeps);

  const Matrix& slopes() const { return slopes_; }
  // The second derivative in each slope, with the intercepts at their best.
  const Matrix& bends() const { return bends_; }
  Vector intercept_steps() const;
  // 1 / S, or zero where there is no intercept to move.
  const Vector& intercept_reach() const { return reach_; }
  // Whether the first sweep had nothing to gain.
  bool is_stalled() const { return is_stalled_; }

 private:
  void gradient(Index j, Vector& out);
  // Returns the sum of bend times step squared.
  double sweep();
  void move_to(const Matrix& slopes);
  double penalty() const;
  // Recomputes `smooth_` too.
  GapTerms survey();

  const ModelSpace& space_;
  const FeaturePenalty& penalty_;
  const FeatureSet& features_;
  WorkingHessian& hessian_;
  const Matrix& start_;
  const bool is_quadratic_;
  Matrix slopes_, first_gradient_, bends_, centred_sums_, leans_;
  Vector reach_, intercept_gradient_, along_sums_, along_centre_;
  std::vector<char> is_even_;
  // The change of the smooth part since the start, without what the intercepts gain there.
  double smooth_ = 0;
  bool is_stalled_ = false;
};

}  // namespace groupmtl
