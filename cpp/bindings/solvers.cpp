#include <array>

#include "bindings/common.hpp"
#include "penalties/fusion.hpp"
#include "penalties/self_expression.hpp"
#include "penalties/spectral_prox.hpp"
#include "solvers/alternation.hpp"
#include "solvers/proximal.hpp"
#include "support/linalg.hpp"

namespace groupmtl {
namespace {

using FactorList = std::vector<std::array<Matrix, 4>>;
using WeightList = std::vector<std::pair<Matrix, Matrix>>;

py::tuple descend(const Problem& problem, Objective& objective, const Array<double>& start, double tol,
                  Index max_iter) {
  Vector x = point_of(problem, start).reshaped();
  const Descent descent = without_gil([&] {
    const Problem::Rough rough(problem);
    return minimize(objective, x, {tol, max_iter});
  });
  return solved(as_point(problem, x), descent);
}

py::tuple solve_penalized(const Problem& problem, Penalty&& penalty, const Array<double>& start, double tol,
                          Index max_iter) {
  PenalizedObjective objective(problem, penalty);
  return descend(problem, objective, start, tol, max_iter);
}

// Solves at one gamma after another, which share the preconditioner and its schedule of renewals. Sharing
// L-BFGS's pairs too saves no steps, and extrapolating the solutions costs some, as the path has kinks.
class SelfExpressionPath {
 public:
  SelfExpressionPath(const Problem& problem, double lam, double beta)
      : problem_(problem), lam_(lam), beta_(beta), penalty_(lam, 0, beta), objective_(problem, penalty_) {}

  py::tuple solve(const Array<double>& start, double gamma, double tol, Index max_iter) {
    penalty_ = SelfExpressionPenalty(lam_, gamma, beta_);
    return descend(problem_, objective_, start, tol, max_iter);
  }

 private:
  const Problem& problem_;
  double lam_, beta_;
  SelfExpressionPenalty penalty_;
  PenalizedObjective objective_;
};

// (solved, gap, steps)
py::tuple solve_with_prox(const Problem& problem, Envelope&& penalty, const Array<double>& start, double tol,
                          Index max_iter, bool certify = false) {
  Vector x = point_of(problem, start).reshaped();
  const auto result =
      without_gil([&] { return solve_proximal(problem, penalty, x, {tol, max_iter}, certify); });
  return py::make_tuple(solved(as_point(problem, x), result.descent), result.gap, result.steps);
}

GroupEnvelope on_all_tasks(const Problem& problem, const MakeProx& make_prox, double ridge) {
  return {make_prox, Matrix::Ones(problem.n_tasks, 1), problem.n_features, ridge};
}

LayerStrengths checked_strengths(const Vector& lams, const Vector& gammas, double beta, std::size_t layers) {
  require(layers > 0 && lams.size() == static_cast<Index>(layers) && gammas.size() == lams.size(),
          "Each layer needs one lam and one gamma.");
  return {lams, gammas, beta};
}

FactoredModel checked_model(const Problem& problem, const Array<double>& point, const FactorList& factors) {
  FactoredModel model{point_of(problem, point), {}};
  for (const auto& [A, B, C, D] : factors) {
    require(A.rows() == problem.n_tasks && B.rows() == A.rows() && B.cols() == A.cols() &&
                C.rows() == problem.n_features && D.rows() == C.rows() && D.cols() == C.cols(),
            "The factors do not match the problem's numbers of tasks and features.");
    model.inner.push_back({A, B, C, D});
  }
  return model;
}

py::tuple model_tuple(const FactoredModel& model) {
  FactorList factors;
  for (const Factors& layer : model.inner) factors.push_back({layer.A, layer.B, layer.C, layer.D});
  return py::make_tuple(rows_from(model.point), factors);
}

void check_layer(Index features, Index tasks, const Matrix& Z, const Matrix& L) {
  require(Z.rows() == tasks && Z.cols() == tasks &&
              (L.size() == 0 || (L.rows() == features && L.cols() == features)),
          "Z must be tasks x tasks, and L features x features.");
}

void bind_smooth(py::module_& module) {
  py::class_<SelfExpressionPath>(module, "SelfExpressionPath", py::module_local())
      .def(py::init<const Problem&, double, double>(), py::keep_alive<1, 2>())
      .def("solve", &SelfExpressionPath::solve);
  module.def("solve_ridge", [](const Problem& problem, const Array<double>& start, double strength,
                               double tol, Index max_iter) {
    return solve_penalized(problem, RidgePenalty(strength), start, tol, max_iter);
  });
  module.def("solve_self_expression", [](const Problem& problem, const Array<double>& start, double lam,
                                         double gamma, double beta, double tol, Index max_iter) {
    return solve_penalized(problem, SelfExpressionPenalty(lam, gamma, beta), start, tol, max_iter);
  });
}

void bind_proximal(py::module_& module) {
  module.def("solve_squared_trace_norm",
             [](const Problem& problem, const Array<double>& start, double lam, double tol, Index max_iter) {
               const auto prox = [=] { return squared_trace_norm(lam); };
               return solve_with_prox(problem, on_all_tasks(problem, prox, 0), start, tol, max_iter);
             });
  module.def("solve_low_rank", [](const Problem& problem, const Array<double>& start, Index vanishing,
                                  double ridge, double tol, Index max_iter) {
    const auto prox = [=] { return vanishing_values(vanishing); };
    return solve_with_prox(problem, on_all_tasks(problem, prox, ridge), start, tol, max_iter);
  });
  module.def("solve_fusion", [](const Problem& problem, const Array<double>& start, double lam, double ridge,
                                double tol, Index max_iter) {
    return solve_with_prox(problem, FusionEnvelope(lam, ridge), start, tol, max_iter);
  });
}

void bind_factored(py::module_& module) {
  module.def("start_factored", [](const Problem& problem, const Array<double>& start, const Vector& lams,
                                  const Vector& gammas, double beta, bool hidden_tasks, double tol,
                                  Index max_iter) {
    const Matrix point = point_of(problem, start);
    const auto strengths = checked_strengths(lams, gammas, beta, lams.size());
    require(lams.size() > 1, "The factored form needs two layers at least.");
    const auto found =
        without_gil([&] { return start_factored(problem, point, strengths, hidden_tasks, {tol, max_iter}); });
    return py::make_tuple(Array<double>(found.history.size(), found.history.data()),
                          model_tuple(found.aligned),
                          found.shaken ? py::object(model_tuple(*found.shaken)) : py::none());
  });
  module.def("solve_factored", [](const Problem& problem, const Array<double>& start,
                                  const FactorList& factors, const Vector& lams, const Vector& gammas,
                                  double beta, double tol, Index max_iter) {
    FactoredModel model = checked_model(problem, start, factors);
    const auto strengths = checked_strengths(lams, gammas, beta, factors.size() + 1);
    Matrix last_point;
    const Descent descent =
        without_gil([&] { return solve_factored(problem, strengths, model, last_point, {tol, max_iter}); });
    return py::make_tuple(solved(last_point, descent), model_tuple(model));
  });
  module.def("factored_gradient", [](const Problem& problem, const Array<double>& point,
                                     const FactorList& factors, const Vector& lams, const Vector& gammas,
                                     double beta) {
    const FactoredModel model = checked_model(problem, point, factors);
    const auto strengths = checked_strengths(lams, gammas, beta, factors.size() + 1);
    FactoredModel gradient;
    const double value = without_gil([&] { return factored_gradient(problem, strengths, model, gradient); });
    return py::make_tuple(value, model_tuple(gradient));
  });
}

void bind_alternation(py::module_& module) {
  const py::call_guard<py::gil_scoped_release> released;
  const auto check_index = [](const Alternation& self, std::size_t layer, bool hidden) {
    require(layer < self.layers().size() && (!hidden || self.layers()[layer].L.matrix.size() > 0),
            "There is no such layer.");
  };
  py::class_<Alternation>(module, "Alternation", py::module_local())
      .def(py::init([](const Problem& problem, const Array<double>& start, const WeightList& weights,
                       const Vector& lams, const Vector& gammas, double beta) {
             const Matrix point = point_of(problem, start);
             const auto strengths = checked_strengths(lams, gammas, beta, weights.size());
             return without_gil([&] {
               std::vector<DenseWeights> layers;
               for (const auto& [Z, L] : weights) {
                 check_layer(problem.n_features, problem.n_tasks, Z, L);
                 layers.push_back({{Z, nuclear_norm(Z)}, {L, nuclear_norm(L)}});
               }
               return std::make_unique<Alternation>(problem, point, std::move(layers), strengths);
             });
           }),
           py::keep_alive<1, 2>())
      .def("objective", &Alternation::objective, released)
      .def("update_coefficients", &Alternation::update_coefficients, released)
      .def("update_by_admm", &Alternation::update_by_admm, released)
      .def(
          "update_proximally",
          [=](Alternation& self, std::size_t layer, bool hidden, double tol, Index max_iter) {
            check_index(self, layer, hidden);
            self.update_proximally(layer, hidden, tol, max_iter);
          },
          released)
      .def(
          "layer_gradient",
          [=](Alternation& self, std::size_t layer, bool hidden) {
            check_index(self, layer, hidden);
            return self.layer_gradient(layer, hidden);
          },
          released)
      .def("point_gradient", [](Alternation& self) { return rows_from(self.point_gradient()); })
      .def("points",
           [](Alternation& self) {
             return py::make_tuple(rows_from(self.point()), rows_from(self.last_point()));
           })
      .def("layers", [](const Alternation& self) {
        WeightList weights;
        for (const DenseWeights& layer : self.layers()) weights.emplace_back(layer.Z.matrix, layer.L.matrix);
        return weights;
      });
}

void bind_kernels(py::module_& module) {
  const py::call_guard<py::gil_scoped_release> released;
  module.def("svt", [](const Matrix& A, double tau) { return svt(A, tau).matrix; }, released);
  module.def(
      "hte_forward",
      [](const Matrix& W, const Matrix& Z, const Matrix& L) {
        check_layer(W.rows(), W.cols(), Z, L);
        Matrix out(W.rows(), W.cols());
        DenseLayer(Z, L).forward(nullptr, W, out);
        return out;
      },
      released);
  module.def(
      "hte_backward",
      [](const Matrix& W, const Matrix& Z, const Matrix& L, const Matrix& upstream) {
        check_layer(W.rows(), W.cols(), Z, L);
        require(upstream.rows() == W.rows() && upstream.cols() == W.cols(),
                "The gradient must have the shape of W.");
        Matrix for_W = Matrix::Zero(W.rows(), W.cols());
        DenseLayer(Z, L).backward(nullptr, W, upstream, for_W, nullptr);
        return std::array<Matrix, 3>{for_W, weight_gradient(W, upstream, false),
                                     weight_gradient(W, upstream, true)};
      },
      released);
  module.def(
      "expressed_directions",
      [](MatrixView W, double lam, double gamma) {
        const SelfExpression found(W, lam, gamma);
        return std::make_tuple(found.left, found.values, found.right, found.shares);
      },
      released);
  module.def(
      "self_expression_admm",
      [](const Matrix& W, double lam, double gamma, double tol, Index sweeps) {
        DenseWeights weights{{Matrix::Zero(W.cols(), W.cols()), 0}, {Matrix::Zero(W.rows(), W.rows()), 0}};
        admm_sweeps(W, lam, gamma, weights, tol, sweeps);
        return std::make_pair(weights.Z.matrix, weights.L.matrix);
      },
      released);
}

}  // namespace

void bind_solvers(py::module_& module) {
  bind_smooth(module);
  bind_proximal(module);
  bind_factored(module);
  bind_alternation(module);
  bind_kernels(module);
}

}  // namespace groupmtl
