#include "mixed/posterior.hpp"

#include "mixed/blocks.hpp"

namespace groupmtl {
namespace {

// Where the deviations explain all but this share of a shared column, the difference keeps too few digits.
constexpr double kLeastRemainder = 1e-7;

// Calls work(first, count) on batches of rows.
template <class Work>
void for_batches(const Design& design, double flops_per_row, const Work& work) {
  const Index n = design.n_rows();
  parallel_for((n + kDesignBatch - 1) / kDesignBatch, n * flops_per_row,
               [&](Index at) { work(at * kDesignBatch, std::min(kDesignBatch, n - at * kDesignBatch)); });
}

}  // namespace

Posterior::Posterior(const Design& design)
    : design_(design),
      solver_((design.levels->plan ? sparse_cholesky : iterative_solver)(design, products)) {}

// The cross products of the columns once the deviations are integrated out, as a sum of squares: what the
// regression on the level features leaves of them, plus that regression's own cost under the prior.
Matrix Posterior::reduce(double gain, const std::vector<LevelPrior>& priors, const Matrix& regression) const {
  Matrix sum = Matrix::Zero(regression.rows(), regression.rows()), rest, weighted;
  for (Index first = 0; first < design_.n_rows(); first += kDesignBatch) {
    check_interrupt();
    rest = design_.columns.middleCols(first, std::min(kDesignBatch, design_.n_rows() - first));
    design_.subtract_levels(regression, first, rest);
    weighted = rest * products.precisions.segment(first, rest.cols()).asDiagonal();
    add_product(sum, weighted, transposed(rest), gain);
  }
  for (Index k = 0; k < design_.n_factors(); ++k) {
    const Index q = design_.width(k);
    weighted.resize(regression.rows(), q);
    for (Index level = 0; level < design_.levels->sizes[k]; ++level) {
      const auto own = regression.middleCols(design_.start(k, level), q);
      multiply(weighted, own, Eigen::Map<const Matrix>(priors[k].precision(level), q, q));
      add_product(sum, weighted, transposed(own), priors[k].tightness(level));
    }
  }
  return sum;
}

void Posterior::infer(double gain, const std::vector<LevelPrior>& priors, const Vector& shared_precisions,
                      Shared treatment) {
  const Index p = design_.n_shared();
  doubts_shared_ = treatment != Shared::kMaximised;
  double volume = solver_->factorize(gain, priors);
  solver_->invert(conditional);
  Matrix regression = gain * products.border;
  solver_->solve(regression);

  const auto eliminate = [&](const Matrix& reduced) {
    shared_root = reduced.topLeftCorner(p, p);
    shared_root.diagonal() += shared_precisions;
    const double log_determinant = p ? invert_root(shared_root) : 0;
    shared = product(transposed(shared_root), product(shared_root, reduced.col(p).head(p)));
    return log_determinant;
  };
  Matrix reduced = Matrix::Zero(p + 1, p + 1);
  if (treatment != Shared::kHeld) {
    reduced = gain * products.gram;
    add_product(reduced, regression, transposed(products.border), -gain);
  }
  double shared_volume = eliminate(reduced);
  const Eigen::ArrayXd least = kLeastRemainder * gain * products.gram.diagonal().head(p);
  if (treatment != Shared::kHeld && ((reduced.diagonal().head(p).array() < least).any() ||
                                     (shared_root.diagonal().array().square() * least > 1).any())) {
    shared_volume = eliminate(reduce(gain, priors, regression));
  }

  Vector residual_of(p + 1);
  residual_of << -shared, 1;
  deviations = product(transposed(regression), residual_of);
  loadings.resize(p, regression.cols());
  multiply(loadings, shared_root, regression.topRows(p));
  margins.resize(design_.n_rows());
  for_batches(design_, 4.0 * p + 10, [&](Index first, Index count) {
    for (Index i = first; i < first + count; ++i) {
      double margin = design_.columns.col(i).head(p).dot(shared);
      for (Index k = 0; k < design_.n_factors(); ++k) {
        const double *z = design_.z(k, i), *u = &deviations[design_.start(k, design_.levels->codes[k][i])];
        for (Index j = 0; j < design_.width(k); ++j) margin += z[j] * u[j];
      }
      margins[i] = margin;
    }
  });

  // From the residuals, since the difference of sums of squares has no digits left where the fit is close.
  squared_error = gain * products.precisions.dot((design_.columns.row(p).transpose() - margins).cwiseAbs2());
  double cost = squared_error + shared_precisions.dot(shared.cwiseAbs2());
  for (Index k = 0; k < design_.n_factors(); ++k) {
    const Index q = design_.width(k);
    for (Index level = 0; level < design_.levels->sizes[k]; ++level) {
      const double* u = &deviations[design_.start(k, level)];
      volume -= priors[k].log_determinant(level);
      cost += priors[k].tightness(level) * bilinear(u, q, priors[k].precision(level), u, q);
    }
  }
  if (doubts_shared_) {
    volume += shared_volume;
    for (const double precision : shared_precisions)
      volume -= std::log(precision > 0 ? precision : 2 * EIGEN_PI);
  }
  log_integral = -(cost + volume) / 2;
}

Vector Posterior::row_variances() const {
  Vector variances = solver_->row_variances(conditional);
  const Index p = design_.n_shared();
  if (!doubts_shared_ || !p) return variances;
  for_batches(design_, 3.0 * p * p, [&](Index first, Index count) {
    Matrix doubt = product(shared_root, design_.columns.block(0, first, p, count));
    design_.subtract_levels(loadings, first, doubt);
    variances.segment(first, count) += doubt.colwise().squaredNorm();
  });
  return variances;
}

void Posterior::level_covariance(Index factor, Index level, MatrixSlot out) const {
  const Index q = design_.width(factor);
  const auto own = loadings.middleCols(design_.start(factor, level), q);
  out = block_of(conditional.diagonal[factor], level, q);
  if (!doubts_shared_) return;
  if (q == 1) {
    out(0, 0) += own.col(0).squaredNorm();
  } else {
    add_product(out, transposed(own), own);
  }
}

Vector Posterior::shared_variances() const {
  return shared_root.colwise().squaredNorm().transpose() * double{doubts_shared_ ? 1.0 : 0.0};
}

Matrix Posterior::inverse_form(const Matrix& on_shared, const Matrix& on_deviations) const {
  // The first rows alone reach the deviations.
  const Index count = on_deviations.rows();
  Matrix doubt = product(on_shared, transposed(shared_root)), solved = on_deviations;
  add_product(doubt.topRows(count), on_deviations, transposed(loadings), -1);
  Matrix form = product(doubt, transposed(doubt));
  solver_->solve(solved);
  add_product(form.topLeftCorner(count, count), solved, transposed(on_deviations));
  return form;
}

}  // namespace groupmtl
