// The prior of one factor's deviations, u_l ~ N(0, scale_l Sigma), as a function of the parameter vector.
//
// Sigma has one of three forms:
// - scaled: log variances, and correlations that are exp(S) brought to a unit diagonal. A normal prior on the
//   entries of S shrinks toward a diagonal Sigma if it is narrow, and lets the rank fall if it is wide.
// - cholesky: the entries of a lower-triangular root, as in lme4, so that a singular Sigma is no boundary.
// - given: fixed precisions, of which each level has one.
#pragma once

#include <cmath>
#include <vector>

#include "mixed/levels.hpp"

namespace groupmtl {

class LevelPrior {
 public:
  // Column j has the log variance parameters[variances[j]]. S starts at `correlations`, by columns below the
  // diagonal; -1 is none. A spread of zero holds S where it is.
  static LevelPrior scaled(Codes variances, Index correlations, double spread, Vector scales);
  static LevelPrior cholesky(Index width, Index first);
  static LevelPrior given(const Matrix& precisions, Index width, Codes choices, Vector scales);

  void move_to(const Vector& parameters);
  // Throws unless this serves that many levels and columns, and its parameters lie where they should.
  void check(Index n_levels, Index n_columns, Index n_variances, Index n_parameters) const;

  // Level l's precision is precision(l) * tightness(l).
  const double* precision(Index level) const { return &precisions_(0, choice(level)); }
  double tightness(Index level) const { return scales_.size() ? 1 / scales_[level] : 1; }
  double log_determinant(Index level) const {  // of that precision
    return log_determinants_[choice(level)] + (scales_.size() ? width_ * std::log(tightness(level)) : 0);
  }
  bool has_precisions_of(const LevelPrior& other) const;
  void add_precision(Index level, MatrixSlot block) const;

  // One parameter's derivative of Sigma is the sum, over its directions, of a b' + b a'.
  struct Direction {
    Index parameter;
    Vector a, b;
  };
  std::vector<Direction> directions;
  Matrix root, whitener;  // Sigma = root root', and the inverse of root; empty where Sigma is given

  // `score` is the log likelihood's gradient in Sigma.
  void add_gradient(const Matrix& score, Vector& gradient) const;
  // What the second derivative of Sigma adds to the curvature, where that is positive. It rules near a
  // variance of zero. `determined` is the share of each column's variance that a mean level's rows resolve.
  void add_boundary_curvature(const Matrix& score, const Vector& determined, Matrix& curvature) const;
  bool has_log_variances() const { return !variances_.empty(); }

  Index n_correlations() const { return correlations_ < 0 ? 0 : width_ * (width_ - 1) / 2; }
  Index first_correlation() const { return correlations_; }
  double spread() const { return spread_; }
  // The Fisher information of S is nearly diagonal in its eigenbasis, where `whitened` gives it for Sigma.
  void set_correlation_information(const Matrix& whitened);
  Vector correlation_information() const { return below_diagonal(information_); }
  // Divides by that information plus the prior's.
  Vector precondition_correlations(const Vector& gradient) const;

 private:
  Index choice(Index level) const { return choices_.empty() ? 0 : choices_[level]; }
  void move_scaled(const Vector& parameters);
  void move_cholesky(const Vector& parameters);
  Matrix symmetric(const double* below) const;
  Vector below_diagonal(const Matrix& matrix) const;

  Index width_ = 0, correlations_ = -1, cholesky_ = -1;
  double spread_ = 0;
  Codes variances_, choices_;
  Matrix precisions_, axes_, stretch_, information_;
  Vector log_determinants_, scales_, exponents_, units_;
};

}  // namespace groupmtl
