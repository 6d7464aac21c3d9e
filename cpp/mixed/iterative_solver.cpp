// For crossed factors whose Cholesky factor would fill in. Each step is a pass over the rows.
//
// Solves are exact, by conjugate gradients. The inverse and the determinant come from Gaussian belief
// propagation between rows and levels. A row of precision t tells level k its margin with the precision t /
// (1 + t V), where V is the variance of the row's other deviations without that row. This is exact where the
// graph has no cycle. The graphs that fill in are those with long cycles, on which its error is of the order
// of one level's share. Unlike stochastic estimates of traces, the resulting (Bethe) determinant has exactly
// those variances as its gradient, so a line search can follow it.
#include "mixed/blocks.hpp"
#include "mixed/level_solver.hpp"

namespace groupmtl {
namespace {

// The shared coefficients' precision is a difference that loses about as many digits as a level has rows.
constexpr double kSolveTolerance = 1e-7;
constexpr Index kMostSolveSteps = 2000;
// The determinant is stationary in the messages, so its error is the square of this.
constexpr double kMessageTolerance = 1e-4;
constexpr Index kMostMessagePasses = 200;

class IterativeSolver final : public LevelSolver {
 public:
  IterativeSolver(const Design& design, const CrossProducts& products)
      : design_(design), products_(products), cavities_(Matrix::Zero(design.n_factors(), design.n_rows())) {
    design.set_zero(beliefs_);
    beliefs_.pairs.clear();
    diagonal_ = preconditioner_ = beliefs_.diagonal;
  }

  double factorize(double gain, const std::vector<LevelPrior>& priors) override {
    gain_ = gain;
    for (Index k = 0; k < design_.n_factors(); ++k) {
      diagonal_[k] = gain * products_.blocks.diagonal[k];
      preconditioner_[k] = diagonal_[k];
      for (Index level = 0; level < diagonal_[k].cols(); ++level) {
        priors[k].add_precision(level, block_of(diagonal_[k], level, design_.width(k)));
      }
      add_priors_and_invert(preconditioner_[k], priors[k], design_.width(k));
    }
    Vector log_determinants(design_.n_factors());
    for (Index pass = 0; pass < kMostMessagePasses; ++pass) {
      double change = 0;
      for (Index k = 0; k < design_.n_factors(); ++k) log_determinants[k] = propagate(k, priors[k], change);
      if (change < kMessageTolerance) break;
    }
    double sum = log_determinants.sum();
    for (Index i = 0; i < design_.n_rows(); ++i) {
      const double precision = gain * products_.precisions[i], whole = 1 + precision * cavities_.col(i).sum();
      double ratio = whole;
      for (Index k = 0; k < design_.n_factors(); ++k) ratio *= 1 - precision * cavities_(k, i) / whole;
      sum += std::log(ratio);
    }
    return sum;
  }

  void solve(Matrix& rows) const override {
    if (!rows.rows()) return;
    const auto dots = [](const Matrix& a, const Matrix& b) {
      Vector sums = Vector::Zero(a.rows());
      for (Index j = 0; j < a.cols(); ++j) sums += a.col(j).cwiseProduct(b.col(j));
      return sums;
    };
    const auto ratios = [](const Vector& a, const Vector& b) -> Vector {
      return (b.array() > 0).select(a.cwiseQuotient(b), 0.0);
    };
    Matrix residual = rows, direction, image;
    rows.setZero();
    apply_diagonal(preconditioner_, residual, direction);
    Vector size = dots(residual, direction);
    const Vector target = kSolveTolerance * kSolveTolerance * size;
    for (Index step = 0; step < kMostSolveSteps && (size.array() > target.array()).any(); ++step) {
      check_interrupt();
      apply_diagonal(diagonal_, direction, image);
      add_pairs(direction, image);
      const Vector length = ratios(size, dots(direction, image));
      rows += length.asDiagonal() * direction;
      residual -= length.asDiagonal() * image;
      apply_diagonal(preconditioner_, residual, image);
      const Vector next = dots(residual, image);
      direction = image + ratios(next, size).asDiagonal() * direction;
      size = next;
    }
  }

  // Two crossed levels share few of their rows, and their covariance is left out.
  void invert(LevelMatrix& out) override { out = beliefs_; }

  Vector row_variances(const LevelMatrix&) const override {
    const Eigen::ArrayXd sums = cavities_.colwise().sum().transpose();
    return sums / (1 + gain_ * products_.precisions.array() * sums);
  }

 private:
  static double add_priors_and_invert(Matrix& stack, const LevelPrior& prior, Index width) {
    double log_determinant = 0;
    Matrix root;
    for (Index level = 0; level < stack.cols(); ++level) {
      root = block_of(stack, level, width);
      prior.add_precision(level, root);
      log_determinant += invert_root(root);
      multiply(block_of(stack, level, width), transposed(root), root);
    }
    return log_determinant;
  }

  // Renews one factor's beliefs, and its variances without each row. Returns the beliefs' log determinant.
  double propagate(Index k, const LevelPrior& prior, double& change) {
    check_interrupt();
    const Index q = design_.width(k);
    const Codes& codes = design_.levels->codes[k];
    Matrix& beliefs = beliefs_.diagonal[k];
    Vector messages(design_.n_rows());
    beliefs.setZero();
    for (Index i = 0; i < messages.size(); ++i) {
      const double precision = gain_ * products_.precisions[i], *z = design_.z(k, i);
      messages[i] = precision / (1 + precision * (cavities_.col(i).sum() - cavities_(k, i)));
      for (Index j = 0; j < q; ++j) add_scaled(&beliefs(j * q, codes[i]), z, q, messages[i] * z[j]);
    }
    const double log_determinant = add_priors_and_invert(beliefs, prior, q);
    for (Index i = 0; i < messages.size(); ++i) {
      const double variance = bilinear(design_.z(k, i), q, &beliefs(0, codes[i]), design_.z(k, i), q);
      const double cavity = variance / std::max(1 - messages[i] * variance, 1e-15);
      if (cavity > 0) change = std::max(change, std::abs(1 - cavities_(k, i) / cavity));
      cavities_(k, i) = cavity;
    }
    return log_determinant;
  }

  void apply_diagonal(const std::vector<Matrix>& stacks, const Matrix& in, Matrix& out) const {
    out.setZero(in.rows(), in.cols());
    for (Index k = 0; k < design_.n_factors(); ++k) {
      const Index q = design_.width(k);
      for (Index level = 0; level < stacks[k].cols(); ++level) {
        const Index at = design_.start(k, level);
        for (Index j = 0; j < q; ++j) {
          for (Index i = 0; i < q; ++i)
            add_scaled(&out(0, at + j), &in(0, at + i), in.rows(), stacks[k](i + j * q, level));
        }
      }
    }
  }

  void add_pairs(const Matrix& in, Matrix& out) const {
    for (std::size_t c = 0; c < products_.blocks.pairs.size(); ++c) {
      const Crossing& crossing = design_.levels->crossings[c];
      const double* entry = products_.blocks.pairs[c].data();
      for (std::size_t pair = 0; pair < crossing.first_level.size(); ++pair) {
        const Index a = design_.start(crossing.first, crossing.first_level[pair]);
        const Index b = design_.start(crossing.second, crossing.second_level[pair]);
        for (Index j = b; j < b + design_.width(crossing.second); ++j) {
          for (Index i = a; i < a + design_.width(crossing.first); ++i, ++entry) {
            add_scaled(&out(0, i), &in(0, j), in.rows(), gain_ * *entry);
            add_scaled(&out(0, j), &in(0, i), in.rows(), gain_ * *entry);
          }
        }
      }
    }
  }

  const Design& design_;
  const CrossProducts& products_;
  double gain_ = 1;
  Matrix cavities_;  // by factor and row
  LevelMatrix beliefs_;
  std::vector<Matrix> diagonal_, preconditioner_;  // M's own blocks, and their inverses
};

}  // namespace

std::unique_ptr<LevelSolver> iterative_solver(const Design& design, const CrossProducts& products) {
  return std::make_unique<IterativeSolver>(design, products);
}

}  // namespace groupmtl
