#include <algorithm>

#include "bindings/common.hpp"

namespace groupmtl {
namespace {

// pybind11's holder cannot be const. No bound method changes a family.
std::shared_ptr<Family> held(const std::shared_ptr<const Family>& family) {
  return std::const_pointer_cast<Family>(family);
}

Vector row_losses(const Family& family, Vector margins, const Vector& targets) {
  require(margins.size() == targets.size(), "Each margin needs one target.");
  for (Index i = 0; i < margins.size(); i += kBatchRows)
    family.losses(std::min(kBatchRows, margins.size() - i), &margins[i], targets.data() + i);
  return margins;
}

Vector row_normalisers(const Family& family, Vector targets) {
  for (double& target : targets) target = family.normaliser(target);
  return targets;
}

}  // namespace

void bind_families(py::module_& module) {
  const py::call_guard<py::gil_scoped_release> released;
  py::class_<Family, std::shared_ptr<Family>>(module, "Family", py::module_local())
      .def("losses", row_losses, released)
      .def("normalisers", row_normalisers, released)
      .def("shape", [](const Family& family) { return family.shape(); })
      .def("with_shape", [](const Family& family, double shape) { return held(family.with_shape(shape)); });
  module.def("gaussian", [] { return held(gaussian()); });
  module.def("logistic", [] { return held(logistic()); });
  module.def("poisson", [] { return held(poisson()); });
  module.def("negative_binomial", [](double theta) { return held(negative_binomial(theta)); });
  module.def("student", [](double freedom, double scale) { return held(student(freedom, scale)); });
}

}  // namespace groupmtl
