#include <algorithm>
#include <cmath>

#include "penalties/self_expression.hpp"
#include "solvers/layered.hpp"
#include "support/linalg.hpp"

namespace groupmtl {
namespace {

// The descent pauses after this many steps, and then ever less often, to drop columns that are vanishing.
constexpr Index kFirstRoundSteps = 16;

Vector flatten(const FactoredModel& model) {
  Index size = model.point.size();
  for (const Factors& factors : model.inner) size += factors.size();
  Vector x(size);
  double* next = std::copy_n(model.point.data(), model.point.size(), x.data());
  for (const Factors& factors : model.inner) factors.write(next), next += factors.size();
  return x;
}

void unflatten(const Vector& x, FactoredModel& model) {
  std::copy_n(x.data(), model.point.size(), model.point.data());
  const double* next = x.data() + model.point.size();
  for (Factors& factors : model.inner) factors.read(next), next += factors.size();
}

struct FactoredObjective {
  FactoredObjective(const Problem& problem, const LayerStrengths& strengths, const FactoredModel& model)
      : last(strengths.lams[model.inner.size()], strengths.gammas[model.inner.size()], 0),
        layered(problem, layers(strengths, model), last, strengths.lams, strengths.beta) {}

  static std::vector<std::unique_ptr<Layer>> layers(const LayerStrengths& strengths,
                                                    const FactoredModel& model) {
    std::vector<std::unique_ptr<Layer>> inner;
    for (const Factors& factors : model.inner) {
      inner.push_back(std::make_unique<FactoredLayer>(factors, strengths.gammas[inner.size()]));
    }
    return inner;
  }

  SelfExpressionPenalty last;
  LayeredObjective layered;
};

// Balances the factors, which makes the objective the paper's, with its nuclear norms, and drops the weakest
// columns if that lowers it from `value`. Returns the new value, and writes the point that holds W_m.
double prune(const Problem& problem, const LayerStrengths& strengths, double value, FactoredModel& model,
             Matrix& last_point) {
  for (const double cutoff : {3e-2, 1e-3, 0.0}) {
    FactoredModel pruned = model;
    for (Factors& factors : pruned.inner) factors.balance(cutoff);
    FactoredObjective objective(problem, strengths, pruned);
    const Vector x = flatten(pruned);
    Vector gradient(x.size());
    const double reached = objective.layered.evaluate(x, gradient);
    if (reached > value && cutoff > 0) continue;
    model = std::move(pruned);
    last_point = objective.layered.last_point();
    return reached;
  }
  return value;
}

}  // namespace

Descent solve_factored(const Problem& problem, const LayerStrengths& strengths, FactoredModel& model,
                       Matrix& last_point, const Stopping& stopping) {
  const Problem::Rough rough(problem);
  Descent descent;
  Index steps = 0;
  for (Index length = kFirstRoundSteps;
       descent.history.empty() || (!descent.converged && steps < stopping.max_iter); length += length / 2) {
    FactoredObjective objective(problem, strengths, model);
    Vector x = flatten(model);
    const Descent round = minimize(objective.layered, x,
                                   {stopping.tol, std::clamp<Index>(stopping.max_iter - steps, 0, length)});
    steps += length;
    descent.converged = round.converged;
    descent.history.insert(descent.history.end(), round.history.begin() + !descent.history.empty(),
                           round.history.end());
    unflatten(x, model);
    descent.history.back() = prune(problem, strengths, descent.history.back(), model, last_point);
  }
  return descent;
}

double factored_gradient(const Problem& problem, const LayerStrengths& strengths, const FactoredModel& model,
                         FactoredModel& gradient) {
  const Vector x = flatten(model);
  Vector flat(x.size());
  const double value = FactoredObjective(problem, strengths, model).layered.evaluate(x, flat);
  gradient = model;
  unflatten(flat, gradient);
  return value;
}

}  // namespace groupmtl
