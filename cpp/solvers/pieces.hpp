// Work on a long vector, cut into pieces that depend on its size alone.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "support/parallel.hpp"
#include "support/types.hpp"

namespace groupmtl {

// Sums visit(first, count), which costs so many flops for each entry. Pieces start on cache lines of floats.
template <class Visit>
auto sum_over_pieces(Index size, double flops_each, const Visit& visit) {
  constexpr Index kShortest = 1024, kMostPieces = 64, kLine = 16;
  const Index pieces = std::clamp<Index>(size / kShortest, 1, kMostPieces);
  std::array<decltype(visit(0, 0)), kMostPieces> sums;
  const auto start = [&](Index i) { return i < pieces ? size * i / pieces / kLine * kLine : size; };
  parallel_for(pieces, flops_each * size,
               [&](Index i) { sums[i] = visit(start(i), start(i + 1) - start(i)); });
  for (Index i = 1; i < pieces; ++i) sums[0] += sums[i];
  return sums[0];
}

// A pass that is bound by its loads and stores takes as long as this many flops of a product, for each entry.
constexpr double kPassFlops = 6;

inline double dot(const Vector& a, const Vector& b) {
  return sum_over_pieces(a.size(), kPassFlops,
                         [&](Index i, Index n) { return loops->dot(n, a.data() + i, b.data() + i); });
}

// out = a + scale * b. Returns out . out.
inline double combine(Vector& out, const Vector& a, double scale, const Vector& b) {
  out.resize(a.size());
  return sum_over_pieces(a.size(), kPassFlops, [&](Index i, Index n) {
    return loops->combine(n, 1, a.data() + i, scale, b.data() + i, out.data() + i);
  });
}

// A vector whose storage outlives it, for the thread's next minimisation. A search runs thousands of short
// ones, and fresh pages cost each as much as several steps.
template <class Plain, Index kMostBytes = 1 << 20>
class Recycled : public Plain {
 public:
  Recycled() {
    if (spares().empty()) return;
    this->swap(spares().back());
    spares().pop_back();
  }
  ~Recycled() {
    if (this->size() * sizeof(typename Plain::Scalar) <= kMostBytes) this->swap(spares().emplace_back());
  }

 private:
  static std::vector<Plain>& spares() {
    thread_local std::vector<Plain> kept;
    return kept;
  }
};

}  // namespace groupmtl
