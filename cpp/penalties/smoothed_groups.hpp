// lam sum_l F(V_l) + eps/2 |W|^2,  with V_l = W diag(theta_l) + shift_l and F the smoothed trace norm.
//
// theta is tasks x groups. The shifts are the warm start of the dual iteration, and otherwise absent.
#pragma once

#include "penalties/penalty.hpp"
#include "penalties/smoothed_norm.hpp"

namespace groupmtl {

struct GroupPenaltySettings {
  Matrix theta;
  double lam, eps, mu;
};

class SmoothedGroupPenalty final : public Penalty {
 public:
  SmoothedGroupPenalty(Index features, GroupPenaltySettings settings, std::vector<Matrix> shifts = {});

  double evaluate(MatrixView W, MatrixSlot gradient) override;
  Metric metric(MatrixView W, bool shaped) const override;
  double cost(Index features, Index tasks) const override;

  // The rest is at the W last evaluated.
  void add_hessian_product(MatrixView direction, MatrixSlot out);
  // The reverse pass of W, theta -> gradient: given its adjoint, adds to the adjoint of theta, and to that of
  // W if there is one.
  void pull_back(MatrixView adjoint, MatrixSlot theta_adjoint, Matrix* W_adjoint = nullptr);

  // Each group's eigenvectors, and then each one's eigenvalues. With them `restore` returns to this W without
  // decomposing again, and borrows them.
  const Matrix& spectra() const { return spectra_; }
  void restore(MatrixView W, MatrixView spectra);
  std::vector<Matrix> arguments() const;

 private:
  // W as the groups take it.
  void orient(MatrixView W, Matrix& Z) const;
  void set_spectra(MatrixView spectra);
  void differentiate(MatrixView direction);
  // out += lam times the sum of what `part` adds for each group
  void add_over_groups(void (SmoothedNorm::*part)(double, MatrixSlot), MatrixSlot out);
  double product_cost() const { return 2.0 * groups_.size() * point_.size() * point_.rows(); }

  GroupPenaltySettings settings_;
  bool is_tall_;
  std::vector<SmoothedNorm> groups_;
  Matrix spectra_, point_, direction_, total_;
};

}  // namespace groupmtl
