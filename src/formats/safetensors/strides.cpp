#include "formats/safetensors/strides.hpp"

#include <simdjson.h>

#include <algorithm>

#include "base/name_index.hpp"
#include "base/text.hpp"
#include "formats/json.hpp"
#include "formats/safetensors/seal.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {

std::string encode_strides(std::span<const Entry> entries) {
  std::string json;
  for (const Entry& entry : entries) {
    const LazyTensor& tensor = *Internal::tensor(entry);
    if (!tensor.pytorch_strides || !is_dense(tensor.shape, *tensor.pytorch_strides)) continue;
    append_json_string(json += json.empty() ? '{' : ',', entry.name());
    json += ':' + shape_text(*tensor.pytorch_strides);
  }
  return json.empty() ? json : json + '}';
}

void restore_strides(Dict& flat, Tree& tree) {
  const auto item = std::ranges::find(
      tree.metadata, kStridesKey, [](const auto& pair) { return std::string_view(pair.first); });
  if (item == tree.metadata.end()) return;
  const std::string text = std::move(item->second);
  tree.metadata.erase(item);
  simdjson::dom::parser parser;
  simdjson::dom::object all;
  if (parser.parse(text).get(all) != simdjson::SUCCESS) return;
  NameIndex positions(flat.items.size());
  for (std::size_t i = 0; i < flat.items.size(); ++i) {
    positions.insert(*flat.items[i].first->get<std::string>(), i);
  }
  for (const auto [name, json] : all) {
    const std::optional<std::size_t> position = positions.find(name);
    Dims strides;
    if (!position || !parse_shape(json, strides)) continue;
    const Value*& value = flat.items[*position].second;
    const LazyTensor& stored = *value->get<TensorValue>()->tensor;
    if (stored.failure || stored.shape.size() != strides.size()) continue;
    if (!is_dense(stored.shape, strides)) continue;
    LazyTensor tensor = stored;
    tensor.keep_strides(strides);
    value = tree.add(std::move(tensor));
  }
}

}  // namespace statedict::detail
