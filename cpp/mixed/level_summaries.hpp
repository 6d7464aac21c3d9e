// What each level's rows say about its deviation u, whatever its prior, with the rest of the model averaged
// over its posterior. About the fitted deviation, and with r what the rest leaves of the targets:
//
//     E |r - Z (fitted + t)|^2 = squares - 2 pull' t + t' information t,       Cov(Z' r) = doubt,
//
// all in the sites' precisions. Priors with groups, outliers and each level's own noise are learned from
// these.
#pragma once

#include "mixed/evidence.hpp"

namespace groupmtl {

struct LevelSummaries {
  Matrix information, doubt;  // stacks, a column per level
  Matrix fitted, pull;
  Vector squares;
};

// Also gives each level's expected quadratic form plus log determinant under the prior that it has now.
LevelSummaries summarise(const Evidence& evidence, Index factor, Vector& deviances);

// Each level's likelihood under N(centre, ratio * units[level] * root root') at every ratio, from one
// eigendecomposition: its expected quadratic form, and its log determinant. Results are ratios x levels.
void scale_profiles(const LevelSummaries& levels, const Vector& centre, const Matrix& root,
                    const Matrix& whitener, const Vector& ratios, const Vector& units, Matrix& quadratics,
                    Matrix& log_determinants);

}  // namespace groupmtl
