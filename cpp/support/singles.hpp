// Small matrices in single precision, for work that needs only a few digits. Columns are padded with zeros to
// whole vectors.
#pragma once

#include "support/linalg.hpp"

namespace groupmtl {

inline Index padded_singles(Index length) {
  return (length + loops->single_lanes - 1) & -loops->single_lanes;
}

// Zeros that start a cache line.
class SingleMatrix {
 public:
  using Map = Eigen::Map<Eigen::MatrixXf>;
  SingleMatrix(Index height, Index cols)
      : storage_(Eigen::VectorXf::Zero(height * cols + 16)),
        map_(on_cache_line(storage_.data()), height, cols) {}
  SingleMatrix(SingleMatrix&&) = default;

  Map& operator*() { return map_; }
  Map* operator->() { return &map_; }
  float* column(Index j) { return map_.data() + j * map_.rows(); }

 private:
  Eigen::VectorXf storage_;
  Map map_;
};

// Products of matrices that all have one height. `out` has `cols` columns, and `left` has `depth`.
class SingleProducts {
 public:
  explicit SingleProducts(Index height) : height_(height) {}

  // out = left * right, or += if it `adds`.
  void plain(float* out, Index cols, Index depth, const float* left, const float* right,
             bool adds = false) const {
    loops->add_single_product({out, left, right, height_, cols, depth, 1, height_, !adds});
  }
  // out = left * right'
  void across(float* out, Index cols, Index depth, const float* left, const float* right) const {
    loops->add_single_product({out, left, right, height_, cols, depth, height_, 1, true});
  }

 private:
  Index height_;
};

}  // namespace groupmtl
