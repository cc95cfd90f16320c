#include "hf/codes.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/blocks.hpp"
#include "tensor/dtype.hpp"

namespace statedict::detail {
namespace {

using Suffixes = std::initializer_list<std::string_view>;

constexpr std::string_view kQuantState = ".quant_state.bitsandbytes__";

class CodeMarker {
 public:
  explicit CodeMarker(Items& items) : items_(items), index_(items) {}

  void visit(const Item& item) {
    std::string_view name = item.name;
    // bitsandbytes may keep its codes in a tensor of floats.
    if (const std::size_t state = name.rfind(kQuantState); state != std::string_view::npos) {
      name = name.substr(0, state);
      set(item, Coding::Role::scale);
    }
    const auto stem_before = [&](std::string_view end) {
      return name.substr(0, name.size() - end.size());
    };
    bool is_coded = mark(name, {"_scales", ".absmax", ".SCB", ".scale", ".quant_state.absmax"});
    for (const std::string& scale : scale_names(name)) is_coded = mark(scale, {""}) || is_coded;
    if (name.ends_with("qweight")) {
      mark(stem_before("qweight"), {"scales", "qzeros", "g_idx"});
      is_coded = true;
    } else if (name.ends_with("weight_packed")) {
      name = stem_before("_packed");
      mark(name, {"_scale", "_shape"});
      is_coded = true;
    } else if (name.ends_with("_qdata")) {
      is_coded = mark(stem_before("qdata"), {"scale", "zero_point"});
    } else if (name.ends_with("_blocks")) {
      is_coded = mark(stem_before("_blocks"), {"_scales"}) || is_coded;
    }
    // MLX packs its codes into words.
    is_coded = is_coded || (is_narrow_weight(item) && item.tensor->dtype == DType::uint32);
    if (name.ends_with("weight"))
      is_coded = mark(stem_before("weight"), {"SCB", "scales", "weight_scaler"}) || is_coded;
    if (!is_coded) return;
    mark(name, {"_scale_2", "_zero_point", "_g_idx", "_global_scale", ".quant_map",
                ".nested_absmax", ".nested_quant_map"});
    if (name.ends_with("weight")) {
      mark(stem_before("weight"),
           {"biases", "weight_format", "input_scale", "input_scale_ub", "input_global_scale",
            "scale_input", "global_scale", "pre_quant_scale", "comfy_quant"});
    }
    const Item* const codes =
        item.name.find(kQuantState) == std::string_view::npos ? &item : index_.find(name);
    if (codes != nullptr && codes->tensor) set(*codes, Coding::Role::codes);
  }

 private:
  void set(const Item& item, Coding::Role role) {
    Coding& coding = items_[&item - items_.data()].coding;
    // Nested scales are codes too, but stand for no weight.
    if (coding.role != Coding::Role::scale) coding.role = role;
  }

  // Returns whether there is any such scale.
  bool mark(std::string_view stem, Suffixes suffixes) {
    bool has_any = false;
    for (const std::string_view suffix : suffixes) {
      const Item* const scale = index_.find(name_.assign(stem).append(suffix));
      if (scale == nullptr || !scale->tensor) continue;
      set(*scale, Coding::Role::scale);
      has_any = true;
    }
    return has_any;
  }

  Items& items_;
  ItemIndex index_;
  std::string name_;
};

}  // namespace

std::vector<std::string> scale_names(std::string_view codes) {
  constexpr std::string_view kWeight = "weight";
  const std::string own(codes);
  std::vector<std::string> names = {own + "_scale_inv", own + "_scale", own + "_weight_scale"};
  if (!codes.ends_with(kWeight)) return names;
  for (const char* name : {"scale", "scale_weight", "qscale_weight"})
    names.push_back(own.substr(0, own.size() - kWeight.size()) + name);
  return names;
}

bool has_second_scale(const LazyTensor& tensor) {
  const BlockType* const type = block_form(tensor).type;
  return type != nullptr && type->name == "NVFP4";
}

bool may_be_codes(const LazyTensor& tensor) {
  if (tensor.dtype == DType::float32) return !tensor.is_stored() && has_second_scale(tensor);
  const std::size_t size = element_size(tensor.dtype);
  return (size == 1 || (size <= sizeof(std::int32_t) && is_integral(tensor.dtype))) &&
         tensor.dtype != DType::bool_ && !tensor.shape.empty();
}

bool mark_codes(Items& items) {
  CodeMarker marker(items);
  bool has_candidates = false;
  for (const Item& item : items) {
    const bool is_new =
        item.coding.role != Coding::Role::codes && item.tensor && may_be_codes(*item.tensor);
    has_candidates = has_candidates || is_new || item.coding.is_part();
    if (is_new) marker.visit(item);
  }
  return has_candidates &&
         std::ranges::any_of(items, [](const Item& item) { return item.coding.is_part(); });
}

void expect_values(const Item& item) {
  if (!item.coding.is_part()) return;
  fail(ErrorKind::mismatch,
       "{} is part of a quantized weight; dequantize the model first (--dequantize)",
       printable(item.name));
}

bool is_named_as_part(const Item& item) {
  const std::string_view name = item.name;
  return name.ends_with("weight_scale") || name.ends_with("_scale_inv") ||
         (may_be_codes(*item.tensor) &&
          (name.ends_with("qweight") || name.ends_with("weight_packed") ||
           name.ends_with("_blocks") || name.ends_with("qzeros") || name.ends_with("_qdata")));
}

bool is_narrow_weight(const Item& item) {
  const LazyTensor& tensor = *item.tensor;
  return item.name.ends_with("weight") && !tensor.failure && tensor.shape.size() >= 2 &&
         may_be_codes(tensor);
}

}  // namespace statedict::detail
