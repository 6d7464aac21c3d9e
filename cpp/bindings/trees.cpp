#include "bindings/common.hpp"
#include "trees/forest.hpp"

namespace groupmtl {
namespace {

using NodeIndices = Array<std::int32_t>;

Array<double> sums_of_leaves(const Array<double>& inputs, const NodeIndices& roots,
                             const NodeIndices& columns, const Array<double>& thresholds,
                             const NodeIndices& sets, const NodeIndices& children,
                             const Array<double>& left_shares, const Array<std::uint8_t>& set_bits,
                             const Array<double>& values) {
  const Index n_splits = columns.size();
  require(inputs.ndim() == 2 && values.ndim() == 2 && thresholds.size() == n_splits &&
              sets.size() == n_splits && children.size() == 2 * n_splits && left_shares.size() == n_splits,
          "A forest's arrays do not match.");
  const Forest forest{roots.size(),
                      n_splits,
                      set_bits.size() / kSetBytes,
                      roots.data(),
                      columns.data(),
                      thresholds.data(),
                      sets.data(),
                      children.data(),
                      left_shares.data(),
                      set_bits.data(),
                      columns_of(values, values.shape(1), values.shape(0))};
  const auto x = columns_of(inputs, inputs.shape(1), inputs.shape(0));
  return rows_from(without_gil([&] { return forest_sums(forest, x); }));
}

}  // namespace

void bind_trees(py::module_& module) { module.def("forest_sums", sums_of_leaves); }

}  // namespace groupmtl
