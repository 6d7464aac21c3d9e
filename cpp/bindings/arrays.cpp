// Steps on plain arrays that every fit takes, and that cost NumPy more in calls than in arithmetic.
#include <cstdlib>

#include "bindings/common.hpp"
#include "data/coefficients.hpp"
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

Array<double> coefficients_of(const Array<double>& point, const Array<double>& task_rows,
                              const Array<double>& center, const Array<double>& multiplier, double baseline) {
  const Index p = center.size() + 1, columns = task_rows.size() + 1;
  require(multiplier.size() == p, "Each feature, and the intercept, needs one multiplier.");
  const auto flat = [](const Array<double>& array) { return Vector::Map(array.data(), array.size()); };
  Array<double> out({columns, p});
  fitted_coefficients(columns_of(point, p, columns), flat(task_rows), flat(center), flat(multiplier),
                      baseline, Matrix::Map(out.mutable_data(), p, columns));
  return out;
}

}  // namespace

void bind_arrays(py::module_& module) {
  module.def("sum_of_squares", squares);
  module.def("code_whole_numbers", whole_codes);
  module.def("fitted_coefficients", coefficients_of);
}

}  // namespace groupmtl
