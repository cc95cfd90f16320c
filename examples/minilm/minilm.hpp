// sentence-transformers/all-MiniLM-L6-v2, a BERT encoder, ported to Eigen.
//
// The structs began as the output of `statedict scaffold model.safetensors`. Their members are
// empty, and take their shapes from the file.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <string>
#include <vector>

#include "statedict/eigen.hpp"

namespace minilm {

using Eigen::Index;
/// A row for each token of each sentence: PyTorch's [sentence, token, feature], with two axes
/// merged.
using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
/// [sentence, token].
using Ids = Eigen::Matrix<std::int64_t, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// From config.json; weights don't tell these.
constexpr Index kHeads = 12;
constexpr float kEpsilon = 1e-12F;

/// Follows the forward pass down the modules, and checks what each returns. Without a trace it does
/// nothing.
struct Probe {
  statedict::Trace* trace = nullptr;
  std::string layer = {};

  Probe operator[](const std::string& child) const {
    return trace == nullptr ? Probe() : Probe{trace, layer.empty() ? child : layer + "." + child};
  }
  Matrix operator()(Matrix output) const {
    if (trace != nullptr) trace->check(layer, output);
    return output;
  }
};

struct Linear {
  Matrix weight;  // [out, in]
  Eigen::RowVectorXf bias;
  STATEDICT_FIELDS(Linear, weight, bias)

  [[nodiscard]] Matrix forward(const Matrix& x, const Probe& probe) const {
    Matrix y = x * weight.transpose();
    y.rowwise() += bias;
    return probe(std::move(y));
  }
};

struct LayerNorm {
  Eigen::RowVectorXf weight, bias;
  STATEDICT_FIELDS(LayerNorm, weight, bias)

  [[nodiscard]] Matrix forward(Matrix x, const Probe& probe) const {
    for (auto row : x.rowwise()) {
      row.array() -= row.mean();
      const float variance = row.squaredNorm() / static_cast<float>(row.size());
      row = row.cwiseProduct(weight) / std::sqrt(variance + kEpsilon) + bias;
    }
    return probe(std::move(x));
  }
};

struct Embedding {
  Matrix weight;  // [id, feature]
  STATEDICT_FIELDS(Embedding, weight)

  [[nodiscard]] Matrix forward(const Ids& ids, const Probe& probe) const {
    Matrix y(ids.size(), weight.cols());
    for (Index i = 0; i < ids.size(); ++i) y.row(i) = weight.row(ids.data()[i]);
    return probe(std::move(y));
  }
};

/// What the tokenizer makes of a batch of sentences.
struct Tokens {
  Ids input_ids, token_type_ids, attention_mask;
  STATEDICT_FIELDS(Tokens, input_ids, token_type_ids, attention_mask)
};

struct Embeddings {
  Embedding words, types, positions;
  LayerNorm norm;
  static void statedict_fields(auto& self, auto& field) {
    field("word_embeddings", self.words);
    field("token_type_embeddings", self.types);
    field("position_embeddings", self.positions);
    field("LayerNorm", self.norm);
  }

  [[nodiscard]] Matrix forward(const Tokens& tokens, const Probe& probe) const {
    const Index length = tokens.input_ids.cols();
    Matrix x = words.forward(tokens.input_ids, probe["word_embeddings"]);
    x += types.forward(tokens.token_type_ids, probe["token_type_embeddings"]);
    const Matrix places = probe["position_embeddings"](positions.weight.topRows(length));
    for (Index first = 0; first < x.rows(); first += length) x.middleRows(first, length) += places;
    return probe(norm.forward(std::move(x), probe["LayerNorm"]));
  }
};

struct SelfAttention {
  Linear query, key, value;
  STATEDICT_FIELDS(SelfAttention, query, key, value)

  [[nodiscard]] Matrix forward(const Matrix& x, const Ids& mask, const Probe& probe) const {
    const Matrix queries = query.forward(x, probe["query"]);
    const Matrix keys = key.forward(x, probe["key"]);
    const Matrix values = value.forward(x, probe["value"]);
    const Index length = mask.cols();
    const Index width = x.cols() / kHeads;
    Matrix y(x.rows(), x.cols());
    for (Index sentence = 0; sentence < mask.rows(); ++sentence) {
      for (Index head = 0; head < kHeads; ++head) {
        const auto part = [&](auto& all) {
          return all.block(sentence * length, head * width, length, width);
        };
        Matrix scores = part(queries).lazyProduct(part(keys).transpose());
        scores /= std::sqrt(static_cast<float>(width));
        for (Index token = 0; token < length; ++token) {
          if (mask(sentence, token) != 0) continue;
          scores.col(token).setConstant(std::numeric_limits<float>::lowest());
        }
        for (auto row : scores.rowwise()) {
          row = (row.array() - row.maxCoeff()).exp();
          row /= row.sum();
        }
        part(y) = scores.lazyProduct(part(values));
      }
    }
    return probe(std::move(y));
  }
};

/// Projects, adds the residual and normalizes.
struct Output {
  Linear dense;
  LayerNorm norm;
  static void statedict_fields(auto& self, auto& field) {
    field("dense", self.dense);
    field("LayerNorm", self.norm);
  }

  [[nodiscard]] Matrix forward(const Matrix& x, const Matrix& residual, const Probe& probe) const {
    return probe(norm.forward(dense.forward(x, probe["dense"]) + residual, probe["LayerNorm"]));
  }
};

// The exact one. The approximation with tanh is off by up to 5e-4, which the trace would show.
inline float gelu(float x) { return x * (1 + std::erf(x / std::numbers::sqrt2_v<float>)) / 2; }

struct Layer {
  SelfAttention attention;
  Output attention_output;
  Linear intermediate;
  Output output;
  static void statedict_fields(auto& self, auto& field) {
    field("attention.self", self.attention);
    field("attention.output", self.attention_output);
    field("intermediate.dense", self.intermediate);
    field("output", self.output);
  }

  [[nodiscard]] Matrix forward(const Matrix& x, const Ids& mask, const Probe& probe) const {
    const Matrix mixed = attention.forward(x, mask, probe["attention.self"]);
    const Matrix attended = attention_output.forward(mixed, x, probe["attention.output"]);
    const Matrix wide =
        intermediate.forward(attended, probe["intermediate.dense"]).unaryExpr(&gelu);
    return probe(output.forward(probe["intermediate"](wide), attended, probe["output"]));
  }
};

/// The file's `pooler` is left unused, as it is by sentence-transformers.
struct MiniLM {
  Embeddings embeddings;
  std::vector<Layer> layers;
  static void statedict_fields(auto& self, auto& field) {
    field("embeddings", self.embeddings);
    field("encoder.layer", self.layers);
  }

  /// A row of length 1 for each sentence: the mean of its tokens' features, normalized.
  [[nodiscard]] Matrix embed(const Tokens& tokens, const Probe& probe = {}) const {
    const Ids& mask = tokens.attention_mask;
    Matrix x = embeddings.forward(tokens, probe["embeddings"]);
    for (std::size_t i = 0; i < layers.size(); ++i) {
      x = layers[i].forward(x, mask, probe["encoder.layer"][std::to_string(i)]);
    }
    x = probe(std::move(x));

    Matrix sentences = Matrix::Zero(mask.rows(), x.cols());
    for (Index i = 0; i < mask.size(); ++i) {
      if (mask.data()[i] != 0) sentences.row(i / mask.cols()) += x.row(i);
    }
    for (auto row : sentences.rowwise()) row.normalize();
    return probe["embedding"](std::move(sentences));
  }
};

}  // namespace minilm
