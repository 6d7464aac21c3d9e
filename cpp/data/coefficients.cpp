#include "data/coefficients.hpp"

namespace groupmtl {

void fitted_coefficients(MatrixView point, VectorView task_rows, VectorView center, VectorView multiplier,
                         double baseline, MatrixSlot out) {
  const Index d = center.size(), tasks = task_rows.size();
  const auto convert = [&](Index t, const auto& own) {
    out.col(t) = (own + point.col(tasks)).cwiseProduct(multiplier);
    out(d, t) += baseline - center.dot(out.col(t).head(d));
  };
  Vector sum = Vector::Zero(d + 1);
  for (Index t = 0; t < tasks; ++t) {
    if (task_rows[t] > 0) sum += point.col(t), convert(t, point.col(t));
  }
  convert(tasks, sum / static_cast<double>((task_rows.array() > 0).count()));
  for (Index t = 0; t < tasks; ++t) {
    if (!(task_rows[t] > 0)) out.col(t) = out.col(tasks);
  }
}

}  // namespace groupmtl
