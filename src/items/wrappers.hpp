// The segments that PyTorch's wrappers add to a model's names.
#pragma once

#include <string>
#include <string_view>

namespace statedict::detail {

/// What DataParallel puts in front.
inline constexpr std::string_view kParallelWrapper = "module";

/// What torch.compile, FSDP and activation checkpointing put anywhere in a name.
inline bool is_wrapper(std::string_view segment) {
  return segment == "_orig_mod" || segment == "_fsdp_wrapped_module" ||
         segment == "_checkpoint_wrapped_module";
}

/// `leading_module` also drops a `kParallelWrapper`.
inline std::string without_wrappers(std::string_view name, bool leading_module) {
  std::string out;
  for (std::size_t dot = 0; (dot = name.find('.')) != std::string_view::npos;
       name.remove_prefix(dot + 1)) {
    const std::string_view segment = name.substr(0, dot);
    const bool leads = leading_module && out.empty() && segment == kParallelWrapper;
    if (!leads && !is_wrapper(segment)) out += name.substr(0, dot + 1);
  }
  return out += name;
}

}  // namespace statedict::detail
