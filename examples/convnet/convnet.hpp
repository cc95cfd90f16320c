// The network of convnet.py, written by hand with Eigen, for inference.
//
// All that statedict needs is the STATEDICT_FIELDS line in each struct: the members that it lists
// have the names of PyTorch's attributes. They are sized here, so a file of other shapes is
// refused.
#pragma once

#include <Eigen/Core>
#include <array>
#include <cmath>
#include <cstdint>
#include <unsupported/Eigen/CXX11/Tensor>

#include "statedict/eigen.hpp"
#include "statedict/statedict.hpp"

namespace convnet {

using Eigen::Index;
/// [batch, channel, height, width].
using Images = Eigen::Tensor<float, 4, Eigen::RowMajor>;
/// [batch, feature].
using Features = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// With stride 1 and no padding.
struct Conv2d {
  Eigen::Tensor<float, 4, Eigen::RowMajor> weight;  // [out, in, height, width]
  Eigen::VectorXf bias;
  STATEDICT_FIELDS(Conv2d, weight, bias)

  Conv2d(Index in, Index out, Index height, Index width)
      : weight(out, in, height, width), bias(Eigen::VectorXf::Zero(out)) {
    weight.setZero();
  }

  [[nodiscard]] Images forward(const Images& x) const {
    Images y(x.dimension(0), weight.dimension(0), x.dimension(2) - weight.dimension(2) + 1,
             x.dimension(3) - weight.dimension(3) + 1);
    for (Index n = 0; n < y.dimension(0); ++n) {
      for (Index out = 0; out < y.dimension(1); ++out) {
        for (Index row = 0; row < y.dimension(2); ++row) {
          for (Index col = 0; col < y.dimension(3); ++col) {
            y(n, out, row, col) = bias[out] + window(x, n, out, row, col);
          }
        }
      }
    }
    return y;
  }

 private:
  // The kernel `out` times the part of image `n` whose corner is at `row` and `col`.
  [[nodiscard]] float window(const Images& x, Index n, Index out, Index row, Index col) const {
    float sum = 0;
    for (Index in = 0; in < weight.dimension(1); ++in) {
      for (Index i = 0; i < weight.dimension(2); ++i) {
        for (Index j = 0; j < weight.dimension(3); ++j) {
          sum += weight(out, in, i, j) * x(n, in, row + i, col + j);
        }
      }
    }
    return sum;
  }
};

struct BatchNorm2d {
  Eigen::VectorXf weight, bias, running_mean, running_var;
  std::int64_t num_batches_tracked = 0;
  float eps = 1e-5F;  // Not in a state_dict, so not listed.
  STATEDICT_FIELDS(BatchNorm2d, weight, bias, running_mean, running_var, num_batches_tracked)

  explicit BatchNorm2d(Index channels)
      : weight(Eigen::VectorXf::Ones(channels)),
        bias(Eigen::VectorXf::Zero(channels)),
        running_mean(bias),
        running_var(weight) {}

  [[nodiscard]] Images forward(Images x) const {
    const Index pixels = x.dimension(2) * x.dimension(3);
    for (Index n = 0; n < x.dimension(0); ++n) {
      for (Index c = 0; c < x.dimension(1); ++c) {
        Eigen::Map<Eigen::ArrayXf> plane(&x(n, c, 0, 0), pixels);
        plane = (plane - running_mean[c]) / std::sqrt(running_var[c] + eps) * weight[c] + bias[c];
      }
    }
    return x;
  }
};

struct Linear {
  Eigen::MatrixXf weight;  // [out, in]. It is column-major; a load goes by index, not by address.
  Eigen::RowVectorXf bias;
  STATEDICT_FIELDS(Linear, weight, bias)

  Linear(Index in, Index out)
      : weight(Eigen::MatrixXf::Zero(out, in)), bias(Eigen::RowVectorXf::Zero(out)) {}

  [[nodiscard]] Features forward(const Features& x) const {
    return x.lazyProduct(weight.transpose()).rowwise() + bias;
  }
};

inline Features flatten(const Images& x) {
  return Eigen::Map<const Features>(x.data(), x.dimension(0), x.size() / x.dimension(0));
}

inline Features relu(const Features& x) { return x.cwiseMax(0.0F); }

inline Features log_softmax(Features x) {
  for (auto row : x.rowwise()) {
    row.array() -= row.maxCoeff();
    row.array() -= std::log(row.array().exp().sum());
  }
  return x;
}

struct ConvBlock {
  Conv2d conv;
  BatchNorm2d norm;
  STATEDICT_FIELDS(ConvBlock, conv, norm)

  ConvBlock(Index in, Index out) : conv(in, out, 3, 2), norm(out) {}

  [[nodiscard]] Images forward(const Images& x) const { return norm.forward(conv.forward(x)); }
};

/// Gives the log-probabilities of 10 classes for each image of [2, 9, 6].
struct ConvNet {
  std::array<ConvBlock, 2> conv_blocks{ConvBlock(2, 4), ConvBlock(4, 6)};
  BatchNorm2d norm1{6};
  Linear fc1{120, 12};
  Linear fc2{12, 10};
  STATEDICT_FIELDS(ConvNet, conv_blocks, norm1, fc1, fc2)

  [[nodiscard]] Features forward(Images x) const {
    for (const ConvBlock& block : conv_blocks) x = block.forward(x);
    const Features hidden = relu(fc1.forward(flatten(norm1.forward(x))));
    return log_softmax(fc2.forward(hidden));
  }
};

/// What convnet.py saves as reference.pt. A member that is left empty takes the file's shape.
struct Reference {
  Images input;
  Features output;
  STATEDICT_FIELDS(Reference, input, output)
};

}  // namespace convnet
