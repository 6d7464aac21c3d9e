// Proximal Newton steps on working sets, for a Problem without a global intercept plus a FeaturePenalty.
//
// solve_proximal serves a penalty that ties the features together. It smooths it, so every step moves every
// coefficient, and costs a pass over all of X. This penalty separates by feature, so its prox is exact in the
// metric of the tasks' Hessians: only the selected features and the worst offenders are solved for, and the
// others cost one gradient a round. The object keeps its point and that gradient, so the next strength of a
// path starts from both.
#pragma once

#include "lasso/feature_loss.hpp"
#include "lasso/feature_penalty.hpp"
#include "solvers/proximal.hpp"

namespace groupmtl {

// Borrows the problem. One thread at a time may use it.
class SparsePath {
 public:
  SparsePath(const Problem& problem, MatrixView start);
  // Goes its own way from the same point, without a second copy of the features.
  SparsePath(const SparsePath& other);

  // `stopping.tol` bounds the relative gap, and `max_iter` the sweeps. For a loss that is not convex the gap
  // only measures how far the point is from stationary.
  CertifiedDescent solve(const FeaturePenalty& penalty, const Stopping& stopping);
  // Into a point that is zero.
  void write(const FeaturePenalty& penalty, MatrixSlot point) const;
  // Features by tasks, into zeros: the loss's second derivative in each slope of a selected feature.
  void write_curvatures(MatrixSlot out) const;

  const Problem& problem;

 private:
  // At the present point, the first sets `smooth_` and the second then `gradient_`.
  void evaluate();
  void differentiate();
  double objective(const FeaturePenalty& penalty) const;
  // Fills `pressure`, which is infinite for the selected features.
  GapTerms survey(const FeaturePenalty& penalty, Vector& pressure) const;
  // Returns whether the new working set has every feature that would leave zero.
  bool choose_features(const Vector& pressure);

  std::unique_ptr<FeatureLoss> loss_;
  FeatureSet features_;
  Matrix slopes_, gradient_;
  Vector intercepts_, intercept_reach_;
  double smooth_ = 0, first_loss_ = 0;
};

}  // namespace groupmtl
