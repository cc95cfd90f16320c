// A LoRA, whichever library saved it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "io/store.hpp"
#include "statedict/checkpoint.hpp"
#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

struct LoraLayer {
  TensorPtr down;       ///< A: [rank, inputs, ...]
  TensorPtr up;         ///< B: [outputs, rank, 1, ...]
  TensorPtr bias;       ///< B's, or null.
  TensorPtr magnitude;  ///< DoRA's, or null.
  bool is_embedding = false;
  bool is_stacked = false;  ///< Each factor has a first axis for the experts.
  double scale = 1;
};

/// A tensor that the adapter has whole.
struct Replacement {
  TensorPtr tensor;
  bool may_be_new = false;  ///< A base model may lack it, as it does a new head.
};

struct TokenRows {
  Dims indices;
  TensorPtr rows;
  bool is_shared;  ///< The layers that are tied to this one have them too.
};

/// Its maps go by the names of the model's modules, or of its tensors.
struct Adapter {
  std::string name;  ///< For messages.
  std::optional<Folder> folder = {};
  std::map<std::string, LoraLayer> layers = {};
  /// PEFT's LoRAs of a module's parameters, last first. Each holds the factors of all the experts.
  std::map<std::string, std::vector<LoraLayer>> parameters = {};
  std::map<std::string, Replacement> shared_copies = {};  ///< Of the base's weights, ties and all.
  std::map<std::string, Replacement> trained = {};  ///< Modules that were copied to be trained.
  std::map<std::string, TokenRows> tokens = {};

  /// For `parameters`: whether one of that name is adapted, and its scale at that rank.
  std::function<bool(std::string_view name)> targets_parameter = {};
  std::function<double(const std::string& name, std::int64_t rank)> scale_of = {};

  std::string task = {};         ///< PEFT's, such as "SEQ_CLS".
  std::string model_class = {};  ///< Empty unless it is recorded.
  bool fan_in_fan_out = false;
  bool may_have_turned_experts =
      false;  ///< Early versions of PEFT took every stack for transposed.
  bool asks_for_ties = false;
  bool follows_ties = false;  ///< The tied layers were one module in training.
  /// The names are those of a pipeline's component, and may have underscores for dots.
  bool has_loose_names = false;
};

/// Opens the tensors of the adapter that `path` names by its folder or its file.
Checkpoint open_adapter(const std::string& path,
                        const std::function<Checkpoint(const std::string&)>& open);

/// Throws `ErrorKind::unsupported` for a method, a setting or a tensor that is no plain sum of
/// weights.
Adapter read_adapter(const Checkpoint& tensors);

/// Whether a tensor is named as a factor of a LoRA is, by any library.
bool names_lora_factor(std::string_view name);

}  // namespace statedict::detail
