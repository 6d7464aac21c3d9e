#include "penalties/hte_layer.hpp"

#include <algorithm>
#include <array>
#include <type_traits>

#include "penalties/spectrum.hpp"
#include "support/linalg.hpp"

namespace groupmtl {
namespace {

// The eigenvectors of M'M, strongest first, whose eigenvalues exceed `smallest`, and those eigenvalues'
// roots.
std::pair<Matrix, Vector> strong_directions(const Matrix& M, double smallest) {
  Matrix gram = Matrix::Zero(M.cols(), M.cols()), basis;
  add_lower_outer(gram, transposed(M));
  Vector squares;
  symmetric_eigen(gram, squares, basis);
  const double floor = squares.size() ? std::max(smallest, 1e-14 * squares.maxCoeff()) : 0;
  const Index rank = (squares.array() > std::max(floor, 1e-200)).count();
  return {basis.rightCols(rank).rowwise().reverse(), squares.tail(rank).reverse().cwiseSqrt()};
}

// With A = Q S V' for an orthonormal Q, AB' = Q K' for K = B V S, and K's singular values are those of AB'.
void balance_pair(Matrix& A, Matrix& B, double weakest) {
  const auto [V, S] = strong_directions(A, 0);
  const Matrix K = product(B, Matrix(V * S.asDiagonal()));
  const auto [P, sigma] = strong_directions(K, weakest * weakest);
  const Vector roots = sigma.cwiseSqrt();
  A = product(A, product(Matrix(V * S.cwiseInverse().asDiagonal()), Matrix(P * roots.asDiagonal())));
  B = product(K, Matrix(P * roots.cwiseInverse().asDiagonal()));
}

double longest_square(const Matrix& M) { return M.size() ? M.colwise().squaredNorm().maxCoeff() : 0; }

}  // namespace

double DenseLayer::forward(const double*, MatrixView W, MatrixSlot out) {
  multiply(out, W, Z_);
  if (L_.size()) add_product(out, L_, W);
  return 0;
}

void DenseLayer::backward(const double*, MatrixView, MatrixView upstream, MatrixSlot gradient_W, double*) {
  add_product(gradient_W, upstream, transposed(Z_));
  if (L_.size()) add_product(gradient_W, transposed(L_), upstream);
}

Matrix weight_gradient(const Matrix& W, const Matrix& upstream, bool hidden) {
  return hidden ? product(upstream, transposed(W)) : product(transposed(W), upstream);
}

void Factors::write(double* unknowns) const {
  for (const Matrix* factor : {&A, &B, &C, &D})
    unknowns = std::copy_n(factor->data(), factor->size(), unknowns);
}

void Factors::read(const double* unknowns) {
  for (Matrix* factor : {&A, &B, &C, &D}) {
    std::copy_n(unknowns, factor->size(), factor->data());
    unknowns += factor->size();
  }
}

void Factors::balance(double cutoff) {
  const double weakest = cutoff * std::max(longest_square(A), longest_square(C));
  balance_pair(A, B, weakest);
  balance_pair(C, D, weakest);
}

FactoredLayer::FactoredLayer(const Factors& factors, double gamma)
    : tasks_(factors.A.rows()),
      features_(factors.C.rows()),
      z_rank_(factors.A.cols()),
      l_rank_(factors.C.cols()),
      gamma_(gamma),
      WA_(features_, z_rank_),
      WtD_(tasks_, l_rank_),
      GB_(features_, z_rank_),
      GtC_(tasks_, l_rank_) {}

template <class Number>
auto FactoredLayer::split(Number* unknowns) const {
  using Map = Eigen::Map<std::conditional_t<std::is_const_v<Number>, const Matrix, Matrix>>;
  const Index z_size = tasks_ * z_rank_, l_size = features_ * l_rank_;
  return std::array<Map, 4>{Map(unknowns, tasks_, z_rank_), Map(unknowns + z_size, tasks_, z_rank_),
                            Map(unknowns + 2 * z_size, features_, l_rank_),
                            Map(unknowns + 2 * z_size + l_size, features_, l_rank_)};
}

double FactoredLayer::forward(const double* unknowns, MatrixView W, MatrixSlot out) {
  const auto [A, B, C, D] = split(unknowns);
  multiply(WA_, W, A);
  multiply(WtD_, transposed(W), D);
  multiply(out, WA_, transposed(B));
  add_product(out, C, transposed(WtD_));
  return gamma_ * Eigen::Map<const Vector>(unknowns, this->unknowns()).squaredNorm() / 2;
}

void FactoredLayer::backward(const double* unknowns, MatrixView W, MatrixView upstream, MatrixSlot gradient_W,
                             double* gradient) {
  const auto [A, B, C, D] = split(unknowns);
  auto [for_A, for_B, for_C, for_D] = split(gradient);
  Eigen::Map<Vector>(gradient, this->unknowns()) =
      gamma_ * Eigen::Map<const Vector>(unknowns, this->unknowns());
  multiply(GB_, upstream, B);
  multiply(GtC_, transposed(upstream), C);
  add_product(gradient_W, GB_, transposed(A));
  add_product(gradient_W, D, transposed(GtC_));
  add_product(for_A, transposed(W), GB_);
  add_product(for_B, transposed(upstream), WA_);
  add_product(for_C, upstream, WtD_);
  add_product(for_D, W, GtC_);
}

void FactoredLayer::precondition(const double* gradient, double* out, double bend) const {
  const auto [for_A, for_B, for_C, for_D] = split(gradient);
  auto [A, B, C, D] = split(out);
  const auto divide = [&](const Matrix& moved, MatrixView from, MatrixSlot to) {
    for (Index j = 0; j < to.cols(); ++j) {
      const double* column = moved.col(j).data();
      const double scale = 1 / std::max(gamma_ + bend * loops->dot(moved.rows(), column, column), 1e-300);
      loops->combine(to.rows(), scale, from.col(j).data(), 0, from.col(j).data(), to.col(j).data());
    }
  };
  divide(WA_, for_A, A), divide(WA_, for_B, B), divide(WtD_, for_C, C), divide(WtD_, for_D, D);
}

double FixedLayerPenalty::evaluate(MatrixView W, MatrixSlot gradient) {
  upstream_.resize(W.rows(), W.cols());
  layer_.forward(nullptr, W, upstream_);
  upstream_ -= W;
  const double value = lam_ * upstream_.squaredNorm() / 2;
  upstream_ *= lam_;
  gradient = -upstream_;
  layer_.backward(nullptr, W, upstream_, gradient, nullptr);
  return value;
}

}  // namespace groupmtl
