// How an exporter made one tensor of a graph from a model's weights.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "statedict/checkpoint.hpp"
#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

using Weights = std::map<std::string, TensorPtr>;

/// Those with elements. Throws for one that cannot be read.
Weights weights_of(const Checkpoint& checkpoint);

struct NormFold {
  std::string norm = {};  ///< What its tensors' names start with, with the dot.
  double eps = 0;
  double eps_doubt = 0;  ///< How far off `eps` may be, if the old weights do not tell it.
  bool is_transposed = false;
  bool gives_bias = false;
};

/// A weight that is folded, cut and permuted, in that order.
struct Ingredient {
  std::string weight;
  std::optional<NormFold> fold = {};
  std::int64_t axis = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;  ///< 0 if it is not cut.
  Shape order = {};      ///< Empty if it is not permuted.

  /// The names of the weights that decide its values.
  [[nodiscard]] std::vector<std::string> inputs(const Weights& weights) const;
  [[nodiscard]] LazyTensor from(const Weights& weights) const;
};

/// Its parts are each reshaped, and then joined and expanded.
struct Making {
  struct Part {
    Shape shape;
    std::vector<Ingredient> ways;  ///< Each gives the old values. The first is the one to use.
  };

  std::string name;
  TensorPtr old;
  std::vector<Part> parts = {};
  std::int64_t axis = 0;
};

/// The JSON of the recipe that makes them all of `weights`, and drops the rest.
std::string recipe_text(std::span<const Making> makings, const Weights& weights);

}  // namespace statedict::detail
