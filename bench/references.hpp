// What the microbenchmarks compare with. It is compiled for the very processor that builds it.
#pragma once

#include <cstddef>
#include <functional>

// The fastest run within a fifth of a second, and at least three.
double seconds(const std::function<void()>& run);

double peak_flops();
// Bytes a second, of a sum over a buffer of this size.
double bandwidth(double bytes);

// Eigen's times on a symmetric positive definite matrix, and for the last on a general one.
struct EigenSeconds {
  double eigenvectors, inverse_cholesky, svd;
};
EigenSeconds eigen_seconds(std::ptrdiff_t side, const double* definite, const double* general);
