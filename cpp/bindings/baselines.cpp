// What the comparison methods use. Their penalties are written in NumPy, so L-BFGS and the per-task
// preconditioner are opened to callbacks here.
#include "bindings/common.hpp"
#include "penalties/weighted_roots.hpp"
#include "solvers/adaptive_preconditioner.hpp"
#include "solvers/lbfgs.hpp"
#include "solvers/polyhedral.hpp"

namespace groupmtl {
namespace {

Array<double> array_of(const Vector& x) { return Array<double>(x.size(), x.data()); }

void assign(Vector& out, py::handle source, Index size) {
  const auto array = source.cast<Array<double>>();
  require(array.size() == size, "A callback returned a vector of the wrong length.");
  out = Eigen::Map<const Vector>(array.data(), size);
}

// Needs the GIL throughout.
class CallbackObjective final : public Objective {
 public:
  CallbackObjective(py::function evaluate, py::function prepare, py::function precondition)
      : evaluate_(std::move(evaluate)),
        prepare_(std::move(prepare)),
        precondition_(std::move(precondition)) {}

  double evaluate(const Vector& x, Vector& gradient) override {
    const py::tuple result = evaluate_(array_of(x));
    assign(gradient, result[1], x.size());
    return result[0].cast<double>();
  }
  void prepare_step(const Vector& x) override { has_scale_ = prepare_(array_of(x)).cast<bool>(); }
  void precondition(const Vector& gradient, Vector& out) override {
    assign(out, precondition_(array_of(gradient)), gradient.size());
  }
  bool preconditioner_has_scale() const override { return has_scale_; }

 private:
  py::function evaluate_, prepare_, precondition_;
  bool has_scale_ = false;
};

class TaskPreconditioner {
 public:
  TaskPreconditioner(const Problem& problem, double penalty_cost)
      : problem_(problem), blocks_(problem, penalty_cost) {}

  bool prepare(const Array<double>& array, const py::function& find_metric) {
    const auto point = point_of(problem_, array);
    const auto metric = [&](bool shaped) {
      const py::gil_scoped_acquire held;
      auto [ridge, shapes, mix] = find_metric(shaped).cast<std::tuple<Vector, std::vector<Matrix>, Matrix>>();
      bool fits = ridge.size() == problem_.n_tasks && mix.cols() == ridge.size() &&
                  mix.rows() == static_cast<Index>(shapes.size());
      for (const Matrix& shape : shapes) {
        fits = fits && shape.rows() == problem_.n_features && shape.cols() == shape.rows();
      }
      require(fits, "The metric does not match the problem's numbers of tasks and features.");
      return Metric{ridge, shapes, mix};
    };
    prepared_ = false;
    without_gil([&] { blocks_.advance(point, INFINITY, metric); });
    prepared_ = true;
    return blocks_.is_exact();
  }

  Array<double> solve(const Array<double>& array) const {
    require(prepared_, "The preconditioner has not been prepared.");
    const auto gradient = point_of(problem_, array);
    Matrix out(gradient.rows(), gradient.cols());
    without_gil([&] { blocks_.solve(gradient, out); });
    return rows_from(out);
  }

 private:
  const Problem& problem_;
  AdaptivePreconditioner blocks_;
  bool prepared_ = false;
};

py::tuple weighted_roots(const Array<double>& by_task, const Array<double>& by_norm, double eps) {
  require(by_task.ndim() == 2 && by_norm.ndim() == 2 && by_task.size() > 0,
          "W and the weights must be matrices.");
  const Index tasks = by_task.shape(0), d = by_task.shape(1), count = by_norm.shape(0);
  const auto W = columns_of(by_task, d, tasks), weights = columns_of(by_norm, tasks, count);
  Array<double> roots({count, d}), inverses({count, d, d});
  Eigen::Map<Matrix> for_roots(roots.mutable_data(), d, count),
      for_inverses(inverses.mutable_data(), d, d * count);
  without_gil([&] { invert_weighted_roots(W, weights, eps, for_roots, for_inverses); });
  return py::make_tuple(roots, inverses);
}

}  // namespace

void bind_baselines(py::module_& module) {
  const py::call_guard<py::gil_scoped_release> released;
  module.def("minimize", [](Vector x, py::function evaluate, py::function prepare, py::function precondition,
                            double tol, Index max_iter) {
    CallbackObjective objective(std::move(evaluate), std::move(prepare), std::move(precondition));
    const Descent descent = minimize(objective, x, {tol, max_iter});
    return py::make_tuple(array_of(x), descent.history, descent.converged);
  });
  py::class_<TaskPreconditioner>(module, "TaskPreconditioner", py::module_local())
      .def(py::init<const Problem&, double>(), py::keep_alive<1, 2>())
      .def("prepare", &TaskPreconditioner::prepare)
      .def("solve", &TaskPreconditioner::solve);
  module.def("weighted_roots", &weighted_roots);
  module.def(
      "express_nonnegatively",
      [](const Matrix& gram, const Vector& cost, Matrix weights) {
        const Index tasks = cost.size();
        require(gram.rows() == tasks && gram.cols() == tasks && weights.rows() == tasks &&
                    weights.cols() == tasks,
                "The Gram matrix and the weights must be tasks x tasks.");
        express_nonnegatively(gram, cost, weights);
        return weights;
      },
      released);
  module.def(
      "project_on_transport",
      [](const Matrix& V, Vector shifts) {
        require(V.size() > 0 && shifts.size() == V.rows(), "Each row needs one multiplier.");
        Matrix plan = project_on_transport(V, shifts);
        return std::make_pair(plan, shifts);
      },
      released);
}

}  // namespace groupmtl
