#include "mixed/evidence.hpp"

#include "mixed/blocks.hpp"

namespace groupmtl {
namespace {

constexpr Index kMostSweeps = 300;
constexpr double kShortestSiteStep = 0.1;

}  // namespace

Evidence::Evidence(Design design, Observed rows, std::unique_ptr<Sites> sites, Vector margins)
    : design_(std::move(design)),
      rows_(std::move(rows)),
      sites_(std::move(sites)),
      posterior_(design_),
      first_margins_(std::move(margins)) {}

void Evidence::set_priors(Priors priors, Index n_parameters) {
  const Index p = design_.n_shared();
  require(static_cast<Index>(priors.levels.size()) == design_.n_factors() &&
              static_cast<Index>(priors.shared_variances.size()) == p && priors.shared_precisions.size() == p,
          "Each factor and each shared coefficient needs a prior.");
  require(kShape < priors.n_variances && priors.n_variances <= n_parameters &&
              std::all_of(
                  priors.shared_variances.begin(), priors.shared_variances.end(),
                  [&](Index at) { return at < priors.n_variances; }),
          "A prior's parameters lie outside the vector.");
  for (Index k = 0; k < design_.n_factors(); ++k) {
    priors.levels[k].check(design_.levels->sizes[k], design_.width(k), priors.n_variances, n_parameters);
  }
  is_evaluated_ = false;
  priors_ = std::move(priors);
  n_parameters_ = n_parameters;
}

void Evidence::set_rows(Vector offsets, Vector precisions) {
  if (is_evaluated_) first_margins_ = posterior_.margins;
  first_margins_ += rows_.offsets - offsets;
  rows_.offsets = std::move(offsets);
  rows_.precisions = std::move(precisions);
  has_sites_ = is_evaluated_ = false;
}

void Evidence::assemble() {
  design_.columns.row(design_.n_shared()) = sites_->targets.transpose();
  posterior_.assemble(sites_->precisions);
}

void Evidence::infer() { posterior_.infer(gain(), priors_.levels, shared_precisions_, priors_.treatment); }

bool Evidence::stands_at(Dispersion dispersion, const Vector& shared_precisions, double tolerance) const {
  return has_sites_ && last_.site_change <= tolerance && last_.treatment == priors_.treatment &&
         agree(dispersion.noise, dispersion_.noise) && agree(dispersion.shape, dispersion_.shape) &&
         std::equal(last_.priors.begin(), last_.priors.end(), priors_.levels.begin(), priors_.levels.end(),
                    [](const LevelPrior& a, const LevelPrior& b) { return a.has_precisions_of(b); }) &&
         agree(shared_precisions, shared_precisions_);
}

double Evidence::evaluate(const Vector& parameters, double tolerance) {
  require(parameters.allFinite(), kOverflow);
  is_evaluated_ = false;
  const Dispersion dispersion{std::exp(parameters[kNoise]), std::exp(parameters[kShape])};
  for (LevelPrior& prior : priors_.levels) prior.move_to(parameters);
  Vector precisions = priors_.shared_precisions;
  for (Index j = 0; j < precisions.size(); ++j) {
    if (priors_.shared_variances[j] >= 0) precisions[j] = std::exp(-parameters[priors_.shared_variances[j]]);
  }
  if (stands_at(dispersion, precisions, tolerance)) {
    is_evaluated_ = true;
    return last_.log_likelihood;
  }
  last_ = {};
  dispersion_ = dispersion;
  shared_precisions_ = precisions;
  if (!has_sites_) {
    sites_->start(rows_, first_margins_, dispersion_);
    assemble();
    has_sites_ = true;
  }

  Eigen::ArrayXd last_means, last_variances;
  double step = 1, last_change = HUGE_VAL;
  for (Index sweep = 0;; ++sweep) {
    infer();
    const Vector variances = sites_->are_exact() ? Vector() : posterior_.row_variances();
    shape_score_ = sites_->match(rows_, posterior_.margins, variances, dispersion_);
    if (sites_->are_exact()) break;
    // The floor is the variance of a margin that a million Gaussian rows fix.
    const Eigen::ArrayXd floored = variances.array().max(0.0) + 1e-6 / gain();
    if (sweep > 0) {
      const Eigen::ArrayXd moves = (posterior_.margins.array() - last_means).square() / floored +
                                   (1 - last_variances / floored).square();
      const double change = std::sqrt(moves.matrix().dot(rows_.weights) / rows_.weights.sum()) / step;
      last_.site_change = change;
      settled_ = !(change > tolerance);
      if (settled_ || sweep == kMostSweeps) break;
      // All sites move at once, which can overshoot.
      step = change > last_change ? std::max(step / 2, kShortestSiteStep) : std::min(1.2 * step, 1.0);
      last_change = change;
    }
    last_means = posterior_.margins;
    last_variances = floored;
    sites_->advance(step);
    assemble();
  }
  is_evaluated_ = true;
  last_ = {priors_.levels, priors_.treatment, posterior_.log_integral + sites_->constants.sum(),
           last_.site_change};
  return last_.log_likelihood;
}

// The sites are stationary, so the gradient is that of a Gaussian model. In Sigma it is half of
// Sigma^-1 (sum of E[u u'] / scale - levels * Sigma) Sigma^-1.
Vector Evidence::gradient() {
  Vector gradient = Vector::Zero(n_parameters_);
  const Index n_factors = design_.n_factors();
  determined.resize(n_factors);
  determined_squares.resize(n_factors);
  scores_.resize(n_factors);
  double spent = 0;  // the effective number of coefficients
  for (Index k = 0; k < n_factors; ++k) {
    const Index q = design_.width(k), n_levels = design_.levels->sizes[k];
    const LevelPrior& prior = priors_.levels[k];
    // Each run's second moments, then its two sums of shares.
    std::vector<Matrix> sums(kRuns, Matrix::Zero(q, q + 2));
    for_runs(n_levels, 2.0 * n_levels * q * q * design_.n_shared(), [&](Index run, Index first, Index last) {
      Matrix covariance(q, q), &sum = sums[run];
      for (Index level = first; level < last; ++level) {
        posterior_.level_covariance(k, level, covariance);
        const double tightness = prior.tightness(level), *u = &posterior_.deviations[design_.start(k, level)];
        for (Index j = 0; j < q; ++j) {
          const double share =
              1 - tightness * covariance.col(j).dot(Vector::Map(prior.precision(level) + j * q, q));
          sum(j, q) += share;
          sum(j, q + 1) += share * share;
          for (Index i = 0; i < q; ++i) sum(i, j) += tightness * (covariance(i, j) + u[i] * u[j]);
        }
      }
    });
    for (Index run = 1; run < kRuns; ++run) sums[0] += sums[run];
    determined[k] = sums[0].col(q);
    determined_squares[k] = sums[0].col(q + 1);
    spent += determined[k].sum();
    if (prior.directions.empty()) continue;
    Matrix whitened = product(product(prior.whitener, sums[0].leftCols(q)), transposed(prior.whitener));
    whitened.diagonal().array() -= n_levels;
    scores_[k] = product(transposed(prior.whitener), product(whitened, prior.whitener)) / 2;
    prior.add_gradient(scores_[k], gradient);
  }

  const Vector variances = posterior_.shared_variances();
  for (Index j = 0; j < variances.size() && priors_.treatment == Shared::kIntegrated; ++j) {
    const double share = 1 - shared_precisions_[j] * variances[j], size = posterior_.shared[j];
    spent += share;
    if (priors_.shared_variances[j] >= 0)
      gradient[priors_.shared_variances[j]] += (shared_precisions_[j] * size * size - share) / 2;
  }
  if (sites_->have_noise()) gradient[kNoise] = (posterior_.squared_error + spent - rows_.weights.sum()) / 2;
  gradient[kShape] = shape_score_.gradient;
  return gradient;
}

// Let w be all the coefficients, P their prior precision and M their posterior precision. A parameter that
// changes their prior covariance by dC has the working vector a = dC P w, and the average information
// (Gilmour, Thompson and Cullis) between two such parameters is half of
//
//     a' P a - (P a)' M^-1 (P a).
//
// So it needs one solve, and no pass over the rows. The noise is what a common factor on all variances
// leaves: it enters with a = -w, and with the squared error in place of the first term.
Matrix Evidence::information() const {
  const Index p = design_.n_shared(), size = priors_.n_variances;
  // The parameters that reach the deviations come first.
  std::vector<Index> parameters{kNoise}, row_of(size, -1);
  const auto include = [&](Index at) {
    if (at < 0 || row_of[at] >= 0) return;
    row_of[at] = static_cast<Index>(parameters.size());
    parameters.push_back(at);
  };
  for (const LevelPrior& prior : priors_.levels) {
    for (const auto& direction : prior.directions) include(direction.parameter);
  }
  const auto n_reaching = static_cast<Index>(parameters.size());
  for (const Index at : priors_.shared_variances) include(at);
  const auto count = static_cast<Index>(parameters.size());

  Matrix prior_form = Matrix::Zero(count, count), on_shared = Matrix::Zero(count, p);
  Matrix on_deviations = Matrix::Zero(n_reaching, design_.n_deviations());
  for (Index k = 0; k < design_.n_factors(); ++k) {
    const Index q = design_.width(k), n_levels = design_.levels->sizes[k];
    const LevelPrior& prior = priors_.levels[k];
    Matrix pulls = Matrix::Zero(q, n_levels), working = Matrix::Zero(n_reaching, q * n_levels);
    for (Index level = 0; level < n_levels; ++level) {
      const Eigen::Map<const Matrix> precision(prior.precision(level), q, q);
      const Index at = design_.start(k, level);
      for (Index j = 0; j < q; ++j)
        pulls(j, level) = precision.col(j).dot(posterior_.deviations.segment(at, q));
      for (const auto& each : prior.directions) {
        const double along_a = each.a.dot(pulls.col(level)), along_b = each.b.dot(pulls.col(level));
        for (Index j = 0; j < q; ++j)
          working(row_of[each.parameter], level * q + j) += each.a[j] * along_b + each.b[j] * along_a;
      }
      auto own = on_deviations.middleCols(at, q);
      add_product(own, working.middleCols(level * q, q), precision, prior.tightness(level));
      own.row(0) = -prior.tightness(level) * pulls.col(level).transpose();
    }
    add_product(prior_form.topLeftCorner(n_reaching, n_reaching), working,
                transposed(on_deviations.middleCols(design_.starts[k], q * n_levels)));
  }
  prior_form.col(0).setZero();
  prior_form(0, 0) = posterior_.squared_error;
  on_shared.row(0) = -shared_precisions_.cwiseProduct(posterior_.shared).transpose();
  for (Index j = 0; j < p; ++j) {
    if (priors_.shared_variances[j] < 0) continue;
    const Index row = row_of[priors_.shared_variances[j]];
    on_shared(row, j) = -on_shared(0, j);
    prior_form(row, row) += on_shared(row, j) * posterior_.shared[j];
  }

  Matrix form = (prior_form - posterior_.inverse_form(on_shared, on_deviations)) / 2,
         information = Matrix::Zero(size, size);
  for (Index j = !sites_->have_noise(); j < count; ++j) {
    for (Index i = !sites_->have_noise(); i < count; ++i)
      information(parameters[i], parameters[j]) = (form(i, j) + form(j, i)) / 2;
  }
  information(kShape, kShape) = shape_score_.information;

  for (Index k = 0; k < design_.n_factors(); ++k) {
    if (priors_.levels[k].directions.empty()) continue;
    priors_.levels[k].add_boundary_curvature(scores_[k], determined[k] / design_.levels->sizes[k],
                                             information);
  }
  const Vector open = shared_precisions_.cwiseProduct(posterior_.shared_variances());
  for (Index j = 0; j < p; ++j) {
    const Index at = priors_.shared_variances[j];
    if (at >= 0)
      information(at, at) +=
          open[j] * std::max(1 - open[j] + on_shared(0, j) * posterior_.shared[j], 0.0) / 2;
  }
  return information;
}

// With B a level's resolved share of the whitened covariance, entry (i, j) has the information B_ii B_jj +
// B_ij^2.
void Evidence::weigh_correlations() {
  for (Index k = 0; k < design_.n_factors(); ++k) {
    LevelPrior& prior = priors_.levels[k];
    if (!prior.n_correlations()) continue;
    const Index q = design_.width(k), n_levels = design_.levels->sizes[k];
    std::vector<Matrix> sums(kRuns, Matrix::Zero(q, q));
    for_runs(n_levels, 6.0 * n_levels * q * q * q, [&](Index run, Index first, Index last) {
      Matrix share(q, q), half(q, q);
      for (Index level = first; level < last; ++level) {
        posterior_.level_covariance(k, level, share);
        multiply(half, prior.whitener, share);
        multiply(share, half, transposed(prior.whitener), -prior.tightness(level));
        share.diagonal().array() += 1;
        for (Index j = 0; j < q; ++j)
          sums[run].col(j) += share(j, j) * share.diagonal() + share.col(j).cwiseAbs2();
      }
    });
    for (Index run = 1; run < kRuns; ++run) sums[0] += sums[run];
    prior.set_correlation_information(sums[0].cwiseMax(0.0));
  }
}

void Evidence::finish() {
  if (!sites_->finish(rows_, posterior_.margins, dispersion_)) return;
  assemble();
  infer();
  first_margins_ = posterior_.margins;
  has_sites_ = false;
}

}  // namespace groupmtl
