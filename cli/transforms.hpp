// The options that stand for `sd::transform`'s rules.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "statedict/transform.hpp"

namespace statedict::cli {

using Words = std::vector<std::string>;
struct TransformArguments;

struct TransformOption {
  const char* name;
  const char* operands;  ///< One word for each.
  const char* help;
  Transform (*make)(const Words& words, const TransformArguments& arguments);
};

std::span<const TransformOption> transform_options();

struct TransformArguments {
  std::vector<std::pair<const TransformOption*, Words>> rules = {};  ///< In the order given.
  double batch_norm_eps = BatchNormOptions().eps;
  double lora_scale = 1;
};

/// Throws `ErrorKind::invalid_argument`, which names the option.
std::vector<Transform> make_transforms(const TransformArguments& arguments);

/// "a,b" as "a" and "b". Empty text has no words.
Words split_at(std::string_view text, char separator);

}  // namespace statedict::cli
