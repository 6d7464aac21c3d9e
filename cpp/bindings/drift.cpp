#include <algorithm>

#include "bindings/common.hpp"
#include "drift/kalman.hpp"

namespace groupmtl {
namespace {

Panel make_panel(const Vector& process, const Array<std::int64_t>& starts, Vector times, Vector precisions) {
  require(process.size() == 4 && process.allFinite() && process.minCoeff() >= 0 && process[1] > 0 &&
              process[3] > 0,
          "A drift needs two variances, each with a positive range.");
  const std::int64_t *first = starts.data(), *end = first + starts.size();
  require(starts.ndim() == 1 && first != end && *first == 0 && end[-1] == times.size() &&
              std::is_sorted(first, end),
          "The series' starts must ascend from 0 to the number of rows.");
  require(precisions.size() == times.size() && times.allFinite() && precisions.allFinite() &&
              (precisions.array() >= 0).all(),
          "Each row needs a finite time, and a precision that is not negative.");
  for (const std::int64_t* start = first; start + 1 != end; ++start)
    require(std::is_sorted(times.data() + start[0], times.data() + start[1]), "A series' times must ascend.");
  return {{process[0], process[1], process[2], process[3]},
          {first, end},
          std::move(times),
          std::move(precisions)};
}

Eigen::Map<const Matrix> variables_of(const Panel& panel, const Array<double>& array) {
  require(array.ndim() == 2 && array.shape(0) == panel.times.size(), "An array does not match the rows.");
  return {array.data(), array.shape(1), array.shape(0)};
}

py::tuple panel_whiten(const Panel& panel, const Array<double>& values) {
  const auto x = variables_of(panel, values);
  const Whitened found = without_gil([&] { return drift_whiten(panel, x); });
  return py::make_tuple(rows_from(found.values), found.log_determinant);
}

py::tuple panel_likelihoods(const Panel& panel, const Array<double>& own, const Array<double>& others) {
  const auto z = variables_of(panel, own), x = variables_of(panel, others);
  const Index count = panel.n_series();
  const DriftLikelihoods found = without_gil([&] { return drift_likelihoods(panel, z, x); });
  return py::make_tuple(found.log_determinants,
                        Array<double>({count, x.rows(), x.rows()}, found.products.data()));
}

py::tuple panel_smooth(const Panel& panel, const Array<double>& values,
                       const Array<std::uint8_t>& is_wanted) {
  require(is_wanted.ndim() == 1 && is_wanted.size() == panel.times.size(), "A mask does not match the rows.");
  const auto x = variables_of(panel, values);
  const std::vector<std::uint8_t> mask(is_wanted.data(), is_wanted.data() + is_wanted.size());
  const DriftPosterior posterior = without_gil([&] { return drift_smooth(panel, x, mask); });
  return py::make_tuple(rows_from(posterior.means), posterior.variances);
}

}  // namespace

void bind_drift(py::module_& module) {
  py::class_<Panel>(module, "Panel", py::module_local())
      .def(py::init(&make_panel))
      .def("whiten", panel_whiten)
      .def("likelihoods", panel_likelihoods)
      .def("smooth", panel_smooth);
}

}  // namespace groupmtl
