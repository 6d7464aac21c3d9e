#include "families/family.hpp"

namespace groupmtl {

double Family::loss_and_slopes(Index count, double* margins, const double* targets,
                               const double* weights) const {
  const Batch each = evaluate({margins, count}, {targets, count});
  if (!weights) return each.sum();
  Values(margins, count) *= ConstValues(weights, count);
  return (each * ConstValues(weights, count)).sum();
}

void Family::curvatures(Index count, double* margins, const double* targets, const double* weights) const {
  Values(margins, count) = curvature({margins, count}, {targets, count});
  if (weights) Values(margins, count) *= ConstValues(weights, count);
}

void Family::second_derivatives(Index count, double* margins, const double* targets,
                                const double* weights) const {
  Values(margins, count) = second_derivative({margins, count}, {targets, count});
  if (weights) Values(margins, count) *= ConstValues(weights, count);
}

void Family::losses(Index count, double* margins, const double* targets) const {
  Values(margins, count) = evaluate({margins, count}, {targets, count});
}

std::shared_ptr<const Family> Family::with_shape(double) const {
  throw std::invalid_argument("This family has no shape.");
}

}  // namespace groupmtl
