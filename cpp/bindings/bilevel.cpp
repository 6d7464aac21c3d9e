#include "bindings/common.hpp"
#include "penalties/spectral_prox.hpp"
#include "solvers/hypergradient.hpp"
#include "solvers/memberships.hpp"
#include "solvers/penalized.hpp"
#include "solvers/rough_halves.hpp"
#include "solvers/splitting.hpp"

namespace groupmtl {

void bind_bilevel(py::module_& module) {
  module.def("solve_trace_norm", [](const Problem& problem, const Array<double>& start, const Matrix& theta,
                                    double lam, double eps, double tol, Index max_iter, bool certify) {
    require(theta.rows() == problem.n_tasks, "theta must have one row per task.");
    GroupEnvelope penalty([=] { return trace_norm(lam); }, theta, problem.n_features, eps);
    Vector x = point_of(problem, start).reshaped();
    const auto result =
        without_gil([&] { return solve_convex_groups(problem, penalty, x, {tol, max_iter}, certify); });
    return py::make_tuple(solved(as_point(problem, x), result.descent), result.gap, result.steps);
  });
  module.def("project_on_simplex", &project_on_simplex);
  module.def("descend_memberships", [](const Matrix& theta, const py::function& hypergradient, Index steps,
                                       bool fresh) {
    const auto call = [&](const Matrix& at) {
      return Matrix(columns_of(Array<double>(hypergradient(Matrix(at))), at.cols(), at.rows()).transpose());
    };
    return descend_memberships(theta, call, steps, fresh);
  });
  module.def("spectral_ball_prox", [](const Matrix& V, double radius) {
    return without_gil([&] { return spectral_ball_prox(V, radius); });
  });
  module.def("implicit_hypergradient",
             [](const Problem& train, const Problem& validation, const Matrix& theta, double lam, double eps,
                double mu, const Array<double>& start, double tol) {
               const auto point = point_of(train, start);
               const Hypergradient result = without_gil([&] {
                 return implicit_hypergradient(train, validation, {theta, lam, eps, mu}, point, tol);
               });
               return py::make_tuple(result.value, result.gradient, rows_from(result.point));
             });
  py::class_<RoughHalves>(module, "RoughHalves", py::module_local())
      .def(py::init([](const Problem& whole, const Array<double>& rows, std::vector<Index> starts,
                       const Array<double>& start, double lam, double eps, double mu) {
        const auto columns = columns_of(rows, whole.n_features + 2, rows.ndim() ? rows.shape(0) : 0);
        const auto point = point_of(whole, start);
        return without_gil([&] {
          return std::make_unique<RoughHalves>(whole, columns, std::move(starts), point, lam, eps, mu);
        });
      }))
      .def("resolves", &RoughHalves::resolves)
      .def("hypergradient", [](RoughHalves& self, const Matrix& theta, const Array<bool>& held, double tol) {
        const std::vector<bool> mask(held.data(), held.data() + held.size());
        return without_gil([&] { return self.hypergradient(theta, mask, tol); });
      });
  module.def("unrolled_hypergradient", [](const Problem& train, const Problem& validation,
                                          const Matrix& theta, double lam, double eps, Index steps,
                                          const std::vector<Matrix>& dual) {
    const Hypergradient result =
        without_gil([&] { return unrolled_hypergradient(train, validation, theta, lam, eps, steps, dual); });
    return py::make_tuple(result.value, result.gradient, rows_from(result.point), result.dual);
  });
}

}  // namespace groupmtl
