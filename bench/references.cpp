#include "references.hpp"

// Under another name, so that the linker does not mix this build of Eigen with the core's.
#define Eigen NativeEigen
#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/SVD>
#include <algorithm>
#include <chrono>

using Eigen::Index;
using Matrix = Eigen::MatrixXd;

static volatile double sink;

double seconds(const std::function<void()>& run) {
  using Clock = std::chrono::steady_clock;
  double best = INFINITY, total = 0;
  for (int runs = 0; runs < 3 || total < 0.2; ++runs) {
    const auto start = Clock::now();
    run();
    const double elapsed = std::chrono::duration<double>(Clock::now() - start).count();
    best = std::min(best, elapsed), total += elapsed;
  }
  return best;
}

// Twelve independent chains of multiply-adds in registers.
double peak_flops() {
  using namespace Eigen::internal;
  using Packet = packet_traits<double>::type;
  constexpr int kChains = 12, kSteps = 100000;
  const double time = seconds([] {
    const Packet factor = pset1<Packet>(0.5 + 0 * sink);
    Packet chains[kChains];
    for (int c = 0; c < kChains; ++c) chains[c] = pset1<Packet>(c);
    for (int i = 0; i < kSteps; ++i) {
      for (Packet& chain : chains) chain = pmadd(chain, factor, factor);
    }
    for (const Packet& chain : chains) sink = predux(chain);
  });
  return 2.0 * packet_traits<double>::size * kChains * kSteps / time;
}

// Four streams at once, as one cannot keep the memory busy.
double bandwidth(double bytes) {
  const Index length = std::max<Index>(static_cast<Index>(bytes / 32), 4096);
  const Matrix buffer = Matrix::Ones(length, 4);
  return 32.0 * length /
         seconds([&] { sink = (buffer.col(0) + buffer.col(1) + buffer.col(2) + buffer.col(3)).sum(); });
}

EigenSeconds eigen_seconds(Index side, const double* definite, const double* general) {
  const Matrix gram = Matrix::Map(definite, side, side), A = Matrix::Map(general, side, side);
  Matrix factor, out(side, side);
  Eigen::SelfAdjointEigenSolver<Matrix> eigen(side);
  const auto invert = [&] {
    factor = gram;
    sink = Eigen::LLT<Eigen::Ref<Matrix>>(factor).info();
    factor.triangularView<Eigen::Lower>().solveInPlace(out.setIdentity());
  };
  const auto svd = [&] {
    sink = Eigen::BDCSVD<Matrix>(A, Eigen::ComputeThinU | Eigen::ComputeThinV).singularValues()[0];
  };
  return {seconds([&] { eigen.compute(gram); }), seconds(invert), seconds(svd)};
}
