// The upper objective of BiGMTL and its gradient in theta (tasks x groups), in two ways.
//
// The upper objective is the validation loss, without ridges, at a solution of the lower problem
//
//     train(point) + eps/2 |W|^2 + lam sum_l |W diag(theta_l)|_*.
//
// Both problems must share one model space.
#pragma once

#include "data/problem.hpp"
#include "penalties/smoothed_groups.hpp"
#include "solvers/lbfgs.hpp"

namespace groupmtl {

struct Hypergradient {
  double value;
  Matrix gradient, point;
  // The unrolled solver's state, from which a later call may start.
  std::vector<Matrix> dual;
};

constexpr Index kMostLowerSteps = 1000;
// The steps that one preconditioner serves. Lower solves start near the solution and are mostly shorter, so
// the one from the start lasts to the end, and through the adjoint's solve too.
constexpr Index kStepsOfBlocks = 12;

// Conjugate gradient on the Hessian of `lower`, which has just been minimised to `tol`.
using HessianProduct = std::function<void(const Vector& direction, Vector& out)>;
Vector solve_adjoint(Objective& lower, const HessianProduct& hessian_product, Vector residual, double tol);

// Smooths each trace norm by `mu` and solves from `start`. Stationarity makes the point a smooth function of
// theta, and one conjugate-gradient solve with the Hessian gives the adjoint. `tol` is relative and in
// squared units, like an objective, for both solves.
Hypergradient implicit_hypergradient(const Problem& train, const Problem& validation,
                                     const GroupPenaltySettings& settings, MatrixView start, double tol);

// Runs `steps` of dual forward-backward with the Bregman prox of the spectral ball, and differentiates them
// exactly. `train` must be quadratic. `dual` is empty for the cold start U = 0.
Hypergradient unrolled_hypergradient(const Problem& train, const Problem& validation, const Matrix& theta,
                                     double lam, double eps, Index steps, std::vector<Matrix> dual);

}  // namespace groupmtl
