#include <algorithm>
#include <cmath>
#include <random>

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

// The input a that minimises beta/2 a^2 + lam/2 (a - sigma)^2 + gamma sigma / a: the one positive root of a
// cubic, which Newton's method reaches from above.
double cheapest_input(double sigma, double lam, double gamma, double beta) {
  const double stiffness = beta + lam;
  if (stiffness == 0) return sigma;
  double a = lam * sigma / stiffness + std::cbrt(gamma * sigma / stiffness);
  for (int i = 0; i < 8 && a > 0; ++i) {
    a -=
        (a * a * (stiffness * a - lam * sigma) - gamma * sigma) / (a * (3 * stiffness * a - 2 * lam * sigma));
  }
  return std::clamp(a, 1e-2 * sigma, 1e2 * sigma);
}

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

FactoredModel start_factored(const Matrix& point, const LayerStrengths& strengths, bool hidden_tasks) {
  const SelfExpression svd(deviations(point), 1, 0);
  const Index layers = strengths.lams.size() - 1;
  FactoredModel model{point, std::vector<Factors>(layers)};
  // Factors along the singular vectors would stay there, by symmetry, and miss what L can add.
  std::minstd_rand random(1);
  const auto shaken = [&](const Matrix& basis, const Vector& gains) {
    const double size = 0.3 / std::sqrt(basis.rows());
    Matrix factor = basis;
    for (double& entry : factor.reshaped()) entry += size * (2.0 * random() / random.max() - 1);
    return Matrix(factor * gains.cwiseSqrt().asDiagonal());
  };
  Vector output = svd.values;
  for (Index k = layers - 1; k >= 0; --k) {
    const Vector input = output.unaryExpr([&](double sigma) {
      return cheapest_input(sigma, strengths.lams[k], strengths.gammas[k], k == 0 ? strengths.beta : 0);
    });
    const Vector gains = output.cwiseQuotient(input) / (hidden_tasks ? 2 : 1);
    Factors& factors = model.inner[k];
    factors.A = shaken(svd.right, gains);
    factors.B = shaken(svd.right, gains);
    factors.C = hidden_tasks ? shaken(svd.left, gains) : Matrix(svd.left.rows(), 0);
    factors.D = hidden_tasks ? shaken(svd.left, gains) : Matrix(svd.left.rows(), 0);
    output = input;
  }
  multiply(deviations(model.point), Matrix(svd.left * output.asDiagonal()), transposed(svd.right));
  return model;
}

Descent solve_factored(const Problem& problem, const LayerStrengths& strengths, FactoredModel& model,
                       Matrix& last_point, const Stopping& stopping) {
  const Problem::Rough rough(problem);
  Descent descent;
  Index steps = 0;
  for (Index length = kFirstRoundSteps; !descent.converged && steps < stopping.max_iter;
       length += length / 2) {
    FactoredObjective objective(problem, strengths, model);
    Vector x = flatten(model);
    const Descent round =
        minimize(objective.layered, x, {stopping.tol, std::min(length, stopping.max_iter - steps)});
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
