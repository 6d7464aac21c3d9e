#include "lasso/lanes.hpp"

#include <type_traits>

namespace groupmtl {
namespace {

using namespace Eigen::internal;
using Packet = packet_traits<double>::type;

// Three packets by four features, with their operands, fill sixteen registers. Two by two beat three and one.
template <class Tile>
void each_tile(Index height, const Tile& tile) {
  for (Index top = 0; top < height;) {
    const Index left = (height - top) / kLanes, packets = left == 4 ? 2 : std::min<Index>(left, 3);
    if (packets == 3) tile(top, std::integral_constant<int, 3>());
    if (packets == 2) tile(top, std::integral_constant<int, 2>());
    if (packets == 1) tile(top, std::integral_constant<int, 1>());
    top += packets * kLanes;
  }
}

}  // namespace

void multiply_lanes(const Matrix& lanes, const FeatureBatch& batch, double* out) {
  const Index height = lanes.rows(), length = lanes.cols();
  each_tile(height, [&](Index top, auto packets) {
    constexpr int kPackets = decltype(packets)::value;
    Packet sums[kBatchFeatures][kPackets];
    for (auto& feature : sums) std::fill_n(feature, kPackets, pset1<Packet>(0));
    const double* in = lanes.data() + top;
    for (Index i = 0; i < length; ++i, in += height) {
      Packet values[kPackets];
      for (int p = 0; p < kPackets; ++p) values[p] = ploadu<Packet>(in + p * kLanes);
      for (int f = 0; f < kBatchFeatures; ++f) {
        const Packet x = pset1<Packet>(batch[f][i]);
        for (int p = 0; p < kPackets; ++p) sums[f][p] = pmadd(values[p], x, sums[f][p]);
      }
    }
    for (int f = 0; f < kBatchFeatures; ++f)
      for (int p = 0; p < kPackets; ++p) pstoreu(out + f * height + top + p * kLanes, sums[f][p]);
  });
}

void add_to_lanes(Matrix& lanes, const Matrix* weights, const FeatureBatch& batch, const double* steps) {
  const Index height = lanes.rows(), length = lanes.cols();
  each_tile(height, [&](Index top, auto packets) {
    constexpr int kPackets = decltype(packets)::value;
    // Local copies, which the stores below cannot alias.
    const FeatureBatch columns = batch;
    const Index stride = height, count = length;
    Packet step[kBatchFeatures][kPackets];
    for (int f = 0; f < kBatchFeatures; ++f)
      for (int p = 0; p < kPackets; ++p) step[f][p] = ploadu<Packet>(steps + f * height + top + p * kLanes);
    double* out = lanes.data() + top;
    const double* factors = weights ? weights->data() + top : nullptr;
    for (Index i = 0; i < count; ++i) {
      Packet sums[kPackets];
      for (int f = 0; f < kBatchFeatures; ++f) {
        const Packet x = pset1<Packet>(columns[f][i]);
        for (int p = 0; p < kPackets; ++p) sums[p] = f ? pmadd(step[f][p], x, sums[p]) : pmul(step[f][p], x);
      }
      for (int p = 0; p < kPackets; ++p) {
        const Index at = i * stride + p * kLanes;
        const Packet old = ploadu<Packet>(out + at);
        pstoreu(out + at, factors ? pmadd(sums[p], ploadu<Packet>(factors + at), old) : padd(sums[p], old));
      }
    }
  });
}

}  // namespace groupmtl
