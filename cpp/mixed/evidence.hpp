// The marginal likelihood of a mixed model as a function of its parameters, with its gradient and curvature.
//
// The vector starts with the log noise and the log shape. Then come the variances, in whatever form each
// prior has them, and last the correlations.
#pragma once

#include "mixed/posterior.hpp"
#include "mixed/sites.hpp"

namespace groupmtl {

inline constexpr Index kNoise = 0, kShape = 1;

struct Priors {
  std::vector<LevelPrior> levels;
  // Shared coefficient j has the log variance parameters[shared_variances[j]]. For an index of -1, it has the
  // precision shared_precisions[j].
  Codes shared_variances;
  Vector shared_precisions;
  Shared treatment;
  Index n_variances;  // the parameters before the correlations
};

class Evidence {
 public:
  // `margins` are rough ones, without the offsets, for the first sites.
  Evidence(Design design, Observed rows, std::unique_ptr<Sites> sites, Vector margins);

  void set_priors(Priors priors, Index n_parameters);
  void set_rows(Vector offsets, Vector precisions);

  // The log likelihood, with sites that move the margins by less than `tolerance` standard deviations.
  double evaluate(const Vector& parameters, double tolerance);
  // The following are at the parameters last evaluated.
  Vector gradient();
  // After `gradient`: the average information of the variances, which is close to minus their Hessian.
  Matrix information() const;
  void weigh_correlations();
  // Makes the posterior the one to report.
  void finish();

  const Design& design() const { return design_; }
  const Priors& priors() const { return priors_; }
  const Sites& sites() const { return *sites_; }
  const Posterior& posterior() const { return posterior_; }
  double gain() const { return sites_->have_noise() ? 1 / dispersion_.noise : 1; }
  bool is_evaluated() const { return is_evaluated_; }
  bool settled() const { return settled_; }

  // By factor and column, the sums over levels of the share of the variance that the rows resolve, and of its
  // square.
  std::vector<Vector> determined, determined_squares;

 private:
  bool stands_at(Dispersion dispersion, const Vector& shared_precisions, double tolerance) const;
  void assemble();
  void infer();

  Design design_;
  Observed rows_;
  std::unique_ptr<Sites> sites_;
  Posterior posterior_;
  Priors priors_;
  Vector first_margins_, shared_precisions_;
  Dispersion dispersion_{1, 1};
  // What the posterior was last computed for, and what came of it. A solve often starts where the last one
  // ended.
  struct {
    std::vector<LevelPrior> priors;
    Shared treatment;
    double log_likelihood, site_change;
  } last_{};
  ShapeScore shape_score_;
  std::vector<Matrix> scores_;  // the gradient in each factor's Sigma
  Index n_parameters_ = 0;
  bool has_sites_ = false, is_evaluated_ = false, settled_ = true;
};

}  // namespace groupmtl
