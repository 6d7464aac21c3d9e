// A likelihood, as a loss of one row's margin m and target y.
//
// Every loss is minus the log density, less its smallest value over m. So it is never negative, and a
// relative tolerance on a sum of losses means the same in every family.
#pragma once

#include <memory>

#include "support/types.hpp"

namespace groupmtl {

// Rows go through a family in batches of at most this many, on the stack.
constexpr Index kBatchRows = 64;

// Immutable. `weights` may be null wherever it is taken.
class Family {
 public:
  // How the second derivative behaves, which is all that a solver may ask of a family.
  enum class Bend {
    kConstant,
    kBounded,
    // It grows as exp(m): a poor start can be any number of orders above the optimum, and an old Hessian
    // any number of orders off.
    kSteep,
    // It can be negative: the loss is not convex.
    kIndefinite,
  };

  explicit Family(Bend kind) : bend(kind) {}
  virtual ~Family() = default;

  // Returns the weighted sum of the losses, and replaces each margin by its weighted slope.
  virtual double loss_and_slopes(Index count, double* margins, const double* targets,
                                 const double* weights) const;
  // Replaces each margin by its weighted curvature, which is never negative: the second derivative, or, where
  // the loss is not convex, that of a quadratic above it.
  void curvatures(Index count, double* margins, const double* targets, const double* weights) const;
  // The same with the true second derivative, whatever its sign.
  void second_derivatives(Index count, double* margins, const double* targets, const double* weights) const;
  // Replaces each margin by its loss.
  void losses(Index count, double* margins, const double* targets) const;

  // -log p(y | m) = loss + normaliser(y).
  virtual double normaliser(double target) const = 0;
  // The one parameter that sets the tails, or 0 if there is none, and the same family with another.
  virtual double shape() const { return 0; }
  virtual std::shared_ptr<const Family> with_shape(double shape) const;

  const Bend bend;

 protected:
  using Batch = Eigen::Array<double, Eigen::Dynamic, 1, 0, kBatchRows>;
  using Values = Eigen::Map<Eigen::ArrayXd>;
  using ConstValues = Eigen::Map<const Eigen::ArrayXd>;

  // Returns the losses, and replaces the margins by the slopes.
  virtual Batch evaluate(Values margins, ConstValues targets) const = 0;
  virtual Batch curvature(ConstValues margins, ConstValues targets) const = 0;
  virtual Batch second_derivative(ConstValues margins, ConstValues targets) const {
    return curvature(margins, targets);
  }
};

// Unit variance.
std::shared_ptr<const Family> gaussian();
// Targets are 0 or 1, and the margin is the log odds.
std::shared_ptr<const Family> logistic();
// Targets are not negative and need not be whole. The margin is the log of the mean mu.
std::shared_ptr<const Family> poisson();
// The same with variance mu + mu^2 / theta. Its shape is theta.
std::shared_ptr<const Family> negative_binomial(double theta);
// y = m + scale * t. Its shape is the degrees of freedom.
std::shared_ptr<const Family> student(double freedom, double scale);

}  // namespace groupmtl
