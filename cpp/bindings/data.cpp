#include <algorithm>
#include <atomic>
#include <optional>

#include "bindings/common.hpp"
#include "data/gram_term.hpp"
#include "data/reduce.hpp"
#include "data/row_term.hpp"
#include "support/linalg.hpp"

namespace groupmtl {
namespace {

using Indices = Array<std::int64_t>;
using Weights = std::optional<Array<double>>;

// A data term, with the arrays that it borrows.
struct Term {
  std::shared_ptr<DataTerm> data;
  py::tuple borrowed;
};

template <class Number>
bool all_below(const Array<Number>& indices, Index limit) {
  return std::all_of(indices.data(), indices.data() + indices.size(),
                     [&](Index i) { return 0 <= i && i < limit; });
}

RowOrder checked_order(const Indices& order, Index rows) {
  require(all_below(order, rows), "A row index lies outside the features.");
  return {order.data(), order.size()};
}

std::vector<Index> checked_starts(const Indices& starts, Index total) {
  std::vector<Index> copy(starts.data(), starts.data() + starts.size());
  require(copy.size() >= 2 && copy.front() == 0 && copy.back() == total &&
              std::is_sorted(copy.begin(), copy.end()),
          "Starts must rise from zero to the number of entries.");
  return copy;
}

const double* checked_weights(const Array<double>& targets, const Weights& weights, Index count) {
  require(targets.size() == count && (!weights || weights->size() == count),
          "Targets and weights must have one entry per observation.");
  return weights ? weights->data() : nullptr;
}

Term row_term(std::unique_ptr<RowLayout> layout, py::object features, const Indices& order,
              const Indices& starts, const Array<double>& targets, const Weights& weights,
              const std::shared_ptr<Family>& family, const Weights& offsets) {
  require(layout->n_features >= 0, "The number of features must not be negative.");
  require(family != nullptr, "A family is needed.");
  require(!offsets || offsets->size() == order.size(), "Offsets must have one entry per observation.");
  const Responses responses{targets.data(), checked_weights(targets, weights, order.size()),
                            offsets ? offsets->data() : nullptr};
  return {
      std::make_shared<RowTerm>(std::move(layout), checked_starts(starts, order.size()), family, responses),
      py::make_tuple(features, order, targets, weights, offsets)};
}

template <class Number>
using RowArray = py::array_t<Number, 0>;

template <class Number>
Rows<Number> rows_of(const RowArray<Number>& features, const Indices& order) {
  constexpr Index kBytes = sizeof(Number);
  require(features.ndim() == 2 && (features.strides(1) == kBytes || features.shape(1) <= 1) &&
              features.strides(0) % kBytes == 0,
          "Each row of the features must be contiguous.");
  return {features.data(), features.strides(0) / kBytes, features.shape(1),
          checked_order(order, features.shape(0)).rows, order.size()};
}

// `rough` holds the same features in single precision, and perhaps columns of zeros after them.
Term dense_term(const py::array& features, const Indices& order, const Indices& starts,
                const Array<double>& targets, const Weights& weights, const std::shared_ptr<Family>& family,
                const Weights& offsets, const std::optional<RowArray<float>>& rough) {
  const bool is_single = py::isinstance<RowArray<float>>(features);
  require(is_single || py::isinstance<RowArray<double>>(features), "Rows must be floats of 32 or 64 bits.");
  const auto term_of = [&](std::unique_ptr<RowLayout> layout) {
    return row_term(std::move(layout), py::make_tuple(features, rough), order, starts, targets, weights,
                    family, offsets);
  };
  const auto layout_of = [&](const auto& rows) { return dense_rows(rows, features.shape(0)); };
  Term term = term_of(is_single ? layout_of(rows_of<float>(features, order))
                                : layout_of(rows_of<double>(features, order)));
  if (rough) {
    const Rows<float> rows = rows_of<float>(*rough, order);
    require(rows.length >= features.shape(1), "The rough rows must be as long as the others.");
    term.data->rough = term_of(rough_rows(rows, rough->shape(0), features.shape(1))).data;
  }
  return term;
}

// With each row filled up with zeros to whole cache lines, or None if single precision cannot hold some
// entry.
py::object narrow_rows(const Array<double>& features) {
  require(features.ndim() == 2, "The features must be a matrix.");
  constexpr Index kLine = 16, kBytes = sizeof(float);
  const Index rows = features.shape(0), length = features.shape(1),
              stride = (length + kLine - 1) / kLine * kLine;
  Array<float> storage(rows * stride + kLine);
  float* out = on_cache_line(storage.mutable_data());
  const double* in = features.data();
  std::atomic<bool> fits{true};
  without_gil([&] {
    parallel_for(rows, 10.0 * rows * length, [&](Index i) {
      if (!loops->narrow(length, in + i * length, 1, out + i * stride)) fits = false;
      std::fill_n(out + i * stride + length, stride - length, 0.0F);
    });
  });
  if (!fits) return py::none();
  return RowArray<float>({rows, stride}, {stride * kBytes, kBytes}, out, storage);
}

Term sparse_term(const Array<double>& values, const Array<std::int32_t>& columns, const Indices& row_starts,
                 Index features, const Indices& order, const Indices& starts, const Array<double>& targets,
                 const Weights& weights, const std::shared_ptr<Family>& family, const Weights& offsets) {
  const auto rows = static_cast<Index>(checked_starts(row_starts, values.size()).size()) - 1;
  require(columns.size() == values.size() && all_below(columns, features),
          "The sparse matrix has a column index outside its shape.");
  return row_term(sparse_rows(values.data(), columns.data(), row_starts.data(), rows, features,
                              checked_order(order, rows)),
                  py::make_tuple(values, columns, row_starts), order, starts, targets, weights, family,
                  offsets);
}

Term gram_term(const Array<double>& grams) {
  require(grams.ndim() == 3 && grams.shape(0) > 0 && grams.shape(1) >= 2 && grams.shape(1) == grams.shape(2),
          "Gram matrices must have shape (tasks, features + 2, features + 2).");
  return {std::make_shared<GramTerm>(grams.data(), grams.shape(1) - 2, grams.shape(0)),
          py::make_tuple(grams)};
}

// Blocks of columns, side by side. With a number of levels, a block is one column of codes to expand.
using Parts = std::vector<std::pair<py::array, Index>>;

Column::Type type_of(const py::array& array) {
  if (py::isinstance<py::array_t<double>>(array)) return Column::kDouble;
  if (py::isinstance<py::array_t<float>>(array)) return Column::kFloat;
  if (py::isinstance<py::array_t<std::int64_t>>(array)) return Column::kInt64;
  require(py::isinstance<py::array_t<std::int32_t>>(array), "Features must be numbers of 32 or 64 bits.");
  return Column::kInt32;
}

Table table_of(const Parts& parts, const Vector& origin) {
  Table table{{}, origin};
  for (const auto& [array, levels] : parts) {
    require(array.ndim() == 2 && array.shape(1) >= (levels > 0) && array.shape(0) == parts[0].first.shape(0),
            "The blocks of a table must be matrices of one height.");
    const auto* data = static_cast<const char*>(array.data());
    const Column::Type type = type_of(array);
    for (Index j = 0; j < (levels > 0 ? levels : array.shape(1)); ++j) {
      table.columns.push_back(
          {levels > 0 ? data : data + j * array.strides(1), array.strides(0), type, levels > 0 ? j : -1});
    }
  }
  require(!parts.empty() && origin.size() == static_cast<Index>(table.columns.size()),
          "Each feature needs one origin.");
  return table;
}

Array<double> gather(const Parts& features, const Vector& origin, const Indices& order) {
  const Table table = table_of(features, origin);
  const RowOrder rows = checked_order(order, features[0].first.shape(0));
  Array<double> out({rows.size, origin.size()});
  Eigen::Map<Matrix> slot(out.mutable_data(), origin.size(), rows.size);
  without_gil([&] { gather_rows(table, rows, slot); });
  return out;
}

Array<double> reduce(const Parts& features, const Vector& origin, const Indices& order, const Indices& starts,
                     const Array<double>& targets, const Weights& weights) {
  const Table table = table_of(features, origin);
  const RowOrder rows = checked_order(order, features[0].first.shape(0));
  const std::vector<Index> cells = checked_starts(starts, rows.size);
  const double *weight_data = checked_weights(targets, weights, rows.size), *target_data = targets.data();
  Array<double> grams({starts.size() - 1, origin.size() + 2, origin.size() + 2});
  double* out = grams.mutable_data();
  without_gil([&] { reduce_to_grams(table, rows, cells, target_data, weight_data, out); });
  return grams;
}

py::tuple sort_cells(const Indices& keys, Index cells) {
  require(cells > 0, "At least one cell is needed.");
  Indices order(keys.size());
  std::int64_t* out = order.mutable_data();
  const auto starts = without_gil([&] { return sort_by_key(keys.data(), keys.size(), cells, out); });
  return py::make_tuple(order, Array<Index>(starts.size(), starts.data()));
}

void bind_term(py::module_& module) {
  py::class_<Term>(module, "Term", py::module_local())
      .def("losses",
           [](const Term& term, const Array<double>& coef) {
             const Matrix raw = columns_of(coef, term.data->n_features + 1, term.data->n_tasks);
             Vector losses;
             Matrix gradient;
             without_gil([&] { term.data->evaluate(raw, losses, gradient, [](Index) {}); });
             return losses;
           })
      .def("margins",
           [](const Term& term, const Array<double>& coef) {
             require(term.data->rows(), "Gram matrices keep no rows.");
             const Matrix raw = columns_of(coef, term.data->n_features + 1, term.data->n_tasks);
             return without_gil([&] { return term.data->rows()->margins(raw); });
           })
      .def("moments", [](const Term& term) {
        const DataTerm& data = *term.data;
        Matrix squares, sums;
        without_gil([&] { data.moments(data.weights(), squares, sums); });
        return py::make_tuple(Vector(squares.rowwise().sum()), Vector(sums.rowwise().sum()));
      });
  module.def("dense_term", dense_term);
  module.def("narrow_rows", narrow_rows);
  module.def("sparse_term", sparse_term);
  module.def("gram_term", gram_term);
  module.def("gather_rows", gather);
  module.def("reduce_to_grams", reduce);
  module.def("sort_by_key", sort_cells);
}

void bind_problem(py::module_& module) {
  py::class_<Problem>(module, "Problem", py::module_local())
      .def(py::init([](const Term& term, Vector center, Vector multiplier, Vector shared, Vector shared_ridge,
                       Vector task_weight, Vector offset_ridge) {
             return std::make_unique<Problem>(
                 term.data, ModelSpace{center, multiplier, shared, shared_ridge, task_weight, offset_ridge});
           }),
           py::keep_alive<1, 2>())
      .def("evaluate",
           [](const Problem& problem, const Array<double>& array) {
             const auto point = point_of(problem, array);
             Matrix gradient(point.rows(), point.cols());
             const double value = without_gil([&] { return problem.evaluate(point, gradient); });
             return py::make_tuple(value, rows_from(gradient), Vector(problem.task_losses()));
           })
      .def("hessian_product",
           [](const Problem& problem, const Array<double>& at, const Array<double>& along) {
             const auto point = point_of(problem, at), direction = point_of(problem, along);
             Matrix out(point.rows(), point.cols());
             without_gil([&] { problem.hessian_product(problem.curvature(point), direction, out); });
             return rows_from(out);
           })
      .def("hessian_diagonals",
           [](const Problem& problem, const Array<double>& at) {
             const auto point = point_of(problem, at);
             Matrix spread, lean;
             without_gil([&] { problem.task_moments(problem.curvature(point), spread, lean); });
             return rows_from(spread + lean.cwiseAbs2());
           })
      .def("task_hessians", [](const Problem& problem, const Array<double>& at) {
        const auto point = point_of(problem, at);
        const Index p = problem.n_features + 1;
        Array<double> hessians({problem.n_tasks, p, p});
        Eigen::Map<Matrix> out(hessians.mutable_data(), p, p * problem.n_tasks);
        without_gil([&] {
          const Vector curvature = problem.curvature(point);
          parallel_for(problem.n_tasks, problem.data().hessian_cost() + 8.0 * out.size(),
                       [&](Index t) { problem.task_hessian(curvature, t, out.middleCols(t * p, p)); });
        });
        return hessians;
      });
}

}  // namespace

void bind_data(py::module_& module) {
  bind_term(module);
  bind_problem(module);
}

}  // namespace groupmtl
