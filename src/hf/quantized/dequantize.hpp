// Hugging Face's quantized models: ordinary tensors, and settings in a file beside them that say
// what the tensors mean.
#pragma once

#include <optional>
#include <span>

#include "hf/model_info.hpp"
#include "items/items.hpp"

namespace statedict::detail {

/// Whether a config would have anything to say of the tensor. Any scheme, even one that we do not
/// know, stores something narrow.
bool may_be_quantized(const Item& item);

/// What the folder's files say. Nullopt if none says that the model is quantized.
std::optional<Quantization> read_quantization(const Folder& folder, const Limits& limits);

/// Gives their roles to the items that only the config shows to be codes or scales.
void mark_by_config(std::span<Item> items, const Quantization& quantization);

/// The same by `Tree::described_codes`, whose scheme is the only one of the checkpoint.
Quantization mark_described_codes(std::span<Item> items, std::string_view json);

/// The note of a model that was opened without dequantizing.
std::string as_stored_note(const Quantization& quantization);

/// Puts a float32 weight in place of each one's parts, or throws.
void dequantize_items(Items& items, std::span<const Quantization> quantizations, Tree& tree);

}  // namespace statedict::detail
