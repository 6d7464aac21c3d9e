// The envelope of  sum_l g(W diag(theta_l))  for any g that offers a prox: one term for each group of tasks.
#pragma once

#include <functional>
#include <memory>

#include "penalties/envelope.hpp"

namespace groupmtl {

// What a new penalty without a gradient has to supply. Each group gets its own.
class Prox {
 public:
  virtual ~Prox() = default;
  virtual double value(MatrixView M) const = 0;
  // Writes the N that minimises g(N) + rho/2 |M - N|^2, and returns g(N).
  virtual double shrink(MatrixView M, double rho, MatrixSlot nearest) = 0;
  // Flops of `shrink`.
  virtual double cost(Index rows, Index cols) const = 0;

  // The rest refer to the last `shrink`.
  // The envelope's curvature along a column of M: as one number, and as a matrix.
  virtual double curvature() const = 0;
  virtual Matrix shape(MatrixView M) const = 0;
  // Beyond this rho the multiplier would drown in the rounding of M - N.
  virtual double largest_rho() const = 0;
};

using MakeProx = std::function<std::unique_ptr<Prox>()>;

class GroupEnvelope final : public Envelope {
 public:
  // theta is T x L and not negative.
  GroupEnvelope(const MakeProx& make_prox, const Matrix& theta, Index features, double strength);

  double evaluate(MatrixView W, MatrixSlot gradient) override;
  Metric metric(MatrixView W, bool shaped) const override;
  double cost(Index features, Index tasks) const override;

  double exact(MatrixView W) const override;
  void start(MatrixView W, MatrixView pull, double stiffness) override;
  void advance(MatrixView W, double growth) override;
  double conjugate() const override;
  // Where the groups do not overlap this takes the prox itself. That has the exact zeros or the exact rank,
  // and an error of second order.
  double round_to_primal(MatrixSlot W) const override;

  // The parts of an evaluation, for a solver that puts them together otherwise. A W holds the groups'
  // matrices side by side, and A'A multiplies each task by its entry of `theta_squares`.
  void lift(MatrixView W, Matrix& out) const;
  // out += scale A' stacked
  void add_adjoint(const Matrix& stacked, double scale, MatrixSlot out) const;
  const Vector& theta_squares() const { return theta_squares_; }
  // Takes the prox at M = `shifted`, and returns g there. The rest then refer to it.
  double shrink(const Matrix& shifted);
  const Matrix& nearest() const { return nearest_; }
  const Matrix& next_multiplier() const { return next_multiplier_; }
  double largest_rho() const;
  bool is_disjoint() const { return disjoint_; }

 private:
  struct Group {
    std::unique_ptr<Prox> prox;
    Index first, size;  // its columns of A W
    double penalty;
  };

  std::vector<Group> groups_;
  // For each column of A W.
  std::vector<Index> task_;
  std::vector<double> theta_;
  Vector theta_squares_;
  Matrix multiplier_, shifted_, nearest_, next_multiplier_;
  double rho_ = 1, penalty_ = 0;
  bool disjoint_;
};

}  // namespace groupmtl
