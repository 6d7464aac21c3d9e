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
  virtual double value(const Matrix& M) const = 0;
  // Writes the N that minimises g(N) + rho/2 |M - N|^2, and returns g(N).
  virtual double shrink(const Matrix& M, double rho, Matrix& nearest) = 0;
  // Flops of `shrink`.
  virtual double cost(Index rows, Index cols) const = 0;

  // The rest refer to the last `shrink`.
  // The envelope's curvature along a column of M: as one number, and as a matrix.
  virtual double curvature() const = 0;
  virtual Matrix shape(const Matrix& M) const = 0;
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

 private:
  struct Group {
    void gather(MatrixView W, Matrix& out) const;
    void shrink(MatrixView W, double rho);

    std::unique_ptr<Prox> prox;
    std::vector<Index> tasks;
    Vector theta;
    Matrix multiplier, shifted, nearest, next_multiplier;
    double penalty, envelope;
  };

  std::vector<Group> groups_;
  Vector theta_squares_;
  double rho_ = 1;
  bool disjoint_;
};

}  // namespace groupmtl
