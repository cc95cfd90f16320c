// `transform::merge_lora`, for an adapter that may lie in any store.
#pragma once

#include "statedict/transform.hpp"
#include "steps/peft_adapter.hpp"

namespace statedict::detail {

Transform merge_lora_from(const std::string& path, double scale, const Opener& open);

}  // namespace statedict::detail
