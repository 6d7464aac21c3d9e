#include "data/gram_term.hpp"

#include <algorithm>

namespace groupmtl {

void GramTerm::add_product(Index task, const Matrix& in, Matrix& out) const {
  const Index p = n_features + 1;
  loops->double_rows.add({gram(task).data(), p + 1, p, nullptr, p}, 0, p, &in(0, task), &out(0, task));
}

void GramTerm::evaluate(const Matrix& coef, Vector& losses, Matrix& gradient, IndexedJob beside) const {
  const Index p = n_features + 1;
  gradient.resize(p, n_tasks);
  losses.resize(n_tasks);
  parallel_for(n_tasks + 1, pass_cost(), [&](Index item) {
    if (item == 0) return beside(0);
    const Index t = item - 1;
    const auto cross = gram(t).col(p).head(p);
    gradient.col(t) = -cross;
    add_product(t, coef, gradient);
    // Rounding can take a perfect fit below zero.
    losses[t] = std::max((coef.col(t).dot(gradient.col(t) - cross) + gram(t)(p, p)) / 2, 0.0);
  });
}

void GramTerm::hessian_product(const Vector&, const Matrix& direction, Matrix& out) const {
  const Index p = n_features + 1;
  out.setZero(p, n_tasks);
  parallel_for(n_tasks, pass_cost(), [&](Index t) { add_product(t, direction, out); });
}

void GramTerm::hessian(const Vector&, Index task, MatrixSlot out) const {
  out = gram(task).topLeftCorner(n_features + 1, n_features + 1);
}

void GramTerm::moments(const Vector&, Matrix& squares, Matrix& sums) const {
  const Index p = n_features + 1;
  squares.resize(p, n_tasks);
  sums.resize(p, n_tasks);
  for (Index t = 0; t < n_tasks; ++t) {
    squares.col(t) = gram(t).diagonal().head(p);
    sums.col(t) = gram(t).col(n_features).head(p);
  }
}

}  // namespace groupmtl
