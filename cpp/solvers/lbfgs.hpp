// Limited-memory BFGS whose initial matrix is a preconditioner that the objective may renew at any step. With
// an exact preconditioner the first step is Newton's; the pairs then learn what it leaves out.
#pragma once

#include <functional>
#include <vector>

#include "support/types.hpp"

namespace groupmtl {

class Objective {
 public:
  virtual ~Objective() = default;
  virtual double evaluate(const Vector& x, Vector& gradient) = 0;
  // Called before each step, at the point last evaluated.
  virtual void prepare_step(const Vector& x) = 0;
  virtual void precondition(const Vector& gradient, Vector& out) = 0;
  // Whether the preconditioner has the right size as well as the right shape. If not, it is rescaled at each
  // step, at the price of a second application.
  virtual bool preconditioner_has_scale() const = 0;
  // The size of the terms whose rounding blurs a value that has come down from `start`.
  virtual double rounding_scale(double start, double /*value*/) const { return start; }
  // A rough objective is evaluated in single precision. The descent sharpens it, for good, once it has gone
  // as far as that allows.
  virtual bool is_rough() const { return false; }
  virtual void sharpen() {}

  // For `prepare_step`: how many more steps the descent would take at its recent rate.
  double steps_left = INFINITY;
};

struct Stopping {
  // Stop when both the last and the predicted decrease are at most tol times the objective.
  double tol;
  Index max_iter;
  // If given, decides in place of `tol`, from the value and gradient at the point last evaluated.
  std::function<bool(double, const Vector&)> is_done = nullptr;
};

struct Descent {
  // The objective at the start and after each step.
  std::vector<double> history;
  bool converged = false;
};

// Improves x in place. On return the objective was last evaluated at x.
Descent minimize(Objective& objective, Vector& x, const Stopping& stopping);

}  // namespace groupmtl
