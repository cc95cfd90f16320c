#include "formats/sharded.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/name_index.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "formats/safetensors/seal.hpp"
#include "formats/safetensors/tree_json.hpp"
#include "tree/names.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

struct Placement {
  std::string_view name;
  std::string_view shard;
};

// Its text lies in the tree of the JSON.
struct Index {
  std::vector<Placement> placements;
  // Only in an index that we wrote.
  std::string_view shard_ids;
  std::string_view tree;
  std::string_view tree_crc;
};

Index parse_index_file(const Source& file, Tree& json) {
  const Value* const root = read_json_with_distinct_keys(file, json);
  const Value* const weight_map = find_item(root, "weight_map");
  if (weight_map == nullptr || !weight_map->is<Dict>()) {
    fail(ErrorKind::unsupported,
         "it is JSON, and no checkpoint, since the index of shards would have a weight_map; it "
         "holds {}",
         repr(*root, 80));
  }
  Index index;
  for (const auto& [key, shard] : weight_map->get<Dict>()->items) {
    const String& name = *key->get<String>();
    if (!shard->is<String>()) {
      fail(ErrorKind::corrupt, "the index gives no file name for {}", printable(name));
    }
    index.placements.push_back({name, *shard->get<String>()});
  }
  const auto own_text = [&](std::string_view key) {
    const Value* const text = find_item(find_item(root, "metadata"), key);
    return text != nullptr && text->is<String>() ? std::string_view(*text->get<String>())
                                                 : std::string_view();
  };
  index.shard_ids = own_text(kShardsKey);
  index.tree = own_text(kTreeKey);
  index.tree_crc = own_text(kTreeChecksumKey);
  return index;
}

// Each shard once, in the order of their names.
std::vector<std::string_view> distinct_shards(std::span<const Placement> placements) {
  std::vector<std::string_view> shards;
  NameIndex seen(placements.size());
  for (const Placement& placement : placements) {
    if (!seen.insert(placement.shard, 0)) shards.push_back(placement.shard);
  }
  std::ranges::sort(shards);
  return shards;
}

// Throws unless they are all there.
std::vector<std::string_view> list_shards(std::span<const Placement> placements,
                                          const Folder& folder) {
  std::vector<std::string_view> shards = distinct_shards(placements);
  folder.expect(shards);
  std::vector<std::string> missing;
  for (const std::string_view shard : shards) {
    if (!folder.has(name_within_folder(shard))) missing.emplace_back(shard);
  }
  if (!missing.empty()) {
    fail(ErrorKind::io, "{} of {} {} missing: {}; is the download complete?", missing.size(),
         count_text(shards.size(), "shard"), missing.size() == 1 ? "is" : "are",
         list_text(missing));
  }
  return shards;
}

// Shards of two saves have the same names and good checksums, and only their ids tell them apart.
void check_shard_id(Tree& tree, std::size_t first_item, std::string_view known_ids) {
  const auto id =
      std::find_if(tree.metadata.begin() + static_cast<std::ptrdiff_t>(first_item),
                   tree.metadata.end(), [](const auto& item) { return item.first == kShardKey; });
  if (id == tree.metadata.end()) return;
  if (!known_ids.empty() && known_ids.find(id->second) == std::string_view::npos) {
    fail(ErrorKind::checksum,
         "it is from a different save than the index; was a copy interrupted?");
  }
  tree.metadata.erase(id);
}

const Value& read_shard(const Folder& folder, std::string_view shard, std::string_view known_ids,
                        OpenContext& context) {
  try {
    const std::size_t first_item = context.tree.metadata.size();
    const Value* const root = read_source(context.open_file(folder, shard), context);
    check_shard_id(context.tree, first_item, known_ids);
    if (!root->is<Dict>()) fail(ErrorKind::corrupt, "a shard must hold a dict");
    return *root;
  } catch (const Error& error) {
    rethrow_in(printable(shard), error);
  }
}

// PyTorch's shards have their plain values under flat names too, for other readers. If the tree
// does not fit the tensors, another tool has changed the shards, and those names are all there is.
const Value* restore_from_index(const Value& flat, std::string_view nesting, Tree& tree) {
  const Dict& all = *flat.get<Dict>();
  Dict tensors;
  std::ranges::copy_if(all.items, std::back_inserter(tensors.items),
                       [](const Dict::Item& item) { return item.second->is<TensorValue>(); });
  const Value* const only_tensors = tree.add(std::move(tensors));
  tree.metadata.emplace(tree.metadata.begin(), kTreeKey, nesting);
  const Value* const root = restore_tree(only_tensors, tree);
  std::erase_if(tree.metadata, [](const auto& item) { return item.first == kTreeKey; });
  if (root == only_tensors) return &flat;
  if (all.metadata == nullptr || !root->is<Dict>()) return root;
  return tree.add(Value{Dict{root->get<Dict>()->items, all.metadata}, root->python_type});
}

}  // namespace

const Value* read_sharded(const Source& index, const Folder& folder, OpenContext& context) {
  if (json_opener(index) != '{') return nullptr;
  Tree& tree = context.tree;
  Tree json;
  json.limits = tree.limits;
  const auto [placements, ids, nesting, nesting_crc] = parse_index_file(index, json);
  if (context.verify_checksums && !nesting_crc.empty() && tree_checksum(nesting) != nesting_crc) {
    fail(ErrorKind::checksum, "its {} has a wrong checksum: the index is damaged", kTreeKey);
  }
  context.in_shard = true;
  if (placements.empty()) fail(ErrorKind::corrupt, "the index's weight_map is empty");
  NameIndex positions(placements.size());
  for (std::size_t i = 0; i < placements.size(); ++i) positions.insert(placements[i].name, i);

  Dict whole{.items = std::vector<Dict::Item>(placements.size())};
  PythonType type = PythonType::plain;
  std::vector<std::string> repeated;
  for (const std::string_view shard : list_shards(placements, folder)) {
    const Value& root = read_shard(folder, shard, ids, context);
    const Dict& part = *root.get<Dict>();
    const std::size_t repeated_before = repeated.size();
    for (const Dict::Item& item : part.items) {
      const std::optional<std::size_t> position = positions.find(key_text(*item.first));
      // Where several shards have a name, the index says which one counts.
      if (!position) {
        whole.items.push_back(item);
      } else if (placements[*position].shard == shard) {
        Dict::Item& slot = whole.items[*position];
        // Keys such as 1 and "1" both stay, for naming to refuse.
        (slot.first == nullptr ? slot : whole.items.emplace_back()) = item;
      } else {
        repeated.push_back(fmt::format("{} in {}", placements[*position].name, shard));
      }
    }
    if (repeated.size() > repeated_before) tree.source_roots.emplace_back(shard, &root);
    if (whole.metadata == nullptr) whole.metadata = part.metadata;
    if (root.python_type == PythonType::ordered_dict) type = root.python_type;
  }
  context.in_shard = false;
  if (!repeated.empty()) {
    tree.add_note(
        "the index puts these in other shards, so they are passed over; open the shard to reach "
        "one: " +
        list_text(repeated));
  }
  tree.drop_repeated_metadata();

  for (std::size_t i = 0; i < placements.size(); ++i) {
    if (whole.items[i].first != nullptr) continue;
    const std::string reason =
        fmt::format("the index puts it in {}, which lacks it; are the files from different saves?",
                    printable(placements[i].shard));
    whole.items[i] = {tree.add(placements[i].name),
                      tree.add(unreadable_tensor(DType::bits8, {}, ErrorKind::corrupt, reason))};
  }
  const Value* const flat = tree.add(Value{std::move(whole), type});
  return nesting.empty() ? restore_tree(flat, tree) : restore_from_index(*flat, nesting, tree);
}

std::vector<std::string> shards_named_by(const Source& index) {
  try {
    Tree json;
    const std::vector<std::string_view> shards =
        distinct_shards(parse_index_file(index, json).placements);
    return {shards.begin(), shards.end()};
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw;
    return {};
  }
}

}  // namespace statedict::detail
