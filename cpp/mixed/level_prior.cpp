#include "mixed/level_prior.hpp"

#include "mixed/blocks.hpp"

namespace groupmtl {
namespace {

// Correlations then have a condition number of at most e^14, about a million, and their inverse keeps its
// digits.
constexpr double kLargestExponent = 7;

// Within 0.3% of x up to 4, and below the bound. A hard limit would leave a line search stuck on its edge.
double bounded(double x) { return x / std::pow(1 + std::pow(x / kLargestExponent, 8), 0.125); }

// The divided difference of `bounded`, given its values u and v at x and y. Its derivative is (u / x)^9.
double bounded_slope(double x, double y, double u, double v) {
  return std::abs(x - y) > 1e-6 ? (u - v) / (x - y) : x == 0 ? 1 : std::pow(u / x, 9);
}

}  // namespace

LevelPrior LevelPrior::scaled(Codes variances, Index correlations, double spread, Vector scales) {
  LevelPrior prior;
  prior.width_ = static_cast<Index>(variances.size());
  prior.variances_ = std::move(variances);
  prior.correlations_ = correlations;
  prior.spread_ = spread;
  prior.scales_ = std::move(scales);
  return prior;
}

LevelPrior LevelPrior::cholesky(Index width, Index first) {
  require(first >= 0, "A prior's parameters lie outside the vector.");
  LevelPrior prior;
  prior.width_ = width;
  prior.cholesky_ = first;
  return prior;
}

LevelPrior LevelPrior::given(const Matrix& precisions, Index width, Codes choices, Vector scales) {
  LevelPrior prior;
  prior.width_ = width;
  prior.precisions_ = precisions;
  prior.choices_ = std::move(choices);
  prior.scales_ = std::move(scales);
  prior.log_determinants_.resize(precisions.cols());
  Matrix block;
  for (Index at = 0; at < precisions.cols(); ++at) {
    block = block_of(precisions, at, width);
    prior.log_determinants_[at] = invert_root(block);
  }
  return prior;
}

void LevelPrior::check(Index n_levels, Index n_columns, Index n_variances, Index n_parameters) const {
  const auto within = [](const Codes& codes, Index end) {
    return std::all_of(codes.begin(), codes.end(), [&](Index code) { return 0 <= code && code < end; });
  };
  require(width_ == n_columns && (scales_.size() == 0 || scales_.size() == n_levels) &&
              (choices_.empty() || static_cast<Index>(choices_.size()) == n_levels) &&
              within(choices_, precisions_.cols()),
          "A prior does not match its factor's levels and columns.");
  require(scales_.allFinite() && (scales_.array() > 0).all() && spread_ >= 0, "Scales must be positive.");
  require(within(variances_, n_variances) &&
              (cholesky_ < 0 || cholesky_ + width_ * (width_ + 1) / 2 <= n_variances) &&
              (correlations_ < 0 ||
               (correlations_ >= n_variances && correlations_ + n_correlations() <= n_parameters)),
          "A prior's parameters lie outside the vector.");
}

void LevelPrior::move_to(const Vector& parameters) {
  if (variances_.empty() && cholesky_ < 0) return;
  directions.clear();
  cholesky_ < 0 ? move_scaled(parameters) : move_cholesky(parameters);
  precisions_ = product(transposed(whitener), whitener).reshaped();
}

void LevelPrior::move_scaled(const Vector& parameters) {
  axes_.setIdentity(width_, width_);
  Vector eigenvalues = Vector::Zero(width_);
  if (n_correlations() && parameters.segment(correlations_, n_correlations()).any()) {
    symmetric_eigen(symmetric(&parameters[correlations_]), eigenvalues, axes_);
  }
  exponents_ = eigenvalues.unaryExpr(&bounded);
  const Vector sizes = (exponents_ / 2).array().exp();
  root = axes_ * sizes.asDiagonal();
  units_.resize(width_);
  for (Index j = 0; j < width_; ++j) units_[j] = std::exp(parameters[variances_[j]] / 2) / root.row(j).norm();
  root = units_.asDiagonal() * root;
  whitener = sizes.cwiseInverse().asDiagonal() * axes_.transpose() * units_.cwiseInverse().asDiagonal();
  log_determinants_.setConstant(1, -exponents_.sum() - 2 * units_.array().log().sum());

  // In the eigenbasis of S, the derivative of exp multiplies entry (i, j) by sinh(h) / h, once whitened.
  stretch_.resize(width_, width_);
  const Matrix covariance = product(root, transposed(root));
  for (Index j = 0; j < width_; ++j) {
    const Eigen::ArrayXd half_gaps = ((exponents_.array() - exponents_[j]).abs() / 2).max(1e-8);
    stretch_.col(j) = half_gaps.sinh() / half_gaps;
    for (Index i = 0; i < width_; ++i)
      stretch_(i, j) *= bounded_slope(eigenvalues[i], eigenvalues[j], exponents_[i], exponents_[j]);
    directions.push_back({variances_[j], Vector::Unit(width_, j), covariance.col(j) / 2});
  }
}

void LevelPrior::move_cholesky(const Vector& parameters) {
  root.setZero(width_, width_);
  for (Index j = 0, at = cholesky_; j < width_; at += width_ - j++) {
    root.col(j).tail(width_ - j) = parameters.segment(at, width_ - j);
    for (Index i = j; i < width_; ++i)
      directions.push_back({at + i - j, Vector::Unit(width_, i), root.col(j)});
  }
  whitener.setIdentity(width_, width_);
  for (Index i = 0; i < width_; ++i) {
    for (Index j = 0; j < i; ++j) whitener.row(i) -= root(i, j) * whitener.row(j);
    whitener.row(i) /= root(i, i);
  }
  log_determinants_.setConstant(1, -2 * root.diagonal().array().abs().log().sum());
}

bool LevelPrior::has_precisions_of(const LevelPrior& other) const {
  return choices_ == other.choices_ && agree(scales_, other.scales_) && agree(precisions_, other.precisions_);
}

void LevelPrior::add_precision(Index level, MatrixSlot block) const {
  for (Index j = 0; j < width_; ++j)
    add_scaled(&block(0, j), precision(level) + j * width_, width_, tightness(level));
}

void LevelPrior::add_gradient(const Matrix& score, Vector& gradient) const {
  for (const Direction& each : directions) {
    gradient[each.parameter] += 2 * bilinear(each.a.data(), width_, score.data(), each.b.data(), width_);
  }
  if (!n_correlations()) return;
  // exp(S) also changes its diagonal, which the units undo: that takes each log variance's share away.
  const Matrix covariance = product(root, transposed(root));
  Matrix rest = score;
  rest.diagonal() -= score.cwiseProduct(covariance).rowwise().sum().cwiseQuotient(covariance.diagonal());
  const Matrix turned = product(transposed(root), product(rest, root)).cwiseProduct(stretch_);
  gradient.segment(correlations_, n_correlations()) +=
      2 * below_diagonal(product(product(axes_, turned), transposed(axes_)));
}

void LevelPrior::add_boundary_curvature(const Matrix& score, const Vector& determined,
                                        Matrix& curvature) const {
  if (cholesky_ < 0) {
    // With balanced levels the second derivative in a log variance is exactly the information less this.
    Vector pulls = Vector::Zero(curvature.rows());
    for (Index j = 0; j < static_cast<Index>(directions.size()); ++j) {
      pulls[variances_[j]] -= 2 * score.col(j).dot(directions[j].b) * std::clamp(1 - determined[j], 0.0, 1.0);
    }
    curvature.diagonal() += pulls.cwiseMax(0.0);
    return;
  }
  for (Index j = 0, at = cholesky_; j < width_; at += width_ - j++) {
    Vector values;
    Matrix vectors;
    symmetric_eigen(score.bottomRightCorner(width_ - j, width_ - j), values, vectors);
    const Matrix half = vectors * (-2 * values).cwiseMax(0.0).cwiseSqrt().asDiagonal();
    add_product(curvature.block(at, at, width_ - j, width_ - j), half, transposed(half));
  }
}

void LevelPrior::set_correlation_information(const Matrix& whitened) {
  information_ = whitened.cwiseProduct(stretch_.cwiseAbs2());
}

Vector LevelPrior::precondition_correlations(const Vector& gradient) const {
  const Matrix turned = product(transposed(axes_), product(symmetric(gradient.data()), axes_));
  const Matrix divided = turned.array() / (information_.array() + 1 / (spread_ * spread_));
  return below_diagonal(product(product(axes_, divided), transposed(axes_)));
}

Matrix LevelPrior::symmetric(const double* below) const {
  Matrix matrix = Matrix::Zero(width_, width_);
  for (Index j = 0; j < width_; ++j) {
    for (Index i = j + 1; i < width_; ++i) matrix(i, j) = matrix(j, i) = *below++;
  }
  return matrix;
}

Vector LevelPrior::below_diagonal(const Matrix& matrix) const {
  Vector below(matrix.size() ? n_correlations() : 0);
  for (Index j = 0, at = 0; at < below.size(); at += width_ - ++j) {
    below.segment(at, width_ - j - 1) = matrix.col(j).tail(width_ - j - 1);
  }
  return below;
}

}  // namespace groupmtl
