// Our own int8: NAME has the codes, and NAME_scale a float32 for each index of axis 0.
#include "ops/int8.hpp"

#include <map>

#include "formats/quantized/model.hpp"
#include "tensor/views.hpp"

namespace statedict::detail::quantized {
namespace {

// Null if it has no codes.
const Value* with_weights(const Dict& dict, Tree& tree) {
  Model model(dict, tree);
  bool has_codes = false;
  model.for_each("_scale", [&](const std::string& name) {
    const LazyTensor* const stored = model.find(name);
    const LazyTensor* const scales = model.find(name + "_scale");
    // With a zero point it is another scheme's, which only its settings could tell.
    if (stored == nullptr || scales == nullptr || !are_int8_parts(*stored, *scales) ||
        model.find(name + "_zero_point") != nullptr) {
      return;
    }
    LazyTensor codes = model.take(name);
    if (codes.shape.size() == 1) codes = reshape(codes, {codes.shape[0], 1});
    model.put(name, name,
              reshape(scaled_by_tensor_or_row(codes, model.take(name + "_scale")), stored->shape));
    has_codes = true;
  });
  return has_codes ? model.finish() : nullptr;
}

// `known` cuts cycles, and keeps a dict that has many parents from being walked for each.
const Value* dequantized(const Value* value, Tree& tree, std::size_t depth,
                         std::map<const Value*, const Value*>& known) {
  constexpr std::size_t kDeepest = 32;
  const auto* dict = value->get<Dict>();
  if (dict == nullptr || depth > kDeepest) return value;
  const auto [entry, is_new] = known.emplace(value, value);
  if (!is_new) return entry->second;
  Dict copy = *dict;
  for (auto& [key, item] : copy.items) item = dequantized(item, tree, depth + 1, known);
  if (const Value* const changed = with_weights(copy, tree)) {
    entry->second = changed;
  } else if (copy.items != dict->items) {
    entry->second = tree.add(std::move(copy));
  }
  return entry->second;
}

}  // namespace

const Value* dequantize_int8(const Value* root, Tree& tree) {
  std::map<const Value*, const Value*> known;
  return dequantized(root, tree, 0, known);
}

}  // namespace statedict::detail::quantized
