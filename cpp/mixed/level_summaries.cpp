#include "mixed/level_summaries.hpp"

#include "mixed/blocks.hpp"

namespace groupmtl {

// Given the rest, u is N(D^-1 Z' r, D^-1) with D = information + P. So the posterior covariance of u is
// D^-1 + H, where H = D^-1 doubt D^-1. The rows' variances mix that of r with that of u; the traces part
// them.
LevelSummaries summarise(const Evidence& evidence, Index factor, Vector& deviances) {
  const Design& design = evidence.design();
  const Posterior& posterior = evidence.posterior();
  const LevelPrior& prior = evidence.priors().levels[factor];
  const Index q = design.width(factor), n_levels = design.levels->sizes[factor];
  LevelSummaries out{evidence.gain() * posterior.products.blocks.diagonal[factor], Matrix(q * q, n_levels),
                     Matrix::Map(&posterior.deviations[design.starts[factor]], q, n_levels),
                     Matrix(q, n_levels), Vector::Zero(n_levels)};
  const Vector variances = posterior.row_variances();
  for (Index i = 0; i < design.n_rows(); ++i) {
    const double residual = design.columns(design.n_shared(), i) - posterior.margins[i];
    out.squares[design.levels->codes[factor][i]] +=
        evidence.gain() * posterior.products.precisions[i] * (residual * residual + variances[i]);
  }
  deviances.resize(n_levels);
  for_runs(n_levels, 8.0 * n_levels * q * q * q, [&](Index, Index first, Index last) {
    Matrix precision(q, q), whole(q, q), root(q, q), inverse(q, q), rest(q, q), half(q, q);
    for (Index level = first; level < last; ++level) {
      const auto information = block_of(out.information, level, q);
      precision.setZero();
      prior.add_precision(level, precision);
      root = whole = precision + information;
      deviances[level] = invert_root(root) - prior.log_determinant(level);
      multiply(inverse, transposed(root), root);
      posterior.level_covariance(factor, level, rest);
      rest -= inverse;
      multiply(half, whole, rest);
      multiply(block_of(out.doubt, level, q), half, whole);
      multiply(out.pull.col(level), precision, out.fitted.col(level));
      out.squares[level] += precision.cwiseProduct(rest).sum() - information.cwiseProduct(inverse).sum();
      deviances[level] += out.squares[level] + out.pull.col(level).dot(out.fitted.col(level));
      out.squares[level] += whole.cwiseProduct(rest).sum();
    }
  });
  return out;
}

// Along an eigenvector of the whitened information, with eigenvalue a, let d be the fitted deviation less the
// centre, g the pull and e the doubt. The minimum over t adds (a d^2 + 2 g d - ratio (g^2 + e)) / (1 + ratio
// a).
void scale_profiles(const LevelSummaries& levels, const Vector& centre, const Matrix& root,
                    const Matrix& whitener, const Vector& ratios, const Vector& units, Matrix& quadratics,
                    Matrix& log_determinants) {
  const Index q = root.rows(), n_levels = levels.squares.size();
  quadratics.resize(ratios.size(), n_levels);
  log_determinants.resize(ratios.size(), n_levels);
  const Matrix gaps = product(whitener, Matrix(levels.fitted.colwise() - centre));
  for_runs(n_levels, (15.0 * q * q + 50.0 * ratios.size()) * q * n_levels,
           [&](Index, Index first, Index last) {
             Matrix half(q, q), whitened(q, q), vectors = Matrix::Ones(q, q), axes(q, q);
             Vector values(q);
             Eigen::ArrayXd growth(ratios.size());
             for (Index level = first; level < last; ++level) {
               if (q > 8) check_interrupt();
               multiply(half, block_of(levels.information, level, q), root);
               multiply(whitened, transposed(root), half);
               values = whitened.diagonal();
               if (q > 1) symmetric_eigen(whitened, values, vectors);
               multiply(axes, root, vectors);
               multiply(half, block_of(levels.doubt, level, q), axes);
               quadratics.col(level).setConstant(levels.squares[level]);
               log_determinants.col(level).setZero();
               for (Index j = 0; j < q; ++j) {
                 const double a = std::max(values[j], 0.0), d = vectors.col(j).dot(gaps.col(level));
                 const double g = axes.col(j).dot(levels.pull.col(level)), e = axes.col(j).dot(half.col(j));
                 growth = 1 + a * units[level] * ratios.array();
                 quadratics.col(level).array() +=
                     (a * d * d + 2 * g * d - (g * g + e) * units[level] * ratios.array()) / growth;
                 log_determinants.col(level).array() += growth.log();
               }
             }
           });
}

}  // namespace groupmtl
