#include "penalties/aligned_layers.hpp"

#include <algorithm>
#include <cmath>
#include <complex>

#include "support/linalg.hpp"

namespace groupmtl {
namespace {

// An analytic function of x + ih, for a tiny h, carries h times its derivative in its imaginary part.
using Stepped = std::complex<double>;

struct Chain {
  Stepped gain, cost;
};

Chain follow(const LayerStrengths& strengths, Stepped square, double* each_gain = nullptr) {
  const Index last = strengths.lams.size() - 1;
  Stepped pull = strengths.beta * square;
  Chain chain{1, pull / 2.0};
  for (Index k = 0; k < last; ++k) {
    const double gamma = strengths.gammas[k];
    const Stepped held = strengths.lams[k] * square, gain = (pull + held) / (gamma + held);
    chain.cost += held * (1.0 - gain) * (1.0 - gain) / 2.0 + gamma * gain;
    chain.gain *= gain;
    pull = gain * (gamma * (gamma / (gamma + held)) + pull * (held / (gamma + held)));
    square *= gain * gain;
    if (each_gain) each_gain[k] = gain.real();
  }
  // As in SelfExpressionPenalty.
  const double gamma = strengths.gammas[last];
  const Stepped held = strengths.lams[last] * square;
  if (gamma > 0) chain.cost += held.real() > gamma ? gamma * (1.0 - gamma / held / 2.0) : held / 2.0;
  return chain;
}

}  // namespace

bool AlignedLayers::has_minimum() const {
  return strengths_.beta + strengths_.lams[0] > 0 &&
         (strengths_.gammas.head(strengths_.gammas.size() - 1).array() > 0).all();
}

Vector AlignedLayers::gains(double input) const {
  Vector each = Vector::Ones(strengths_.lams.size() - 1);
  if (has_minimum()) follow(strengths_, input * input, each.data());
  return each;
}

double AlignedLayers::input_for(double output) const {
  // Beyond this gain either way, the strengths are too far apart for the descent to mind where it starts.
  constexpr double kWidestGain = 1e8;
  constexpr int kHalvings = 30;
  if (!has_minimum()) return output;
  double input = output, factor = kWidestGain;
  for (int i = 0; i < kHalvings; ++i) {
    factor = std::sqrt(factor);
    input = input * follow(strengths_, input * input).gain.real() < output ? input * factor : input / factor;
  }
  return input;
}

double AlignedLayers::forward(MatrixView W, MatrixSlot out) {
  spectrum_.decompose(W);
  const Vector& squares = spectrum_.squares();
  const double step = 1e-30 * std::max(squares.size() ? squares.maxCoeff() : 0, 1e-200);
  gains_.resizeLike(squares), slopes_.resizeLike(squares), weights_.resizeLike(squares);
  double cost = 0;
  for (Index i = 0; i < squares.size(); ++i) {
    const Chain chain = follow(strengths_, {squares[i], step});
    gains_[i] = chain.gain.real();
    slopes_[i] = chain.gain.imag() / step;
    weights_[i] = 2 * chain.cost.imag() / step;
    cost += chain.cost.real();
  }
  const Matrix& basis = spectrum_.basis();
  mixer_ = product(Matrix(basis * gains_.asDiagonal()), transposed(basis));
  spectrum_.on_rows() ? multiply(out, mixer_, W) : multiply(out, W, mixer_);
  return cost;
}

// For W_m = g(WW') W, with WW' = Q diag(x) Q' and upstream gradient G, the gradient in W is
//
//     g(WW') G + Q (K o Q'(GW' + WG')Q) Q' W,     K_ij = (g_i - g_j) / (x_i - x_j).
void AlignedLayers::backward(MatrixView W, MatrixView upstream, MatrixSlot gradient) {
  // Nearer than this share, the mean of two slopes is more accurate than the quotient.
  constexpr double kNear = 1e-5;
  const bool on_rows = spectrum_.on_rows();
  const Matrix& basis = spectrum_.basis();
  const Vector& squares = spectrum_.squares();
  const Index side = squares.size();
  cross_.resize(side, side), rotated_.resize(side, side);
  multiply(cross_, Factor(upstream, !on_rows), Factor(W, on_rows));
  multiply(rotated_, cross_, basis);
  multiply(cross_, transposed(basis), rotated_);
  for (Index j = 0; j < side; ++j) {
    cross_(j, j) = 2 * slopes_[j] * cross_(j, j) + weights_[j];
    for (Index i = j + 1; i < side; ++i) {
      const double apart = squares[i] - squares[j];
      const double divided =
          apart > kNear * squares[i] ? (gains_[i] - gains_[j]) / apart : (slopes_[i] + slopes_[j]) / 2;
      cross_(i, j) = cross_(j, i) = divided * (cross_(i, j) + cross_(j, i));
    }
  }
  multiply(rotated_, basis, cross_);
  multiply(cross_, rotated_, transposed(basis));
  on_rows ? multiply(gradient, mixer_, upstream) : multiply(gradient, upstream, mixer_);
  on_rows ? add_product(gradient, cross_, W) : add_product(gradient, W, cross_);
}

// With the output fixed, the input [a -t; t b] costs gamma (g_a + g_b) ab / (ab + t^2) in Z and L, and s t^2
// more in its own squares, where s a^2 = g_a (gamma + lam a^2) by the chain. That holds while Z and L stay
// semidefinite, which is up to t = |a - b| sqrt(g_a g_b) / (g_a + g_b).
Vector gains_from_turning(const Vector& inputs, const Vector& gains, double lam, double gamma) {
  const Vector stiffness = gains.array() * (gamma / inputs.array().square() + lam);
  Vector most = Vector::Zero(inputs.size());
  for (Index i = 0; i < inputs.size(); ++i) {
    for (Index j = 0; j < inputs.size(); ++j) {
      const double both = gains[i] + gains[j], turn = (inputs[i] - inputs[j]) / both;
      const double slope = gamma * both / (inputs[i] * inputs[j]) - (stiffness[i] + stiffness[j]) / 2;
      most[i] = std::max(most[i], slope * turn * turn * gains[i] * gains[j]);
    }
  }
  return most;
}

}  // namespace groupmtl
