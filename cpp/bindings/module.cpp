#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "support/instruction_sets.hpp"
#include "support/parallel.hpp"

namespace groupmtl {

void bind_bilevel(pybind11::module_& module);
void bind_baselines(pybind11::module_& module);
void bind_data(pybind11::module_& module);
void bind_drift(pybind11::module_& module);
void bind_families(pybind11::module_& module);
void bind_trees(pybind11::module_& module);
void bind_solvers(pybind11::module_& module);
void bind_lasso(pybind11::module_& module);
void bind_linalg(pybind11::module_& module);
void bind_mixed(pybind11::module_& module);
void bind_arrays(pybind11::module_& module);

namespace {

// Signals reach the main thread alone, so other threads are stopped through a Python check. It lives as long
// as the process.
pybind11::handle cancellation_check;

void poll_python() {
  const pybind11::gil_scoped_acquire acquire;
  if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
  if (cancellation_check) cancellation_check();
}

}  // namespace
}  // namespace groupmtl

PYBIND11_MODULE(_core, module) {
  using namespace groupmtl;
  set_interrupt_poll(poll_python);
  module.def("set_cancellation_check",
             [](pybind11::function check) { cancellation_check = check.release(); });
  module.def("instruction_sets", instruction_sets);
  module.def("use_instruction_set", use_instruction_set);
  module.def("thread_limit", thread_limit);
  module.def("set_thread_limit", set_thread_limit);
  module.def("release_threads", release_threads);
  bind_families(module);
  bind_data(module);
  bind_solvers(module);
  bind_baselines(module);
  bind_trees(module);
  bind_lasso(module);
  bind_linalg(module);
  bind_mixed(module);
  bind_drift(module);
  bind_arrays(module);
  bind_bilevel(module);
}
