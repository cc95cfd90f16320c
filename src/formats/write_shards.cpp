#include "formats/write_shards.hpp"

#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_writer.hpp"
#include "formats/safetensors/seal.hpp"
#include "formats/safetensors/tree_json.hpp"
#include "formats/table.hpp"
#include "tree/names.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {

std::vector<Shard> lay_out_shards(Format format, const Checkpoint& plain, LayoutOptions options,
                                  std::uint64_t most) {
  if (!row_of(format).can_be_sharded) {
    fail(ErrorKind::invalid_argument, "only safetensors and PyTorch files can be sharded");
  }
  const Subtree& whole = Internal::subtree(plain);
  const std::shared_ptr<Tree> tree = Tree::derived_from(whole.tree);
  // Safetensors keeps plain values in its metadata, and PyTorch beside the tensors.
  const Leaves wanted = format == Format::pytorch ? Leaves::all : Leaves::tensors;
  std::vector<Dict> parts(1);
  std::uint64_t filled = 0;
  ReadBudget budget;
  for (const Leaf& leaf : name_values(*whole.root, tree->limits, wanted).leaves) {
    if (const auto* node = leaf.value->get<TensorValue>()) {
      budget.admit(leaf.name, *node->tensor);
      if (!is_utf8(leaf.name)) {
        fail(ErrorKind::unsupported, "{} is not UTF-8, as an index needs", printable(leaf.name));
      }
      const std::uint64_t bytes = node->tensor->nbytes();
      if (filled > 0 && bytes > 0 && filled + bytes > most) {
        parts.emplace_back();
        filled = 0;
      }
      filled += bytes;
    }
    parts.back().items.emplace_back(tree->add(leaf.name), leaf.value);
  }
  if (parts.size() == 1) return {{plain, lay_out(format, plain, options)}};

  std::string nesting = encode_tree(*whole.root);
  options.shard_of = format == Format::safetensors ? std::exchange(nesting, "") : "";
  if (const auto* root = whole.root->get<Dict>()) parts[0].metadata = root->metadata;
  std::vector<Shard> shards;
  for (Dict& part : parts) {
    const Checkpoint content = Internal::checkpoint(tree, tree->add(std::move(part)));
    shards.push_back({content, lay_out(format, content, options), std::exchange(nesting, "")});
    options.shard_of = "";
  }
  return shards;
}

std::string index_text(std::span<const Shard> shards, std::span<const std::string> names,
                       std::string_view ids) {
  std::uint64_t total = 0;
  for (const Shard& shard : shards) {
    for (const FileLayout::Slot& slot : shard.layout.slots) total += slot.tensor->nbytes();
  }
  JsonWriter json(JsonWriter::Style::indented);
  json.begin_object().key("metadata").begin_object();
  json.key("total_size").integer(total).key(kShardsKey).text(ids);
  if (const std::string& tree = shards[0].tree; !tree.empty())
    json.key(kTreeKey).text(tree).key(kTreeChecksumKey).text(tree_checksum(tree));
  json.end();
  json.key("weight_map").begin_object();
  for (std::size_t i = 0; i < shards.size(); ++i) {
    for (const Entry& entry : shards[i].content.entries()) json.key(entry.name()).text(names[i]);
  }
  if (json.end().end().str().size() > Limits{}.header_bytes) {
    fail(ErrorKind::limit,
         "its names and plain values are more than an index holds; write one file");
  }
  return json.str();
}

}  // namespace statedict::detail
