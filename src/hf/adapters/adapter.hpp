// What a folder that PEFT saved says about a model's weights.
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
  double scale = 1;
};

/// A tensor that the adapter has whole.
struct Replacement {
  TensorPtr tensor;
  bool may_be_new = false;  ///< A base model may lack it, as it does a new head.
  bool is_trained = false;  ///< It is no mere copy of the base's.
};

struct PeftAdapter {
  std::string name;                                 ///< For messages.
  std::map<std::string, LoraLayer> layers;          ///< By the names of the model's modules.
  std::map<std::string, Replacement> replacements;  ///< By the names of its tensors.
  std::optional<Folder> folder;
  bool fan_in_fan_out = false;
  bool may_have_output_layer = false;  ///< Its task or its class is one of predicting tokens.
  bool is_for_causal_model = false;    ///< A language model, which has an output layer.
  bool keeps_ties = false;             ///< Tied layers were trained as one.
};

/// Opens the tensors of the adapter that `path` names by its folder or its file.
Checkpoint open_adapter(const std::string& path,
                        const std::function<Checkpoint(const std::string&)>& open);

/// Its config lies beside it. Throws `ErrorKind::unsupported` for a method or a setting that is no
/// plain sum of weights.
PeftAdapter read_peft_adapter(const Checkpoint& tensors);

}  // namespace statedict::detail
