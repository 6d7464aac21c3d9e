// The penalty on one feature's slopes w, which has an entry for each of T tasks:
//
//     ridge/2 |w|^2  +  sum over groups g of  u_g (joint sqrt(T_g / T) |w_g|_2  +  own / sqrt(T) |w_g|_1).
//
// The roots make a task that is alone in its group pay the same under either part. The weights u belong to
// the feature. Below, Omega is the penalty without its ridge.
#pragma once

#include <vector>

#include "support/types.hpp"

namespace groupmtl {

struct SparseStrengths {
  double joint, own, ridge;
};

// Sums over features from which the duality gap follows, with g the loss's gradient at W.
//
// The loss lies above its tangent, so the gap is at most  penalty(W) + g.W + penalty*(-g).  With a ridge the
// conjugate is the squared distance of g from Omega's dual ball, over 2 ridge. Without one it is infinite
// outside the ball, so the ridge is counted as loss, and the optimum's Omega is bounded by the objective P:
// if the ball must grow by the share e to hold g, the gap is at most  Omega + g.W + P e.  A squared loss has
// a known conjugate, and g scaled by a = 1 / (1 + e) gives  Omega + a g.W + (1 - a)^2 (P - Omega).
//
// A shared mean m with a ridge r adds its squared gradient over 2 r. The scaling by a adds at most the share
// 1 - a of r m^2 / 2 to that.
struct GapTerms {
  double omega = 0, squares = 0, pull = 0, outside = 0, growth = 0, mean_slack = 0, mean_ridge = 0;
  double gap(double objective, double ridge, bool is_quadratic) const;
};

// Vectors are padded with zeros beyond the tasks. One thread at a time may use it.
class SparsePenalty {
 public:
  // `groups` numbers each task's from 0. `weights` is groups x features, or empty for ones.
  SparsePenalty(std::vector<Index> groups, SparseStrengths strengths, Matrix weights);

  double value(Index feature, VectorView w) const;
  // Replaces `pull` by the minimiser of  penalty(w) + sum_t (bends_t w_t^2 / 2 - pull_t w_t).  `is_even` says
  // that all tasks have the same bend.
  void minimise(Index feature, VectorView bends, bool is_even, Vector& pull) const;
  // Both add a feature's terms. The first is for one whose slopes are zero, and returns about the factor by
  // which its gradient exceeds what the penalty can hold.
  double add_terms(Index feature, VectorView gradient, GapTerms& terms) const;
  void add_terms(Index feature, VectorView gradient, VectorView w, GapTerms& terms) const;

  const SparseStrengths strengths;

 private:
  double weight(Index group, Index feature) const { return weights_.size() ? weights_(group, feature) : 1; }
  double omega(Index feature, VectorView w) const;
  // Soft-thresholds by the l1 part, and leaves each group's length in `lengths_`.
  void threshold(Index feature, Vector& v) const;
  // Adds the squared distance of `scratch_` from the dual ball, and returns the most that a group's must
  // grow, which is negative inside.
  double distance(Index feature, double& squares) const;

  const std::vector<Index> groups_;
  const Matrix weights_;
  Vector joint_;
  double own_;
  mutable Vector scratch_, lengths_, sizes_, sums_, slopes_;
};

}  // namespace groupmtl
