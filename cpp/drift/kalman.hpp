// A level that drifts in time, as a Gaussian process with the covariance
//
//     k(d) = rough * exp(-u) + smooth * (1 + v) exp(-v),     u = |d| / rough_range,  v = |d| / smooth_range.
//
// Within their ranges the first part is a random walk, and the second a trend that changes. Both are Markov,
// with a state of three numbers together, so a Kalman filter does in one pass over the rows what the dense
// covariance would need a Cholesky factorisation for.
//
// A *series* is some consecutive rows, in ascending time. It has a path of its own, which row i sees with a
// noise of variance 1 / precisions[i]. So its rows have the covariance V = K + diag(1 / precisions).
#pragma once

#include <cstdint>
#include <vector>

#include "support/types.hpp"

namespace groupmtl {

struct DriftProcess {
  double rough, rough_range, smooth, smooth_range;
};

struct Panel {
  DriftProcess process;
  std::vector<std::int64_t> starts;  // of each series, and last the number of rows
  Vector times, precisions;          // a precision may be zero

  Index n_series() const { return static_cast<Index>(starts.size()) - 1; }
};

// Matrices of data have a column for each row of the panel, and a row for each variable.

// What the earlier rows of a series do not foretell of each, scaled to the variance of its noise alone. Rows
// that are transformed so are independent, and a model without drift fits them.
struct Whitened {
  Matrix values;
  double log_determinant;  // of V, less that of the noise's part
};
Whitened drift_whiten(const Panel& panel, MatrixView values);

// Each series also has standard normal coefficients on `own`, which adds own' own to V.
struct DriftLikelihoods {
  Vector log_determinants;  // of V, less that of the noise's part
  Matrix products;          // for each series a column that holds others V^-1 others'
};
DriftLikelihoods drift_likelihoods(const Panel& panel, MatrixView own, MatrixView others);

// The path's posterior on the wanted rows, were each variable in turn the observations.
struct DriftPosterior {
  Matrix means;
  Vector variances;
};
DriftPosterior drift_smooth(const Panel& panel, MatrixView values,
                            const std::vector<std::uint8_t>& is_wanted);

}  // namespace groupmtl
