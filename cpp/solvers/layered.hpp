// The smooth part of pHTEMTL's objective (12), with W_(k+1) the output of inner layer k:
//
//     problem(W_m) + last(W_m) + sum_(k<m) (lam_k/2 |W_k - W_(k+1)|^2 + cost of layer k) + beta/2 |W_1|^2.
//
// The last layer feeds nothing forward, so it is just a penalty on W_m. The unknowns are a point holding W_1,
// and then each inner layer's own.
#pragma once

#include "penalties/aligned_layers.hpp"
#include "penalties/hte_layer.hpp"
#include "solvers/penalized.hpp"

namespace groupmtl {

class LayeredObjective final : public ProblemObjective {
 public:
  // Borrows `problem` and `last`. `lams` has an entry for each inner layer at least.
  LayeredObjective(const Problem& problem, std::vector<std::unique_ptr<Layer>> inner, Penalty& last,
                   const Vector& lams, double beta);

  double evaluate(const Vector& x, Vector& gradient) override;
  void prepare_step(const Vector& x) override;
  void precondition(const Vector& gradient, Vector& out) override;
  bool preconditioner_has_scale() const override { return false; }

  // At the last evaluation, with layers counted from 0: W_k, the gradient at inner layer k's output, and the
  // point that holds W_m.
  const Matrix& input(std::size_t k) const { return inputs_[k]; }
  const Matrix& upstream(std::size_t k) const { return upstreams_[k]; }
  const Matrix& last_point() const { return last_point_; }

 private:
  std::vector<std::unique_ptr<Layer>> inner_;
  Penalty& last_;
  Vector lams_;
  double beta_;
  std::vector<Index> offsets_;
  std::vector<Matrix> inputs_, upstreams_;
  Matrix last_point_, scratch_;
  AdaptivePreconditioner preconditioner_;
  double gain_ = 1, bend_ = 1;
};

// The factored form, with the last layer in closed form.
struct FactoredModel {
  // Holds W_1.
  Matrix point;
  std::vector<Factors> inner;
};

struct FactoredStart {
  // Of the descent along aligned layers, and empty if there was none.
  std::vector<double> history;
  FactoredModel aligned;
  // Where those are a saddle, a model beside it.
  std::optional<FactoredModel> shaken;
};

// Descends from layers that reproduce the deviations of `point`. There must be two layers at least.
FactoredStart start_factored(const Problem& problem, const Matrix& point, const LayerStrengths& strengths,
                             bool hidden_tasks, const Stopping& stopping);

// Improves `model` in place, and writes the point that holds W_m.
Descent solve_factored(const Problem& problem, const LayerStrengths& strengths, FactoredModel& model,
                       Matrix& last_point, const Stopping& stopping);

// The factored objective and its gradient, shaped like the model.
double factored_gradient(const Problem& problem, const LayerStrengths& strengths, const FactoredModel& model,
                         FactoredModel& gradient);

}  // namespace groupmtl
