// Each row's likelihood as a Gaussian *site* in its margin m:
//
//     p(y | m) ~ exp(constant - gain * precision * (target - m)^2 / 2).
//
// That is exact for Gaussian rows. For the other families, sites and posterior are brought to agree in turns.
#pragma once

#include <memory>

#include "families/family.hpp"

namespace groupmtl {

struct Observed {
  Vector targets, offsets;
  Vector weights;     // frequencies
  Vector precisions;  // a row's noise variance is the common one over this
};

// The two parameters of a likelihood, which the engine sees as logarithms. Either may be unused.
struct Dispersion {
  double noise, shape;
};

struct ShapeScore {
  double gradient = 0, information = 0;  // in the log shape
};

class Sites {
 public:
  virtual ~Sites() = default;
  virtual bool are_exact() const { return false; }
  virtual bool have_noise() const { return true; }
  // The first sites, from rough margins.
  virtual void start(const Observed& rows, const Vector& margins, Dispersion dispersion) = 0;
  // Sets the constants of the present sites under this posterior, and proposes better sites.
  virtual ShapeScore match(const Observed& rows, const Vector& means, const Vector& variances,
                           Dispersion dispersion) = 0;
  // Turns sites that serve to learn into sites whose posterior can be reported. Tells whether they differ.
  virtual bool finish(const Observed&, const Vector& /*means*/, Dispersion) { return false; }

  // Goes this share of the way to the proposal.
  void advance(double step);

  Vector precisions, targets, constants;  // targets are less the offsets

 protected:
  Vector proposed_precisions_, proposed_targets_;
};

std::unique_ptr<Sites> gaussian_sites();
// The shape is the degrees of freedom less two.
std::unique_ptr<Sites> student_sites();
// For a log-concave family without noise: expectation propagation, or with `at_mode` Laplace's method.
std::unique_ptr<Sites> propagated_sites(std::shared_ptr<const Family> family, bool at_mode);

}  // namespace groupmtl
