#include "formats/delta/manifest.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "formats/json_writer.hpp"
#include "formats/pytorch/tensors.hpp"
#include "formats/safetensors/seal.hpp"
#include "formats/safetensors/strides.hpp"
#include "formats/safetensors/tree_json.hpp"
#include "tensor/tie_table.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

const std::string& utf8_only(const std::string& text) {
  if (is_utf8(text)) return text;
  fail(ErrorKind::unsupported, "{} is not UTF-8, as a delta needs; remap it", printable(text));
}

template <class T>
const T& manifest_part(const Value* value) {
  if (value != nullptr && value->is<T>()) return *value->get<T>();
  fail(ErrorKind::corrupt, "the delta's manifest is damaged");
}

const Value* read_tensor_row(const std::string& name, const Value& row, const Dict& earlier,
                             Tree& tree, const MakeTensor& make) {
  if (const auto* twin = row.get<std::int64_t>();
      twin != nullptr && *twin >= 0 && *twin < std::ssize(earlier.items)) {
    return tree.add(*earlier.items[*twin].second->get<TensorValue>());
  }
  const std::vector<const Value*>& parts = manifest_part<Sequence>(&row).items;
  const auto& type = manifest_part<String>(parts.size() == 2 ? parts[0] : nullptr);
  const std::optional<DType> dtype = parse_dtype(type);
  if (!dtype) {
    fail(ErrorKind::unsupported, "{} is {}, which needs a newer statedict", printable(name),
         printable(type));
  }
  std::optional<Dims> shape = as_shape(*parts[1]);
  if (!shape || !checked_numel(*shape))
    fail(ErrorKind::corrupt, "{} has an impossible shape", printable(name));
  return tree.add(make(name, *dtype, *std::move(shape)));
}

}  // namespace

std::string manifest_of(const Checkpoint& plain,
                        const std::map<std::string, std::string>& metadata) {
  JsonWriter json(JsonWriter::Style::compact);
  json.begin_object().key("tensors").begin_object();
  TieTable<std::size_t> firsts;
  std::size_t index = 0;
  for (const Entry& entry : plain.entries()) {
    json.key(utf8_only(entry.name()));
    const auto [first, is_new] = firsts.try_emplace(Internal::tensor(entry).get(), index++);
    if (is_new) {
      json.begin_array().text(to_string(entry.dtype())).literal(shape_text(entry.shape())).end();
    } else {
      json.integer(first->second);
    }
  }
  json.end().key("metadata").begin_object();
  for (const auto& [key, text] : metadata) json.key(utf8_only(key)).text(utf8_only(text));
  for (const auto& [key, text] : {std::pair(kTreeKey, encode_tree(*Internal::subtree(plain).root)),
                                  std::pair(kStridesKey, encode_strides(plain.entries()))}) {
    if (!text.empty()) json.key(key).text(text);
  }
  if (json.end().end().str().size() > Limits{}.header_bytes)
    fail(ErrorKind::limit, "its names and plain values are more than a delta holds");
  return json.str();
}

const Value* read_manifest(std::string_view text, Tree& tree, const MakeTensor& make) {
  Tree json;
  json.limits = tree.limits;
  json.limits.visits = std::max<std::uint64_t>(json.limits.visits, text.size());
  const Value* const manifest = parse_json_tree(text, json);
  Dict flat;
  for (const auto& [key, row] : manifest_part<Dict>(find_item(manifest, "tensors")).items) {
    const std::string name(manifest_part<String>(key));
    const Value* const tensor = read_tensor_row(name, *row, flat, tree, make);
    flat.items.emplace_back(tree.add(name), tensor);
  }
  for (const auto& [key, value] : manifest_part<Dict>(find_item(manifest, "metadata")).items)
    tree.metadata.emplace_back(manifest_part<String>(key), manifest_part<String>(value));
  restore_strides(flat, tree);
  const Value* const root = restore_tree(tree.add(std::move(flat)), tree);
  if (std::ranges::any_of(tree.metadata, [](const auto& item) { return item.first == kTreeKey; }))
    fail(ErrorKind::corrupt, "the delta's tree does not fit its tensors");
  return root;
}

}  // namespace statedict::detail
