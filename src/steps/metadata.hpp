// What steps must know of a llama.cpp model to leave it one that runs.
#pragma once

#include <optional>

#include "steps/rules.hpp"

namespace statedict::detail {

bool is_llama_cpp_model(const Tree& tree);
/// Whether it is one, and may be saved as one.
bool is_for_ggml(const Draft& draft, const RuleContext& context);
/// Whether llama.cpp aborts unless this tensor of such a model is float32.
bool is_float32_in_ggml(const Item& item);

/// The `general.file_type` that the tensors call for. Nullopt if there is no such key, or if their
/// types leave it open.
std::optional<std::int64_t> file_type_of(const Draft& draft);
/// Sets that key if the tensors called for another type `before`, unless a step has set it.
void follow_file_type(Draft& draft, std::optional<std::int64_t> before);

}  // namespace statedict::detail
