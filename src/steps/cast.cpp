#include "steps/cast.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/conventions.hpp"
#include "hf/model_info.hpp"
#include "steps/catalog.hpp"
#include "steps/metadata.hpp"
#include "tensor/blocks.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict {
namespace detail {
namespace {

class Rounding {
 public:
  Rounding(DType dtype, Purpose purpose, bool is_for_ggml)
      : dtype_(dtype), purpose_(purpose), is_for_ggml_(is_for_ggml) {
    if (!is_floating(dtype))
      fail(ErrorKind::invalid_argument, "the precision must be a floating-point type, not {}",
           to_string(dtype));
  }

  static bool can_round(const Item& item) {
    return item.selected && item.tensor && !item.tensor->failure &&
           is_floating(item.tensor->dtype) && !item.coding.is_part() &&
           !block_form(*item.tensor).was_asked_for;
  }

  [[nodiscard]] bool would_ruin(const Item& item) const {
    if (is_step_counter(item)) return true;
    if (is_for_ggml_ && dtype_ != DType::float32 && is_float32_in_ggml(item)) return true;
    // Adam's second moments underflow, and a router's bias decides by its last bits.
    const auto is_delicate = [](std::string_view name) {
      return names_optimizer_state(name) || names_router_bias(name);
    };
    return element_size(dtype_) < sizeof(float) &&
           (is_delicate(item.name) ||
            (item.leaf != nullptr && item.leaf->name != item.name && is_delicate(item.leaf->name)));
  }

  // Asking for a precision asks for values, even if it is the float32 that blocks decode to. Only a
  // load's field may still take the blocks.
  void round(Item& item) const {
    const LazyTensor& tensor = *item.tensor;
    const bool decodes = purpose_ != Purpose::load && block_form(tensor).type != nullptr;
    item.tensor = shared(decodes ? cast(without_blocks(tensor), dtype_) : cast(tensor, dtype_));
  }

 private:
  DType dtype_;
  Purpose purpose_;
  bool is_for_ggml_;
};

void follow_dtype(Draft& draft, DType dtype) {
  if (!draft.tree().model) return;
  // The few floats of a quantized model say little of the type that it computes in.
  const std::optional<DType> usual = draft.has_codes ? std::nullopt : usual_dtype(draft.items);
  if (usual || element_size(dtype) > 1) draft.edit_model().dtype = usual.value_or(dtype);
}

void cast_items(Draft& draft, const std::string& tensors, DType dtype, const RuleContext& context) {
  const Rounding rounding(dtype, context.purpose, is_for_ggml(draft, context));
  const Pattern pattern(tensors);
  std::vector<Item*> chosen;
  const Item* part = nullptr;
  bool has_match = false;
  for (Item& item : draft.items) {
    if (!item.tensor || !pattern.matches(item.name)) continue;
    has_match = true;
    if (Rounding::can_round(item)) chosen.push_back(&item);
    if (item.selected && item.coding.is_part()) part = &item;
  }
  if (!has_match) return add_idle(draft, "cast", tensors);
  if (chosen.empty() && part != nullptr) expect_values(*part);
  const auto is_spared = [&](const Item* item) { return rounding.would_ruin(*item); };
  if (tensors.empty() || !std::ranges::all_of(chosen, is_spared)) std::erase_if(chosen, is_spared);
  for (Item* const item : chosen) rounding.round(*item);
  if (!draft.has_codes || tensors.empty()) follow_dtype(draft, dtype);
}

}  // namespace

Transform rounding(std::optional<DType> precision, Strings spared) {
  const auto round = [precision, spared = std::move(spared)](Draft& draft,
                                                             const RuleContext& context) {
    std::vector<Pattern> patterns;
    for (const std::string& text : spared) {
      const Pattern& pattern = patterns.emplace_back(text);
      if (std::ranges::none_of(draft.items,
                               [&](const Item& item) { return pattern.matches(item.name); }))
        draft.idle_patterns.push_back({"keep_precision (--keep-dtype)", text});
    }
    if (!precision) return;
    const Rounding rounding(*precision, context.purpose, is_for_ggml(draft, context));
    for (Item& item : draft.items) {
      const auto matches = [&](const Pattern& pattern) { return pattern.matches(item.name); };
      if (Rounding::can_round(item) && !rounding.would_ruin(item) &&
          std::ranges::none_of(patterns, matches))
        rounding.round(item);
    }
    follow_dtype(draft, *precision);
  };
  return Rule::rewriting("cast", std::string(precision ? to_string(*precision) : ""), round);
}

void round_items(Items& items, DType precision) {
  const Rounding rounding(precision, Purpose::load, false);
  for (Item& item : items) {
    if (Rounding::can_round(item) && !rounding.would_ruin(item)) rounding.round(item);
  }
}

std::vector<StepRow> casting_steps() {
  return {
      {"cast",
       "Round floating-point tensors to a dtype",
       "tensors dtype",
       {{"tensors", Parameter::Type::pattern}, {"dtype", Parameter::Type::dtype}},
       [](Given a) { return transform::cast(a.text("tensors"), a.dtype("dtype")); }},
  };
}

}  // namespace detail

Transform transform::cast(std::string tensors, DType dtype) {
  using namespace detail;
  const std::string text = fmt::format("{} {}", tensors, to_string(dtype));
  return Rule::rewriting(
      "cast", text,
      [tensors = std::move(tensors), dtype](Draft& draft, const RuleContext& context) {
        cast_items(draft, tensors, dtype, context);
      });
}

}  // namespace statedict
