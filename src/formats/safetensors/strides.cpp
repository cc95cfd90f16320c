#include "formats/safetensors/strides.hpp"

#include <algorithm>

#include "base/name_index.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "formats/json_writer.hpp"
#include "formats/pytorch/tensors.hpp"
#include "formats/safetensors/seal.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {

std::string encode_strides(std::span<const Entry> entries) {
  JsonWriter json(JsonWriter::Style::compact);
  json.begin_object();
  for (const Entry& entry : entries) {
    const LazyTensor& tensor = *Internal::tensor(entry);
    if (!tensor.pytorch_strides || !is_dense(tensor.shape, *tensor.pytorch_strides)) continue;
    json.key(entry.name()).literal(shape_text(*tensor.pytorch_strides));
  }
  return json.end().str() == "{}" ? "" : json.str();
}

void restore_strides(Dict& flat, Tree& tree) {
  const auto item = std::ranges::find(
      tree.metadata, kStridesKey, [](const auto& pair) { return std::string_view(pair.first); });
  if (item == tree.metadata.end()) return;
  const std::string text = std::move(item->second);
  tree.metadata.erase(item);
  Tree json;
  std::vector<Child> all;
  try {
    all = children(*parse_json_tree(text, json));
  } catch (const Error&) {
    return;  // The values are right without their strides.
  }
  NameIndex positions(flat.items.size());
  for (std::size_t i = 0; i < flat.items.size(); ++i) {
    positions.insert(*flat.items[i].first->get<String>(), i);
  }
  for (const auto& [name, list] : all) {
    const std::optional<std::size_t> position = positions.find(name);
    const Dims strides = as_shape(*list).value_or(Dims());
    if (!position || strides.empty() || *std::ranges::min_element(strides) < 0) continue;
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
