// Householder's reduction to tridiagonal form, then implicit QL steps with Wilkinson's shift.
//
// The spectral penalties decompose a small matrix at every step, and often need only its largest eigenvalues.
// Their vectors gather where the reduction began. So the steps aim at them there, and stop when none is left.
// The rotations are recorded, and applied afterwards to the wanted vectors alone. The matrix is scaled to 1
// so that no square can overflow.
#include <algorithm>
#include <cmath>
#include <vector>

#include "support/linalg.hpp"
#include "support/parallel.hpp"

namespace groupmtl {
namespace {

class Tridiagonal {
 public:
  // Overwrites both.
  Tridiagonal(Index side, double* diagonal, double* coupling)
      : side_(side), diagonal_(diagonal), coupling_(coupling) {
    rotations.reserve(std::min<Index>(2 * side * side, 1 << 16));
    // The reduction has already left errors of this size.
    for (Index i = 0; i < side; ++i)
      floor_ = std::max({floor_, 1e-17 * std::abs(diagonal[i]), 1e-17 * std::abs(coupling[i])});
  }

  // Returns how many places at the start of the diagonal then hold eigenvalues. They include all above `cut`.
  Index split_off(double cut) {
    // Aiming costs as much as finding so many others would, and may fail where a vector hardly reaches the
    // start.
    constexpr Index kOthersPerAim = 3, kMostAims = 3;
    Index first = 0, aims = 0;
    for (Index wanted = count_above(cut, 0, side_); wanted > 0 && first < side_;) {
      Index last = first;
      while (last + 1 < side_ && !splits_after(last)) ++last;
      if (last > first) {
        require(static_cast<Index>(sweeps.size()) < 60 * side_, "The eigendecomposition did not converge.");
        if (sweeps.size() % 64 == 63) check_interrupt();
        const double shift = wilkinson_shift(first);
        const bool aims_now = shift <= cut && kOthersPerAim * wanted < last - first && aims++ < kMostAims;
        chase(first, last, aims_now ? near_largest(cut, first, last + 1) : shift);
        continue;
      }
      aims = 0;
      // One at the cut may have been counted otherwise before.
      if (diagonal_[first++] > cut && --wanted == 0) wanted = count_above(cut, first, side_);
    }
    return first;
  }

  std::vector<Rotation> rotations;
  std::vector<Sweep> sweeps;

 private:
  bool splits_after(Index i) const {
    return std::abs(coupling_[i]) <= floor_ + 1e-16 * (std::abs(diagonal_[i]) + std::abs(diagonal_[i + 1]));
  }

  // By Sylvester's law, the positive pivots of the matrix less the cut.
  Index count_above(double cut, Index first, Index end) const {
    if (cut == -INFINITY) return end - first;
    Index count = 0;
    double passed = 0;
    for (Index i = first; i < end; ++i) {
      double pivot = diagonal_[i] - cut - passed;
      if (std::abs(pivot) < 1e-200) pivot = -1e-200;
      count += pivot > 0;
      passed = coupling_[i] * coupling_[i] / pivot;
    }
    return count;
  }

  // By bisection, between `low` and Gershgorin's bound. Each step tries several cuts, whose divisions
  // overlap.
  double near_largest(double low, Index first, Index end) const {
    constexpr int kCuts = 7, kSteps = 3;
    double high = low;
    for (Index i = first; i < end; ++i)
      high = std::max(high,
                      diagonal_[i] + std::abs(coupling_[i]) + (i > first ? std::abs(coupling_[i - 1]) : 0));
    double width = high - low;
    for (int step = 0; step < kSteps; ++step) {
      width /= kCuts + 1;
      // A cut lies above every eigenvalue if all its pivots are negative.
      double passed[kCuts + 1] = {}, largest[kCuts + 1] = {};
      for (Index i = first; i < end; ++i) {
        for (int k = 0; k <= kCuts; ++k) {
          const double pivot = diagonal_[i] - (low + (k + 1) * width) - passed[k];
          largest[k] = std::max(largest[k], pivot);
          passed[k] = coupling_[i] * coupling_[i] / std::min(pivot, -1e-200);
        }
      }
      low += width * std::count_if(largest, largest + kCuts, [](double pivot) { return pivot > 0; });
    }
    return low + width / 2;
  }

  // The eigenvalue of the leading 2 x 2 block that is nearer to its first entry.
  double wilkinson_shift(Index first) const {
    const double ratio = (diagonal_[first + 1] - diagonal_[first]) / (2 * coupling_[first]);
    return diagonal_[first] - coupling_[first] / (ratio + std::copysign(std::sqrt(1 + ratio * ratio), ratio));
  }

  // One step on the unreduced block from `first` to `last`: a bulge is chased upwards by plane rotations.
  // Each waits for the one before, so the root and the division are taken side by side.
  void chase(Index first, Index last, double shift) {
    double *diagonal = diagonal_, *coupling = coupling_;
    const std::size_t earlier = rotations.size();
    rotations.resize(earlier + last - first);
    Rotation* record = &rotations[earlier];
    double pivot = diagonal[last] - shift, sine = 1, cosine = 1, moved = 0;
    Index place = last;
    for (; place > first; --place) {
      const double bulge = sine * coupling[place - 1], carried = cosine * coupling[place - 1];
      const double upper = diagonal[place] - moved, square = pivot * pivot + bulge * bulge;
      // The block has split by itself.
      if (square < 1e-200) break;
      const double length = std::sqrt(square), inverse = 1 / square;
      const double turned = (diagonal[place - 1] - upper) * bulge + 2 * carried * pivot;
      coupling[place] = length;
      sine = (bulge * inverse) * length;
      cosine = (pivot * inverse) * length;
      moved = (bulge * turned) * inverse;
      diagonal[place] = upper + moved;
      pivot = (pivot * turned) * inverse - carried;
      *record++ = {cosine, sine};
    }
    diagonal[place] -= moved;
    coupling[place] = place == first ? pivot : 0;
    coupling[last] = 0;
    rotations.resize(earlier + last - place);
    sweeps.push_back({place, last - place});
  }

  Index side_;
  double *diagonal_, *coupling_, floor_ = 0;
};

}  // namespace

void symmetric_eigen(const Matrix& symmetric, Vector& values, Matrix& vectors, double cut) {
  const Index n = symmetric.cols(), height = padded(n), widest = kWidestEigenBlock * loops->lanes;
  Vector storage = Vector::Zero(height * (n + 2 + widest) + 8);
  double *matrix = on_cache_line(storage.data()), *diagonal = matrix + height * n,
         *coupling = diagonal + height, *block = coupling + height;
  double largest = 0, zero = 0;
  for (Index j = 0; j < n; ++j) {
    const auto column = symmetric.col(j).tail(n - j);
    largest = std::max(largest, column.cwiseAbs().maxCoeff()), zero += (0 * column).sum();
  }
  require(zero == 0, kOverflow);
  const double scale = largest > 0 ? largest : 1;
  for (Index j = 0; j < n; ++j) {
    for (Index i = j; i < n; ++i) matrix[i + j * height] = matrix[j + i * height] = symmetric(i, j) / scale;
  }
  loops->tridiagonalize(n, height, matrix, diagonal, coupling, block);
  std::reverse(diagonal, diagonal + n);
  std::reverse(coupling, coupling + std::max<Index>(n - 1, 0));
  Tridiagonal reduced(n, diagonal, coupling);

  std::vector<Index> places;
  for (Index place = reduced.split_off(cut / scale); place-- > 0;) {
    if (diagonal[place] > cut / scale) places.push_back(place);
  }
  std::sort(places.begin(), places.end(), [&](Index a, Index b) { return diagonal[a] < diagonal[b]; });
  const auto count = static_cast<Index>(places.size());
  values.resize(count), vectors.resize(n, count);
  const EigenSteps steps{matrix,
                         n,
                         height,
                         reduced.rotations.data(),
                         reduced.sweeps.data(),
                         static_cast<Index>(reduced.rotations.size()),
                         static_cast<Index>(reduced.sweeps.size())};
  for (Index first = 0; first < count; first += widest) {
    if (first) check_interrupt();
    const Index taken = std::min(widest, count - first), width = padded(taken);
    std::fill_n(block, n * width, 0.0);
    for (Index j = 0; j < taken; ++j) block[(n - 1 - places[first + j]) * width + j] = 1;
    loops->transform_vectors(steps, width / loops->lanes, block);
    for (Index j = 0; j < taken; ++j) {
      values[first + j] = scale * diagonal[places[first + j]];
      for (Index i = 0; i < n; ++i) vectors(i, first + j) = block[i * width + j];
    }
  }
  require(values.allFinite(), kOverflow);
}

}  // namespace groupmtl
