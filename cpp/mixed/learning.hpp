// Moves a mixed model's parameters to their posterior mode, by Newton steps on the average information.
#pragma once

#include "mixed/evidence.hpp"

namespace groupmtl {

// Of the parameters before the correlations: a Gaussian prior, which may be flat, within bounds. Equal bounds
// hold a parameter. The correlations have their priors' own spreads.
struct Hyperprior {
  Vector centre;
  Matrix precision;
  Vector lower, upper;
};

struct Learned {
  double log_likelihood;
  Vector gradient;     // of the log likelihood
  Matrix information;  // of the variances; empty if all are held
  // The negative log posterior, at the start and after each step.
  std::vector<double> history;
  bool converged = false;
};

// Stops once the step would be shorter than `tolerance` standard errors. The evidence is left evaluated at
// the parameters reached.
Learned learn(Evidence& evidence, const Hyperprior& hyperprior, Vector& parameters, double tolerance,
              Index max_iter);

}  // namespace groupmtl
