// The penalty on one feature's whole slopes v. Without a shared mean it is the SparsePenalty. With one it is
//
//     min over m of  SparsePenalty(v - m) + ridge m^2 / 2,
//
// so the solver moves v alone. Moving the mean and the deviations in turn would crawl along the direction in
// which the loss is flat.
#pragma once

#include "data/problem.hpp"
#include "lasso/sparse_penalty.hpp"

namespace groupmtl {

// Its functions are those of SparsePenalty. It borrows the space.
class FeaturePenalty {
 public:
  FeaturePenalty(const ModelSpace& space, SparsePenalty own) : space_(space), own_(std::move(own)) {}

  double ridge() const { return own_.strengths.ridge; }
  double value(Index feature, VectorView v) const;
  void minimise(Index feature, VectorView bends, bool is_even, Vector& pull) const;
  double add_terms(Index feature, VectorView gradient, GapTerms& terms) const;
  void add_terms(Index feature, VectorView gradient, VectorView v, GapTerms& terms) const;
  // The m above, or zero.
  double mean(Index feature, VectorView v) const;

 private:
  bool has_mean(Index feature) const { return space_.shared[feature] != 0; }
  const Vector& deviations_from(double mean, VectorView v) const;
  double value_at(Index feature, VectorView v, double mean) const;

  const ModelSpace& space_;
  const SparsePenalty own_;
  mutable Vector scratch_;
};

}  // namespace groupmtl
