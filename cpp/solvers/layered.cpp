#include "solvers/layered.hpp"

#include <algorithm>
#include <cmath>

namespace groupmtl {

LayeredObjective::LayeredObjective(const Problem& problem, std::vector<std::unique_ptr<Layer>> inner,
                                   Penalty& last, const Vector& lams, double beta)
    : ProblemObjective(problem),
      inner_(std::move(inner)),
      last_(last),
      lams_(lams),
      beta_(beta),
      offsets_{(problem.n_features + 1) * (problem.n_tasks + 1)},
      inputs_(inner_.size() + 1, Matrix(problem.n_features, problem.n_tasks)),
      upstreams_(inner_.size()),
      preconditioner_(problem, (1 + 2 * inner_.size()) * last.cost(problem.n_features, problem.n_tasks)) {
  for (const auto& layer : inner_) offsets_.push_back(offsets_.back() + layer->unknowns());
}

double LayeredObjective::evaluate(const Vector& x, Vector& gradient) {
  last_point_ = as_point(problem_, x);
  inputs_[0] = deviations(last_point_);
  double value = beta_ * inputs_[0].squaredNorm() / 2;
  for (std::size_t k = 0; k < inner_.size(); ++k) {
    value += inner_[k]->forward(x.data() + offsets_[k], inputs_[k], inputs_[k + 1]);
    value += lams_[k] * (inputs_[k] - inputs_[k + 1]).squaredNorm() / 2;
  }
  deviations(last_point_) = inputs_.back();
  auto point_gradient = as_point(problem_, gradient);
  value += evaluate_penalized(problem_, last_, last_point_, point_gradient, scratch_);

  auto flowing = deviations(point_gradient);
  for (std::size_t k = inner_.size(); k-- > 0;) {
    upstreams_[k] = flowing + lams_[k] * (inputs_[k + 1] - inputs_[k]);
    flowing -= upstreams_[k];
    inner_[k]->backward(x.data() + offsets_[k], inputs_[k], upstreams_[k], flowing,
                        gradient.data() + offsets_[k]);
  }
  flowing += beta_ * inputs_[0];
  return value;
}

// The inner layers are taken for one scalar gain g. In W_m = g W_1 their terms are then a ridge.
void LayeredObjective::prepare_step(const Vector&) {
  const double first = inputs_[0].norm(), last = inputs_.back().norm();
  double ridge = 0;
  const bool renewed = preconditioner_.advance(last_point_, steps_left, [&](bool shaped) {
    gain_ = first > 0 && last > 0 ? std::clamp(last / first, 1e-2, 1e2) : 1;
    ridge = (beta_ + (inner_.empty() ? 0 : lams_[0])) / (gain_ * gain_);
    Metric metric = last_.metric(inputs_.back(), shaped);
    metric.ridge.array() += ridge;
    return metric;
  });
  if (!renewed) return;

  // The input and both factors of a product all move the same output, so each takes a third of a step.
  constexpr double kSharers = 3;
  Matrix probe = Matrix::Zero(last_point_.rows(), last_point_.cols()), bent = probe;
  deviations(probe) = inputs_.back();
  problem_.hessian_product(problem_.curvature(last_point_), probe, bent);
  bend_ = kSharers * (ridge + (last > 0 ? probe.cwiseProduct(bent).sum() / (last * last) : 0));
}

void LayeredObjective::precondition(const Vector& gradient, Vector& out) {
  preconditioner_.solve(as_point(problem_, gradient), gain_, as_point(problem_, out));
  for (std::size_t k = 0; k < inner_.size(); ++k) {
    inner_[k]->precondition(gradient.data() + offsets_[k], out.data() + offsets_[k], bend_);
  }
}

}  // namespace groupmtl
