// For the tests, which compare these with NumPy's and LAPACK's.
#include "support/linalg.hpp"

#include "bindings/common.hpp"

namespace groupmtl {

void bind_linalg(py::module_& module) {
  module.def("svd", [](const Matrix& A) {
    const Svd svd(A);
    return std::make_tuple(svd.left, svd.values, svd.right);
  });
  module.def("symmetric_eigen", [](const Matrix& A, double cut) {
    require(A.rows() == A.cols(), "The matrix must be square.");
    std::pair<Vector, Matrix> found;
    symmetric_eigen(A, found.first, found.second, cut);
    return found;
  });
  module.def("product", [](Matrix out, const Matrix& A, bool transposes_A, const Matrix& B, bool transposes_B,
                           bool adds) {
    const Factor left(A, transposes_A), right(B, transposes_B);
    require(left.rows() == out.rows() && left.cols() == right.rows() && right.cols() == out.cols(),
            "The shapes do not match.");
    (adds ? add_product : multiply)(out, left, right, 2);
    return out;
  });
  module.def("add_lower_outer", [](Matrix out, const Matrix& A, bool transposes) {
    const Factor factor(A, transposes);
    require(factor.rows() == out.rows() && out.rows() == out.cols(), "The shapes do not match.");
    add_lower_outer(out, factor);
    return out;
  });
  module.def("apply_inverse", [](const Matrix& lower, Vector v, bool single) {
    require(lower.rows() == v.size() && lower.cols() == v.size() && v.size() > 0, "The shapes do not match.");
    InverseFactors factors(v.size(), 1, single);
    factors.set(0, lower);
    factors.apply(0, v.data(), v.data());
    return v;
  });
  module.def("exp_and_log", [](const Vector& x) { return std::make_pair(exp_of(x), log_of(x)); });
  module.def("invert_cholesky", [](Matrix A) {
    require(A.rows() == A.cols(), "The matrix must be square.");
    invert_cholesky(A);
    return A;
  });
}

}  // namespace groupmtl
