#include "penalties/self_expression.hpp"

#include "support/linalg.hpp"

namespace groupmtl {

// With gamma = 0 any W is expressed at no cost, just as with lam = 0.
SelfExpressionPenalty::SelfExpressionPenalty(double lam, double gamma, double beta)
    : lam_(gamma > 0 ? lam : 0), gamma_(gamma), beta_(beta) {}

double SelfExpressionPenalty::evaluate(MatrixView W, MatrixSlot gradient) {
  spectrum_.decompose(W, lam_ > 0 ? gamma_ / lam_ : INFINITY);
  const Vector& squares = spectrum_.squares();
  const bool is_whole = squares.size() == spectrum_.basis().rows();
  const Eigen::ArrayXd unexpressed = gamma_ / (lam_ * squares.array());
  weights_ = beta_ + lam_ * unexpressed.square();
  spectrum_.reweigh(W, weights_, beta_ + lam_, gradient);
  const double below = is_whole ? 0 : std::max(spectrum_.total() - squares.sum(), 0.0);
  return (beta_ * spectrum_.total() + lam_ * below) / 2 + gamma_ * (1 - unexpressed / 2).sum();
}

Metric SelfExpressionPenalty::metric(MatrixView W, bool shaped) const {
  if (!shaped) {
    Vector all = Vector::Constant(spectrum_.basis().rows(), beta_ + lam_);
    all.head(weights_.size()) = weights_;
    return {Vector::Constant(W.cols(), geometric_mean(all)), {}, {}};
  }
  return {
      Vector::Zero(W.cols()), {spectrum_.row_metric(W, weights_, beta_ + lam_)}, Matrix::Ones(1, W.cols())};
}

SelfExpression::SelfExpression(MatrixView W, double lam, double gamma) {
  Spectrum spectrum;
  spectrum.decompose(W, lam > 0 ? gamma / lam : INFINITY);
  const Vector squares = spectrum.squares().reverse();
  Index rank = 0;
  while (rank < squares.size() && lam * squares[rank] > gamma && squares[rank] > 1e-14 * squares[0]) ++rank;
  values = squares.head(rank).cwiseSqrt();
  shares = 1 - gamma / (lam * squares.head(rank).array());
  Matrix& known = spectrum.on_rows() ? left : right;
  Matrix& other = spectrum.on_rows() ? right : left;
  known = spectrum.basis().rightCols(rank).rowwise().reverse();
  other = product(Factor(W, spectrum.on_rows()), known) * values.cwiseInverse().asDiagonal();
}

}  // namespace groupmtl
