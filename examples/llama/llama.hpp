// A Llama decoder on Eigen, with a KV cache, fused QKV and a tied head.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "statedict/eigen.hpp"

namespace llama {

namespace sd = statedict;
using Eigen::Index;
/// A row for each token.
using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Tokens = std::vector<std::int64_t>;

struct Config {
  Index num_attention_heads = 0;
  Index num_key_value_heads = 0;
  Index hidden_size = 0;
  float rms_norm_eps = 0;
  float rope_theta = 0;
  STATEDICT_FIELDS(Config, num_attention_heads, num_key_value_heads, hidden_size, rms_norm_eps,
                   rope_theta)

  // Other decoders differ in these, and no file records them. The defaults are Llama's.
  bool pairs_are_adjacent = false;  ///< RoPE turns (0, 1), (2, 3), ... and not (0, n/2), ...
  bool heads_take_turns = false;    ///< Head h reads key head h % keys, and not h / group.
  bool is_causal = true;
  bool scales_scores = true;

  [[nodiscard]] Index head_size() const { return hidden_size / num_attention_heads; }
};

/// Follows the forward pass down the modules, and checks their values. Without a trace it does
/// nothing.
struct Probe {
  sd::Trace* trace = nullptr;
  std::string layer = {};

  Probe operator[](const std::string& child) const {
    return trace == nullptr ? Probe() : Probe{trace, layer.empty() ? child : layer + "." + child};
  }
  Matrix operator()(Matrix output) const {
    if (trace != nullptr) trace->check(layer, output);
    return output;
  }
  /// PyTorch has [head, token, feature] where we have [token, head, feature].
  void by_heads(const std::string& part, const Matrix& values, Index head_size) const {
    if (trace == nullptr) return;
    const sd::Shape shape = {values.rows(), values.cols() / head_size, head_size};
    trace->check(layer + part, sd::permuted(sd::shaped(values, shape), {1, 0, 2}));
  }
};

struct Linear {
  Matrix weight;
  STATEDICT_FIELDS(Linear, weight)

  Matrix operator()(const Matrix& x) const { return x * weight.transpose(); }
};

struct Norm {
  Eigen::RowVectorXf weight;
  STATEDICT_FIELDS(Norm, weight)

  Matrix operator()(Matrix x, const Config& config) const {
    for (auto row : x.rowwise()) {
      row = row.cwiseProduct(weight) /
            std::sqrt(row.squaredNorm() / static_cast<float>(row.size()) + config.rms_norm_eps);
    }
    return x;
  }
};

/// The cosines and sines for each token's position, each twice as transformers has them.
struct Rotation {
  Matrix cos, sin;

  Rotation(Index first, Index count, const Config& config)
      : cos(count, config.head_size()), sin(count, config.head_size()) {
    const Index half = config.head_size() / 2;
    for (Index i = 0; i < cos.size(); ++i) {
      const Index position = first + i / cos.cols();
      const float rate =
          1 / std::pow(config.rope_theta, static_cast<float>(i % half) / static_cast<float>(half));
      cos(i) = std::cos(static_cast<float>(position) * rate);
      sin(i) = std::sin(static_cast<float>(position) * rate);
    }
  }

  Matrix operator()(Matrix x, const Config& config) const {
    const Index half = config.head_size() / 2;
    for (Index token = 0; token < x.rows(); ++token) {
      for (Index pair = 0; pair < x.cols() / 2; ++pair) {
        const Index i = pair % half;
        const Index first = config.pairs_are_adjacent ? 2 * pair : 2 * pair - i;
        float& a = x(token, first);
        float& b = x(token, first + (config.pairs_are_adjacent ? 1 : half));
        std::tie(a, b) =
            std::pair(a * cos(token, i) - b * sin(token, i), b * cos(token, i) + a * sin(token, i));
      }
    }
    return x;
  }
};

/// One layer's keys and values, for all the tokens so far.
struct Cache {
  Matrix keys, values;

  void append(const Matrix& new_keys, const Matrix& new_values) {
    for (const auto& [all, more] : {std::pair(&keys, &new_keys), {&values, &new_values}}) {
      all->conservativeResize(all->rows() + more->rows(), more->cols());
      all->bottomRows(more->rows()) = *more;
    }
  }
};

inline Matrix attend(const Matrix& queries, const Cache& cache, const Config& config) {
  const Index size = config.head_size();
  const Index group = config.num_attention_heads / config.num_key_value_heads;
  Matrix out(queries.rows(), queries.cols());
  for (Index head = 0; head < config.num_attention_heads; ++head) {
    const Index shared = config.heads_take_turns ? head % config.num_key_value_heads : head / group;
    for (Index token = 0; token < queries.rows(); ++token) {
      const Index seen = cache.keys.rows() - (config.is_causal ? queries.rows() - 1 - token : 0);
      Eigen::RowVectorXf scores =
          queries.row(token)
              .segment(head * size, size)
              .lazyProduct(cache.keys.block(0, shared * size, seen, size).transpose());
      if (config.scales_scores) scores /= std::sqrt(static_cast<float>(size));
      scores = (scores.array() - scores.maxCoeff()).exp();
      out.row(token).segment(head * size, size) =
          scores.lazyProduct(cache.values.block(0, shared * size, seen, size)) / scores.sum();
    }
  }
  return out;
}

struct Attention {
  Linear qkv_proj, o_proj;
  STATEDICT_FIELDS(Attention, qkv_proj, o_proj)

  Matrix operator()(const Matrix& x, const Rotation& rotate, Cache& cache, const Config& config,
                    const Probe& probe) const {
    const Index size = config.head_size();
    const Index narrow = config.num_key_value_heads * size;
    const Matrix all = qkv_proj(x);
    const Matrix queries = rotate(probe["q_proj"](all.leftCols(x.cols())), config);
    const Matrix keys = rotate(probe["k_proj"](all.middleCols(x.cols(), narrow)), config);
    cache.append(keys, probe["v_proj"](all.rightCols(narrow)));
    probe["apply_rotary_pos_emb"].by_heads(":output.0", queries, size);
    probe["apply_rotary_pos_emb"].by_heads(":output.1", keys, size);
    const Matrix mixed = attend(queries, cache, config);
    probe["scaled_dot_product_attention"].by_heads("", mixed, size);
    return probe(probe["o_proj"](o_proj(mixed)));
  }
};

struct Mlp {
  Linear gate_proj, up_proj, down_proj;
  STATEDICT_FIELDS(Mlp, gate_proj, up_proj, down_proj)

  Matrix operator()(const Matrix& x, const Probe& probe) const {
    const Matrix gate = probe["gate_proj"](gate_proj(x));
    const Matrix open = probe["act_fn"](gate.array() / (1 + (-gate.array()).exp()));
    return probe(probe["down_proj"](down_proj(open.cwiseProduct(probe["up_proj"](up_proj(x))))));
  }
};

struct Layer {
  Norm input_layernorm, post_attention_layernorm;
  Attention self_attn;
  Mlp mlp;
  STATEDICT_FIELDS(Layer, input_layernorm, post_attention_layernorm, self_attn, mlp)
};

struct Model {
  Linear embedding;
  std::vector<Layer> layers;
  Norm norm;

  // The head is tied: it is the embedding, under a second name that the file need not have.
  static void statedict_fields(auto& self, auto& field) {
    field("model.embed_tokens", self.embedding);
    field("lm_head", self.embedding);
    field("model.layers", self.layers);
    field("model.norm", self.norm);
  }

  explicit Model(const sd::Checkpoint& file) {
    sd::load(
        *this, file,
        {.transforms = {sd::transform::concatenate("q_proj", {"k_proj", "v_proj"}, "qkv_proj")},
         .allow_unused = false});
  }

  /// The logits for `tokens`, which follow those in the caches.
  Matrix operator()(const Tokens& tokens, std::vector<Cache>& caches, const Config& config,
                    const Probe& probe = {}) const {
    caches.resize(layers.size());
    const Probe inside = probe["model"];
    Matrix x = inside["embed_tokens"](
        embedding.weight(tokens, Eigen::seq(0, embedding.weight.cols() - 1)));
    const Rotation rotate(caches[0].keys.rows(), x.rows(), config);
    inside["rotary_emb"](rotate.cos);
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const Layer& layer = layers[i];
      const Probe at = inside["layers"][std::to_string(i)];
      x += layer.self_attn(at["input_layernorm"](layer.input_layernorm(x, config)), rotate,
                           caches[i], config, at["self_attn"]);
      x += layer.mlp(at["post_attention_layernorm"](layer.post_attention_layernorm(x, config)),
                     at["mlp"]);
      at(x);
    }
    return probe(probe["lm_head"](embedding(inside(inside["norm"](norm(x, config))))));
  }
};

}  // namespace llama
