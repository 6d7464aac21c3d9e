#include <algorithm>
#include <cmath>

#include "bindings/common.hpp"
#include "lasso/sparse_path.hpp"

namespace groupmtl {
namespace {

// (solved, gap, sweeps)
py::tuple solve_sparse(SparsePath& path, const Array<std::int64_t>& labels, double joint, double own,
                       double ridge, const Array<double>& weights, double tol, Index max_iter) {
  const Index tasks = path.problem.n_tasks, d = path.problem.n_features;
  const std::vector<Index> groups(labels.data(), labels.data() + labels.size());
  require(labels.size() == tasks &&
              std::all_of(groups.begin(), groups.end(), [&](Index g) { return 0 <= g && g < tasks; }),
          "Each task needs a group, numbered from zero.");
  require(joint >= 0 && own >= 0 && ridge >= 0 && std::isfinite(joint + own + ridge),
          "The strengths must be finite and not negative.");
  Matrix factors;
  if (weights.size()) factors = columns_of(weights, *std::max_element(groups.begin(), groups.end()) + 1, d);
  require(factors.allFinite() && (factors.array() >= 0).all(),
          "The weights must be finite and not negative.");
  const FeaturePenalty penalty(path.problem.space, {groups, {joint, own, ridge}, std::move(factors)});

  Array<double> point({tasks + 1, d + 1});
  Eigen::Map<Matrix> slot(point.mutable_data(), d + 1, tasks + 1);
  const auto result = without_gil([&] {
    const auto outcome = path.solve(penalty, {tol, max_iter});
    slot.setZero();
    path.write(penalty, slot);
    return outcome;
  });
  const std::vector<double>& history = result.descent.history;
  return py::make_tuple(
      py::make_tuple(point, Array<double>(history.size(), history.data()), result.descent.converged),
      result.gap, result.steps);
}

Array<double> curvatures(const SparsePath& path) {
  Array<double> values({path.problem.n_tasks, path.problem.n_features});
  Eigen::Map<Matrix> slot(values.mutable_data(), path.problem.n_features, path.problem.n_tasks);
  slot.setZero();
  path.write_curvatures(slot);
  return values;
}

}  // namespace

void bind_lasso(py::module_& module) {
  py::class_<SparsePath>(module, "SparsePath", py::module_local())
      .def(py::init([](const Problem& problem, const Array<double>& start) {
             const auto point = point_of(problem, start);
             return without_gil([&] { return std::make_unique<SparsePath>(problem, point); });
           }),
           py::keep_alive<1, 2>())
      .def(
          "copy", [](const SparsePath& path) { return std::make_unique<SparsePath>(path); },
          py::keep_alive<0, 1>())
      .def("solve", solve_sparse)
      .def("curvatures", curvatures);
}

}  // namespace groupmtl
