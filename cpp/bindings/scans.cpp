#include <cstdlib>

#include "bindings/common.hpp"
#include "data/scans.hpp"

namespace groupmtl {
namespace {

template <class Number>
double squares_of(const py::array& array) {
  require(array.ndim() == 1 || array.ndim() == 2, "Expected a vector or a matrix.");
  const auto* data = static_cast<const char*>(array.data());
  const bool is_matrix = array.ndim() == 2;
  const int inner = is_matrix && array.shape(1) > 1 &&
                    (array.shape(0) == 1 || std::abs(array.strides(1)) < std::abs(array.strides(0)));
  const Index count = is_matrix ? array.shape(!inner) : 1, run_stride = is_matrix ? array.strides(!inner) : 0;
  const Index length = array.shape(inner), stride = array.strides(inner);
  return without_gil([&] { return sum_of_squares<Number>(data, count, run_stride, length, stride); });
}

double squares(const py::array& array) {
  return py::isinstance<py::array_t<float>>(array) ? squares_of<float>(array)
                                                   : squares_of<double>(py::array_t<double>(array));
}

template <class Number>
py::object whole_codes_of(const Array<Number>& column) {
  require(column.ndim() == 1, "Expected a vector.");
  Array<std::int32_t> codes(column.size());
  const auto distinct = code_whole_numbers(column.data(), column.size(), codes.mutable_data());
  if (!distinct) return py::none();
  return py::make_tuple(Array<std::int64_t>(distinct->size(), distinct->data()), codes);
}

py::object whole_codes(const py::array& column) {
  const char kind = column.dtype().kind();
  return kind == 'i' || kind == 'b' ? whole_codes_of<std::int64_t>(column) : whole_codes_of<double>(column);
}

}  // namespace

void bind_scans(py::module_& module) {
  module.def("sum_of_squares", squares);
  module.def("code_whole_numbers", whole_codes);
}

}  // namespace groupmtl
