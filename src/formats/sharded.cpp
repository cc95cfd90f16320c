#include "formats/sharded.hpp"

#include <simdjson.h>

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "base/name_index.hpp"
#include "base/text.hpp"
#include "formats/json.hpp"
#include "formats/safetensors/seal.hpp"
#include "formats/safetensors/tree_json.hpp"
#include "io/sources.hpp"
#include "tree/names.hpp"

namespace statedict::detail {
namespace {

struct Placement {
  std::string_view name;
  std::string_view shard;
};

// A safetensors file may start with a brace too, but then a byte of its length is zero.
bool is_json_object(const Source& source) {
  const std::string text =
      plain_json(read_string(source, 0, std::min<std::uint64_t>(source.size(), 1024)));
  return text.starts_with('{') && text.find('\0') == std::string::npos;
}

// Its text lies in the parser.
struct Index {
  std::vector<Placement> placements;
  std::string_view shard_ids;  // Only in an index that we wrote.
};

Index parse_index_file(const Source& index, const Limits& limits, simdjson::dom::parser& parser) {
  const std::string json = read_json_text(index, limits);
  simdjson::dom::object root;
  if (const auto error = parser.parse(json).get(root)) {
    fail(ErrorKind::corrupt, "its JSON is damaged or truncated: {}",
         simdjson::error_message(error));
  }
  int maps = 0;
  for (const auto member : root) maps += static_cast<int>(member.key == "weight_map");
  simdjson::dom::object weight_map;
  if (maps > 1) fail(ErrorKind::corrupt, "the index has more than one weight_map");
  if (root["weight_map"].get(weight_map) != simdjson::SUCCESS) {
    fail(ErrorKind::unsupported,
         "it is JSON, but has no weight_map as the index of a sharded checkpoint does; it starts "
         "with '{}'",
         printable(json, 80));
  }
  std::vector<Placement> placements;
  for (const auto [name, shard] : weight_map) {
    if (shard.get(placements.emplace_back(Placement{name, {}}).shard) != simdjson::SUCCESS) {
      fail(ErrorKind::corrupt, "the index gives no file name for {}", printable(name));
    }
  }
  std::string_view ids;
  if (root["metadata"][kShardsKey].get(ids) != simdjson::SUCCESS) ids = {};
  return {std::move(placements), ids};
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

}  // namespace

const Value* read_sharded(const Source& index, const Folder& folder, OpenContext& context) {
  if (!is_json_object(index)) return nullptr;
  Tree& tree = context.tree;
  simdjson::dom::parser parser;
  const auto [placements, ids] = parse_index_file(index, tree.limits, parser);
  context.in_shard = true;
  if (placements.empty()) fail(ErrorKind::corrupt, "the index's weight_map is empty");
  NameIndex positions(placements.size());
  for (std::size_t i = 0; i < placements.size(); ++i) {
    if (positions.insert(placements[i].name, i)) {
      fail(ErrorKind::corrupt, "the index names {} twice", printable(placements[i].name));
    }
  }

  Dict whole{.items = std::vector<Dict::Item>(placements.size())};
  PythonType type = PythonType::plain;
  std::vector<std::string> repeated;
  for (const std::string_view shard : list_shards(placements, folder)) {
    const Value& root = read_shard(folder, shard, ids, context);
    const Dict& part = *root.get<Dict>();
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
    whole.items[i] = {tree.add(std::string(placements[i].name)),
                      tree.add(unreadable_tensor(DType::bits8, {}, ErrorKind::corrupt, reason))};
  }
  return restore_tree(tree.add(Value{std::move(whole), type}), tree);
}

std::vector<std::string> shards_named_by(const Source& index) {
  try {
    simdjson::dom::parser parser;
    const std::vector<std::string_view> shards =
        distinct_shards(parse_index_file(index, {}, parser).placements);
    return {shards.begin(), shards.end()};
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw;
    return {};
  }
}

}  // namespace statedict::detail
