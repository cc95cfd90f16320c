// `transform::merge_lora`, for an adapter that may lie in any store.
#pragma once

#include "rules/peft_adapter.hpp"
#include "statedict/transform.hpp"

namespace statedict::detail {

Transform merge_lora_from(const std::string& path, double scale, const Opener& open);

}  // namespace statedict::detail
