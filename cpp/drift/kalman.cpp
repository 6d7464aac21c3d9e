#include "drift/kalman.hpp"

#include <algorithm>
#include <cmath>

#include "support/parallel.hpp"

namespace groupmtl {
namespace {

using Eigen::Matrix3d;
using Eigen::Vector3d;
using States = Eigen::Matrix<double, Eigen::Dynamic, 3>;  // a row for each variable

constexpr Index kPieces = 64;  // of the series, for the threads to share

// The state is (the rough part, the smooth part, its slope times its range), and the path their first two.
const Vector3d kPath(1, 1, 0);

class Transitions {
 public:
  explicit Transitions(const DriftProcess& process) : process_(process) {}

  // Most gaps are the last one again, but for rounding.
  const Matrix3d& over(double gap) {
    if (std::abs(gap - gap_) > 1e-12 * gap) {
      const double v = std::min(gap / process_.smooth_range, 1e3), decay = std::exp(-v);
      matrix_ << std::exp(-gap / process_.rough_range), 0, 0, 0, decay * (1 + v), decay * v, 0, -decay * v,
          decay * (1 - v);
      gap_ = gap;
    }
    return matrix_;
  }

 private:
  DriftProcess process_;
  double gap_ = 0;
  Matrix3d matrix_ = Matrix3d::Identity();
};

// Filters several variables at once, which share the covariances.
class Filter {
 public:
  Filter(const Panel& panel, Index width)
      : panel_(panel),
        transitions_(panel.process),
        stationary_(Vector3d(panel.process.rough, panel.process.smooth, panel.process.smooth).asDiagonal()),
        states_(width, 3) {}

  // Replaces a row's values by what the earlier rows of its series do not foretell of them.
  void innovate(Index row, bool is_first, VectorSlot values) {
    if (is_first) {
      states_.setZero();
      explained_.setZero();
    }
    const Matrix3d& a = transitions_.over(is_first ? 0 : panel_.times[row] - panel_.times[row - 1]);
    explained_ = a * explained_ * a.transpose();
    covariances = (stationary_ - explained_) * kPath;
    variance = std::max(covariances.dot(kPath), 0.0);
    growth = 1 + panel_.precisions[row] * variance;
    precision = panel_.precisions[row] / growth;
    const Vector3d gain = precision * covariances;
    explained_ += gain * covariances.transpose();
    for (Index j = 0; j < values.size(); ++j) {
      const double rough = a(0, 0) * states_(j, 0),
                   smooth = a(1, 1) * states_(j, 1) + a(1, 2) * states_(j, 2),
                   slope = a(2, 1) * states_(j, 1) + a(2, 2) * states_(j, 2);
      const double innovation = values[j] -= rough + smooth;
      states_(j, 0) = rough + gain[0] * innovation;
      states_(j, 1) = smooth + gain[1] * innovation;
      states_(j, 2) = slope + gain[2] * innovation;
    }
  }

  // Before the last row was seen: the covariances of the state with the path, and the path's variance; the
  // innovation's precision, and its variance over the noise's.
  Vector3d covariances;
  double variance = 0, precision = 0, growth = 1;

 private:
  const Panel& panel_;
  Transitions transitions_;
  Matrix3d stationary_, explained_;  // the state's covariance is their difference
  States states_;
};

// Calls work(a piece's first series, the one after its last).
template <class Work>
void for_pieces(const Panel& panel, double flops_per_row, const Work& work) {
  const Index count = panel.n_series(), pieces = std::min(kPieces, count);
  parallel_for(pieces, flops_per_row * panel.times.size(),
               [&](Index piece) { work(piece * count / pieces, (piece + 1) * count / pieces); });
}

}  // namespace

Whitened drift_whiten(const Panel& panel, MatrixView values) {
  Whitened found{values, 0};
  Vector logs = Vector::Zero(panel.n_series());
  for_pieces(panel, 20.0 * values.rows() + 200, [&](Index first, Index last) {
    Filter filter(panel, values.rows());
    for (Index series = first; series < last; ++series) {
      for (Index row = panel.starts[series]; row < panel.starts[series + 1]; ++row) {
        filter.innovate(row, row == panel.starts[series], found.values.col(row));
        found.values.col(row) /= std::sqrt(filter.growth);
        logs[series] += std::log(filter.growth);
      }
    }
  });
  found.log_determinant = logs.sum();
  return found;
}

// With W the own variables whitened, the determinant gains that of I + W'W, and the products are the Schur
// complement of that block in the Gram matrix of (W, others).
DriftLikelihoods drift_likelihoods(const Panel& panel, MatrixView own, MatrixView others) {
  const Index q = own.rows(), k = others.rows(), width = q + k;
  DriftLikelihoods found{Vector(panel.n_series()), Matrix(k * k, panel.n_series())};
  for_pieces(panel, 3.0 * width * width + 200, [&](Index first, Index last) {
    Filter filter(panel, width);
    Matrix gram(width, width);
    Vector values(width);
    for (Index series = first; series < last; ++series) {
      double log_determinant = 0, product = 1;  // which spares most of the logarithms
      const auto multiply = [&](double factor) {
        if ((product *= factor) < 1e100) return;
        log_determinant += std::log(product);
        product = 1;
      };
      gram.setZero();
      gram.diagonal().head(q).setOnes();
      for (Index row = panel.starts[series]; row < panel.starts[series + 1]; ++row) {
        for (Index j = 0; j < q; ++j) values[j] = own(j, row);
        for (Index j = 0; j < k; ++j) values[q + j] = others(j, row);
        filter.innovate(row, row == panel.starts[series], values);
        multiply(filter.growth);
        for (Index j = 0; j < width; ++j)
          for (Index i = j; i < width; ++i) gram(i, j) += filter.precision * values[j] * values[i];
      }
      for (Index pivot = 0; pivot < q; ++pivot) {
        const double size = std::max(gram(pivot, pivot), 1.0);
        multiply(size);
        for (Index j = pivot + 1; j < width; ++j) {
          const double ratio = gram(j, pivot) / size;
          for (Index i = j; i < width; ++i) gram(i, j) -= gram(i, pivot) * ratio;
        }
      }
      found.log_determinants[series] = log_determinant + std::log(product);
      for (Index j = 0; j < k; ++j)
        for (Index i = 0; i < k; ++i)
          found.products(j * k + i, series) = gram(q + std::max(i, j), q + std::min(i, j));
    }
  });
  return found;
}

// The backward pass carries the gradient r of the later rows' log likelihood in the predicted state, and
// minus its Hessian N. With g the state's covariances with the path, that moves by g'r and its variance falls
// by g'Ng. No covariance is inverted, so repeated times and vanishing variances need no care.
DriftPosterior drift_smooth(const Panel& panel, MatrixView values,
                            const std::vector<std::uint8_t>& is_wanted) {
  const Index width = values.rows();
  std::vector<Index> places(is_wanted.size() + 1, 0);
  for (std::size_t row = 0; row < is_wanted.size(); ++row) places[row + 1] = places[row] + !!is_wanted[row];
  DriftPosterior posterior{Matrix(width, places.back()), Vector(places.back())};
  for_pieces(panel, 40.0 * width + 400, [&](Index first, Index last) {
    Filter filter(panel, width);
    Transitions transitions(panel.process);
    States gradients(width, 3);
    Vector pulls(width);
    for (Index series = first; series < last; ++series) {
      const Index start = panel.starts[series], count = panel.starts[series + 1] - start;
      if (places[start] == places[start + count]) continue;
      Matrix innovations(width, count), steps(4, count);
      for (Index i = 0; i < count; ++i) {
        const Index row = start + i, place = places[row];
        auto current = innovations.col(i);
        current = values.col(row);
        if (is_wanted[row]) posterior.means.col(place) = current;
        filter.innovate(row, i == 0, current);
        steps.col(i) << filter.covariances, filter.precision;
        if (is_wanted[row]) posterior.means.col(place) -= current;
      }
      gradients.setZero();
      Matrix3d curvature = Matrix3d::Zero();
      for (Index i = count - 1; i >= 0; --i) {
        const Index row = start + i;
        const Vector3d g = steps.col(i).head<3>();
        const double precision = steps(3, i);
        const Matrix3d kept = Matrix3d::Identity() - precision * g * kPath.transpose();
        pulls = precision * (innovations.col(i) - gradients.lazyProduct(g));
        gradients.leftCols<2>().colwise() += pulls;
        curvature = precision * kPath * kPath.transpose() + kept.transpose() * curvature * kept;
        if (is_wanted[row]) {
          posterior.means.col(places[row]) += gradients.lazyProduct(g);
          posterior.variances[places[row]] = std::max(g.dot(kPath) - g.dot(curvature * g), 0.0);
        }
        const Matrix3d& a = transitions.over(i ? panel.times[row] - panel.times[row - 1] : 0);
        for (Index j = 0; j < width; ++j) gradients.row(j) = (gradients.row(j) * a).eval();
        curvature = a.transpose() * curvature * a;
      }
    }
  });
  return posterior;
}

}  // namespace groupmtl
