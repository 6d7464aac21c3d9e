// Times each kernel on one thread, beside this machine's measured arithmetic peak and memory bandwidth.
//
// A kernel's share is the larger of its flop rate over the peak and its byte rate over the bandwidth of a
// plain sum over a buffer of its size: the roofline. A small share marks the next thing to tune.
#include <algorithm>
#include <cstdio>
#include <functional>
#include <numeric>

#include "data/gram_term.hpp"
#include "data/reduce.hpp"
#include "data/row_term.hpp"
#include "penalties/hte_layer.hpp"
#include "penalties/self_expression.hpp"
#include "references.hpp"
#include "solvers/admm.hpp"
#include "solvers/preconditioner.hpp"
#include "support/instruction_sets.hpp"
#include "support/linalg.hpp"

using namespace groupmtl;

namespace {

volatile double sink;

void report(const char* name, double flops, double bytes, const std::function<void()>& run) {
  static const double peak = peak_flops();
  const double time = seconds(run), of_peak = flops / time / peak,
               of_memory = bytes / time / bandwidth(bytes);
  std::printf("  %-28s %9.3f ms %6.1f GFLOP/s %6.1f GB/s  %3.0f%% of %s\n", name, 1e3 * time,
              flops / time / 1e9, bytes / time / 1e9, 100 * std::max(of_peak, of_memory),
              of_peak > of_memory ? "peak" : "bandwidth");
}

void time_kernels(const char* name, Index tasks, Index rows, Index d) {
  std::printf("%s: %td tasks, %td rows each, %td features\n", name, tasks, rows, d);
  const Index n = tasks * rows, p = d + 1;
  const double side = std::min(d, tasks), cells = 1.0 * d * tasks;
  const Matrix X = Matrix::Random(d, n), W = Matrix::Random(d, tasks),
               point = Matrix::Random(p, tasks + 1) / d;
  const Vector y = (Vector::Random(n).array() > 0).cast<double>();
  std::vector<std::int64_t> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::vector<Index> starts(tasks + 1);
  for (Index t = 0; t <= tasks; ++t) starts[t] = t * rows;
  const auto problem_over = [&](std::shared_ptr<const DataTerm> term) {
    const Vector ones = Vector::Ones(p), per_task = Vector::Ones(tasks);
    return Problem(std::move(term), {Vector::Zero(d), ones, Vector::Zero(p), ones, per_task, per_task});
  };
  const auto row_problem = [&](std::shared_ptr<const Family> family) {
    return problem_over(
        std::make_shared<RowTerm>(dense_rows(Rows<double>{X.data(), d, d, order.data(), n}, n), starts,
                                  family, Responses{y.data(), nullptr, nullptr}));
  };
  Matrix gradient(p, tasks + 1), out(d, tasks);

  const Problem logistic = row_problem(groupmtl::logistic()), squared = row_problem(gaussian()),
                counts = row_problem(poisson());
  report("logistic loss and gradient", 4.0 * X.size(), 8.0 * X.size(),
         [&] { logistic.evaluate(point, gradient); });
  report("Poisson loss and gradient", 4.0 * X.size(), 8.0 * X.size(),
         [&] { counts.evaluate(point, gradient); });
  report("squared loss and gradient", 4.0 * X.size(), 8.0 * X.size(),
         [&] { squared.evaluate(point, gradient); });

  const Eigen::MatrixXf singles = X.cast<float>();
  const Problem rough = problem_over(
      std::make_shared<RowTerm>(rough_rows({singles.data(), d, d, order.data(), n}, n, d), starts,
                                groupmtl::logistic(), Responses{y.data(), nullptr, nullptr}));
  // The peak in single precision is twice as high, so its flops count half.
  report("logistic, single precision", 2.0 * X.size(), 4.0 * X.size(),
         [&] { rough.evaluate(point, gradient); });

  const Metric ridge{Vector::Ones(tasks), {}, {}};
  if (rows > d) {
    Table table{{}, Vector::Zero(d)};
    for (Index j = 0; j < d; ++j)
      table.columns.push_back({reinterpret_cast<const char*>(&X(j, 0)), 8 * d, Column::kDouble, -1});
    Vector grams(tasks * (d + 2) * (d + 2));
    report("Gram matrices from rows", 1.0 * n * (d + 2) * (d + 2), 8.0 * X.size(),
           [&] { reduce_to_grams(table, {order.data(), n}, starts, y.data(), nullptr, grams.data()); });
    const Problem reduced = problem_over(std::make_shared<GramTerm>(grams.data(), d, tasks));
    report("squared loss from Grams", 2.0 * grams.size(), 8.0 * grams.size(),
           [&] { reduced.evaluate(point, gradient); });
    report("block preconditioner, build", 2.0 / 3 * p * p * p * tasks, 8.0 * grams.size(),
           [&] { Preconditioner(reduced, point, ridge, BlockForm::kDense); });
    const Preconditioner blocks(reduced, point, ridge, BlockForm::kDense);
    report("block preconditioner, solve", 2.0 * grams.size(), 4.0 * grams.size(),
           [&] { blocks.solve(point, gradient); });
  } else {
    report("row kernels", 1.0 * n * rows * d, 8.0 * X.size(), [&] { row_problem(gaussian()).row_kernels(); });
    report("row space, build", 2.0 / 3 * n * rows * rows + 8.0 * X.size(), 16.0 * X.size(),
           [&] { Preconditioner(logistic, point, ridge, BlockForm::kRowSpace); });
    const Preconditioner row_space(logistic, point, ridge, BlockForm::kRowSpace);
    report("row space, solve", 4.0 * X.size(), 8.0 * (X.size() + n * rows),
           [&] { row_space.solve(point, gradient); });
  }

  // Decompositions are counted at the textbook's flops: 9 n^3 for eigenvectors and 21 n^3 for an SVD.
  SelfExpressionPenalty penalty(1, 1, 1);
  report("spectral penalty", 3 * cells * side + 11 * side * side * side, 16 * cells,
         [&] { penalty.evaluate(W, out); });
  const Matrix Z = Matrix::Random(tasks, tasks), L = Matrix::Random(d, d);
  DenseLayer layer(Z, L);
  const double layer_flops = 2 * cells * (d + tasks), layer_bytes = 8.0 * (Z.size() + L.size());
  report("HTE layer, forward", layer_flops, layer_bytes, [&] { layer.forward(nullptr, W, out); });
  report("HTE layer, backward", layer_flops, layer_bytes,
         [&] { layer.backward(nullptr, W, W, out, nullptr); });
  report("SVT of Z", 23.0 * tasks * Z.size(), 8.0 * Z.size(), [&] { sink = svt(Z, 1).nuclear_norm; });
  const SelfExpressionAdmm admm(W, 1, 1);
  report("ADMM for Z, 5 steps", 5 * 27.0 * tasks * Z.size() + 10 * cells * tasks, 8.0 * Z.size(), [&] {
    Thresholded start{Z, 0};
    sink = admm.update(W, start, 0, 5);
  });
}

// The core's own decompositions stay only while they beat Eigen's.
void compare_decompositions(Index side) {
  const Matrix A = Matrix::Random(side, side),
               gram = product(A, transposed(A)) + Matrix::Identity(side, side);
  Matrix out;
  Vector values;
  const EigenSeconds theirs = eigen_seconds(side, gram.data(), A.data());
  const double eigen_gain = theirs.eigenvectors / seconds([&] { symmetric_eigen(gram, values, out); });
  const double cholesky_gain = theirs.inverse_cholesky / seconds([&] { invert_cholesky(out = gram); });
  const double svd_gain = theirs.svd / seconds([&] { sink = Svd(A).values[0]; });
  std::printf("  side %3td: eigenvectors %.2f, inverse Cholesky factor %.2f, SVD %.2f\n", side, eigen_gain,
              cholesky_gain, svd_gain);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string set = argc > 1 ? argv[1] : instruction_sets().back();
  use_instruction_set(set);
  set_thread_limit(1);
  std::printf(
      "One thread, %s. Peak %.1f GFLOP/s; bandwidth %.0f GB/s over 1 MB, %.0f over 8 MB, %.0f over 256 MB\n",
      set.c_str(), peak_flops() / 1e9, bandwidth(1e6) / 1e9, bandwidth(8e6) / 1e9, bandwidth(256e6) / 1e9);
  std::printf("Eigen's time over the core's\n");
  for (const Index side : {8, 20, 28, 45, 64, 139, 400}) compare_decompositions(side);
  time_kernels("School size", 139, 83, 27);
  time_kernels("Synthetic size", 20, 200, 150);
  time_kernels("Fashion-MNIST size", 45, 20, 128);
  time_kernels("AwA2 size", 85, 100, 467);
}
