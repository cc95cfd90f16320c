// Each rank has given torch.save its own DTensors or ShardedTensors, in files that are numbered.
#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/distributed/assemble.hpp"
#include "formats/distributed/fields.hpp"
#include "formats/distributed/read.hpp"
#include "formats/pytorch/tensors.hpp"
#include "formats/table.hpp"
#include "tree/names.hpp"

namespace statedict::detail {
namespace {

using FilesByRank = std::map<std::uint64_t, std::string>;

// A file's name with a star for one of its numbers, and that number.
using Numbering = std::pair<std::string, std::uint64_t>;

// The number after "rank", or else each number.
std::vector<Numbering> numberings_of(const std::string& name) {
  constexpr const char* kDigits = "0123456789";
  if (!has_extension(name, &Extension::names_model) || name.ends_with(".safetensors")) return {};
  const std::size_t rank = name.find_first_of(kDigits, name.find("rank"));
  std::vector<Numbering> all;
  for (std::size_t begin = name.find_first_of(kDigits); begin < without_extension(name).size();) {
    const std::size_t end = name.find_first_not_of(kDigits, begin);
    if (end - begin <= 9 && (rank == std::string::npos || begin == rank)) {
      all.emplace_back(name.substr(0, begin) + "*" + name.substr(end),
                       std::stoull(name.substr(begin, end - begin)));
    }
    begin = name.find_first_of(kDigits, end);
  }
  return all;
}

// Files whose names differ only in the number that is most like a rank.
std::map<std::string, FilesByRank> numbered_files(const Folder& folder) {
  const std::vector<std::string> names = folder.list();
  std::map<std::string, std::set<std::uint64_t>> numbers;
  for (const std::string& name : names) {
    for (const auto& [family, number] : numberings_of(name)) numbers[family].insert(number);
  }
  // It varies among the files, counts from 0 as steps seldom do, and is small.
  const auto likeness = [&](const Numbering& one) {
    const std::set<std::uint64_t>& all = numbers.at(one.first);
    return std::tuple(all.size() > 1, all.contains(0), -static_cast<std::int64_t>(*all.rbegin()));
  };
  std::map<std::string, FilesByRank> families;
  for (const std::string& name : names) {
    const std::vector<Numbering> own = numberings_of(name);
    // Of equals, the last.
    const auto best = std::ranges::max_element(own.rbegin(), own.rend(), {}, likeness);
    if (best != own.rend()) families[best->first][best->second] = name;
  }
  return families;
}

bool names_sharded_class(const Tree& tree) {
  return std::ranges::any_of(tree.callables, [](const std::string& name) {
    return name.starts_with("torch.") &&
           (name.ends_with(".DTensor") || name.ends_with(".ShardedTensor"));
  });
}

std::optional<std::uint64_t> count_in(const Value* value) {
  return value != nullptr ? as_count(*value) : std::nullopt;
}

[[noreturn]] void fail_layout(std::string_view what) {
  fail(ErrorKind::unsupported, "its shards cannot be joined: {}", what);
}

bool has_class(const Value* value, std::string_view end) {
  return value->is<Object>() && value->get<Object>()->class_name.ends_with(end);
}

// The axes of the mesh in the order in which they cut the tensor.
std::vector<std::size_t> cutting_order(const Value* spec, const Shape& mesh) {
  const auto placements = items_of(find_field(spec, "placements"));
  std::vector<std::size_t> order(placements.size());
  std::iota(order.begin(), order.end(), 0);
  // FSDP over tensor parallelism cuts what the later axes have cut already.
  const auto is_strided = [&](std::size_t axis) {
    return has_class(placements[axis], "._StridedShard");
  };
  const auto dim = [&](std::size_t axis) { return count_in(find_field(placements[axis], "dim")); };
  for (const std::size_t axis : order) {
    std::uint64_t later = 1;
    for (std::size_t other = axis + 1; other < order.size(); ++other)
      later *= dim(other) == dim(axis) ? mesh[other] : 1;
    const Value* const factor = find_field(placements[axis], "split_factor");
    if (is_strided(axis) &&
        count_in(factor != nullptr ? factor : find_field(placements[axis], "_split_factor")) !=
            later)
      fail_layout("they are strided");
  }
  const auto strided = std::ranges::stable_partition(order, std::not_fn(is_strided));
  std::ranges::reverse(strided);
  for (const Value* const entry : items_of(find_field(spec, "shard_order"))) {
    const auto* pair = entry->get<Object>();
    const auto axes = pair != nullptr && pair->arguments.size() == 2 ? as_shape(*pair->arguments[1])
                                                                     : std::nullopt;
    if (axes && strided.empty() && !std::ranges::is_sorted(*axes))
      fail_layout("they are cut in an order of their own");
  }
  return order;
}

class ShardJoiner {
 public:
  explicit ShardJoiner(Replicas& replicas) : replicas_(replicas) {}

  // `parts` has the attributes of one tensor on each rank.
  LazyTensor join(const LazyTensor& whole, std::span<const Value* const> parts) {
    std::vector<SavedBox> boxes;
    if (find_field(parts[0], "_spec") != nullptr) {
      add_dtensors(whole.shape, parts, boxes);
    } else {
      for (const Value* const part : parts) add_shards(part, boxes);
    }
    return assemble(whole.dtype, whole.shape, std::move(boxes), replicas_);
  }

  std::uint64_t world_size = 0;

 private:
  static LazyTensor local(const Value* value) {
    const TensorPtr tensor = value != nullptr ? stored_tensor(*value) : nullptr;
    if (!tensor) fail_layout("a rank's own part is unreadable");
    return *tensor;
  }

  void add_shards(const Value* part, std::vector<SavedBox>& boxes) {
    world_size =
        std::max(world_size,
                 count_in(find_field(find_field(part, "_group"), "local_world_size")).value_or(0));
    for (const Value* const shard : items_of(find_field(part, "_local_shards"))) {
      const Value* const offsets = find_field(find_field(shard, "metadata"), "shard_offsets");
      const auto origin = offsets != nullptr ? as_shape(*offsets) : std::nullopt;
      if (!origin) fail_layout("one has no offsets");
      boxes.push_back({*origin, local(find_field(shard, "tensor"))});
    }
  }

  void add_dtensors(const Shape& shape, std::span<const Value* const> parts,
                    std::vector<SavedBox>& boxes) {
    std::vector<Shape> places;
    Shape mesh;
    for (const Value* const part : parts) {
      const Value* const own = find_field(find_field(part, "_spec"), "mesh");
      for (const char* const ranks : {"_flatten_rank_map", "_flatten_mesh_list"})
        world_size = std::max<std::uint64_t>(world_size, items_of(find_field(own, ranks)).size());
      const Value* const place = find_field(own, "_coordinate_on_dim");
      places.push_back(place != nullptr ? as_shape(*place).value_or(Dims()) : Dims());
      mesh.resize(std::max(mesh.size(), places.back().size()), 1);
      for (std::size_t axis = 0; axis < places.back().size(); ++axis) {
        if (places.back()[axis] < 0 || places.back()[axis] > kMostRanks)
          fail_layout("a rank lies outside its mesh");
        mesh[axis] = std::max(mesh[axis], places.back()[axis] + 1);
      }
    }
    for (std::size_t rank = 0; rank < parts.size() && world_size <= parts.size(); ++rank) {
      if (!places[rank].empty()) boxes.push_back(box_of(shape, parts[rank], mesh, places[rank]));
    }
  }

  static SavedBox box_of(Shape extents, const Value* part, const Shape& mesh, const Shape& place) {
    const Value* const spec = find_field(part, "_spec");
    const auto placements = items_of(find_field(spec, "placements"));
    if (placements.size() != place.size() || !checked_numel(extents))
      fail_layout("its placements do not fit its mesh");
    SavedBox box{Shape(extents.size()), local(find_field(part, "_local_tensor"))};
    for (const std::size_t axis : cutting_order(spec, mesh)) {
      if (has_class(placements[axis], ".Replicate")) continue;
      const auto dim = count_in(find_field(placements[axis], "dim"));
      if (!has_class(placements[axis], "Shard") || !dim || *dim >= extents.size())
        fail_layout("a placement is neither Shard nor Replicate");
      const std::int64_t step = (extents[*dim] + mesh[axis] - 1) / mesh[axis];
      const std::int64_t begin = std::min(step * place[axis], extents[*dim]);
      box.origin[*dim] += begin;
      extents[*dim] = std::min(step, extents[*dim] - begin);
    }
    if (box.tensor.shape != extents && (box.tensor.numel() > 0 || numel(extents) > 0))
      fail_layout(fmt::format("a rank has {} where {} belongs", shape_text(box.tensor.shape),
                              shape_text(extents)));
    return box;
  }

  static constexpr std::int64_t kMostRanks = 1 << 24;
  Replicas& replicas_;
};

const Value* sharded_attributes(const Value& value) {
  const Value* const attributes = value.get<TensorValue>()->attributes;
  return find_field(attributes, "_spec") != nullptr ||
                 find_field(attributes, "_local_shards") != nullptr
             ? attributes
             : nullptr;
}

void expect_all_ranks(const std::string& family, const FilesByRank& files,
                      std::uint64_t world_size) {
  if (files.size() >= world_size) return;
  std::vector<std::string> missing;
  for (std::uint64_t rank = 0; rank < world_size && missing.size() < 100; ++rank) {
    if (!files.contains(rank)) missing.push_back(fmt::format("rank {}", rank));
  }
  fail(ErrorKind::io, "{} was saved by {} ranks, and there is no file for {}", printable(family),
       world_size, list_text(missing));
}

// What the ranks have under one name: null where one lacks it.
struct RankValues {
  std::vector<const Value*> values = {};
  const Value* parent = nullptr;  // The first rank's container of it, and its place there.
  std::size_t index = 0;
};

// The tree is still being built, so its values may change. A plain value is replaced in its
// container, since other names may share it.
void put_merged(const std::string& name, const RankValues& old, const Value* merged,
                const Value& root, Tree& tree) {
  auto* const parent = const_cast<Value*>(old.parent);
  if (parent != nullptr && parent->is<Dict>()) {
    parent->get<Dict>()->items[old.index].second = merged;
  } else if (parent != nullptr && parent->is<Sequence>()) {
    parent->get<Sequence>()->items[old.index] = merged;
  } else if (auto* const dict = const_cast<Value&>(root).get<Dict>()) {
    dict->items.emplace_back(tree.add(parent == nullptr ? name : name + "_by_rank"), merged);
  } else {
    fail(ErrorKind::unsupported, "the ranks differ in {}; open each rank's file by its name",
         printable(name));
  }
}

const Value* join_ranks(const Folder& folder, const std::string& family, const FilesByRank& files,
                        OpenContext& context) {
  Tree& tree = context.tree;
  std::vector<const Value*> roots;
  std::map<std::string, RankValues> tensors;
  std::map<std::string, RankValues> plain;
  for (const auto& [rank, name] : files) {
    try {
      const Value* const own = read_source(context.open_file(folder, name), context);
      const Names names = name_values(*own, tree.limits, Leaves::all);
      for (const Leaf& leaf : names.leaves) {
        RankValues& one = (leaf.value->is<TensorValue>() ? tensors : plain)[std::string(leaf.name)];
        if (one.values.size() > roots.size()) continue;  // Keys such as 1 and "1" are one name.
        one.values.resize(roots.size());
        one.values.push_back(leaf.value);
        if (!roots.empty() || leaf.parent == kNoParent) continue;
        one.parent = names.branches[leaf.parent].value;
        one.index = leaf.index;
      }
      // The first rank's tree becomes the whole one.
      if (!roots.empty()) tree.source_roots.emplace_back(name, own);
      roots.push_back(own);
    } catch (const Error& error) {
      rethrow_in(printable(name), error);
    }
  }
  Replicas replicas(context);
  ShardJoiner joiner(replicas);
  std::map<const Value*, Value> joined;  // Tied names are one value.
  std::vector<std::string> listed;
  for (const auto& [name, one] : tensors) {
    const std::vector<const Value*>& values = one.values;
    if (values.size() != files.size() || std::ranges::count(values, nullptr) > 0)
      fail(ErrorKind::unsupported,
           "only some ranks' files have {}, so they are no shards of one model", printable(name));
    std::vector<const Value*> parts(values.size());
    std::ranges::transform(values, parts.begin(),
                           [](const Value* own) { return sharded_attributes(*own); });
    if (parts[0] == nullptr) {
      const Value* const merged = replicas.merge(name, values);
      if (merged == values[0]) continue;
      joined.emplace(values[0], Value{*merged->get<Sequence>()});
      listed.push_back(name);
      continue;
    }
    const LazyTensor& first = *values[0]->get<TensorValue>()->tensor;
    LazyTensor whole;
    try {
      whole = joiner.join(first, parts);
    } catch (const Error& error) {
      whole = unreadable_tensor(first.dtype, first.shape, error.kind(), error.what());
    }
    joined.emplace(values[0],
                   Value{TensorValue{tree.share(std::move(whole))}, values[0]->python_type});
  }
  expect_all_ranks(family, files, joiner.world_size);
  for (const auto& [name, one] : plain) {
    const Value* const merged = replicas.merge(name, one.values);
    if (merged == one.values[0]) continue;
    put_merged(name, one, merged, *roots[0], tree);
    if (std::ranges::count(one.values, merged) == 0) listed.push_back(name);
  }
  for (auto& [value, whole] : joined) *const_cast<Value*>(value) = std::move(whole);
  if (!listed.empty())
    tree.add_note("these differ among the ranks, so each is a list by rank: " + list_text(listed));
  return roots[0];
}

// Nullopt if none of the files opens.
std::optional<bool> holds_shards(const Folder& folder, const FilesByRank& files,
                                 const OpenContext& context) {
  for (const auto& [rank, name] : files) {
    Tree tree;
    tree.limits = context.tree.limits;
    OpenContext own{tree, context.verify_checksums};
    try {
      if (try_read_source(own.open_file(folder, name), own)) return names_sharded_class(tree);
    } catch (const Error&) {
      // Whoever then reads the file says what is wrong with it.
    }
  }
  return std::nullopt;
}

// The sets of files that hold shards. A set that does not open stays if it is numbered like those,
// so that its damage is an error.
std::map<std::string, FilesByRank> sharded_families(const Folder& folder,
                                                    const OpenContext& context) {
  std::map<std::string, FilesByRank> sharded;
  std::map<std::string, FilesByRank> unreadable;
  for (auto& [family, files] : numbered_files(folder)) {
    const std::optional<bool> holds = holds_shards(folder, files, context);
    if (holds.value_or(true)) (holds ? sharded : unreadable)[family] = std::move(files);
  }
  if (sharded.empty()) return sharded;
  const std::size_t ranks = sharded.begin()->second.size();
  std::erase_if(unreadable, [&](const auto& one) { return one.second.size() != ranks; });
  sharded.merge(unreadable);
  return sharded;
}

}  // namespace

bool may_be_rank_file(const std::string& name) { return !numberings_of(name).empty(); }

const Value* read_rank_files(const Folder& folder, OpenContext& context) {
  const auto families = sharded_families(folder, context);
  if (families.size() == 1)
    return join_ranks(folder, families.begin()->first, families.begin()->second, context);
  // Such as a model's files beside its optimizer's. Each is a subtree, named as its files start.
  Dict all;
  for (const auto& [family, files] : families) {
    std::string name = family.substr(0, family.find_first_of("_-.*"));
    const auto starts_alike = [&](const auto& other) { return other.first.starts_with(name); };
    if (name.empty() || std::ranges::count_if(families, starts_alike) > 1)
      name = without_extension(family);
    all.items.emplace_back(context.tree.add(std::move(name)),
                           join_ranks(folder, family, files, context));
  }
  return families.empty() ? nullptr : context.tree.add(std::move(all));
}

void note_rank_piece(const Value& root, Tree& tree) {
  if (names_sharded_class(tree)) {
    tree.add_note(
        "it has one rank's shards of a model; the folder with every rank's file opens as the "
        "whole");
  } else if (find_field(&root, "ds_version") != nullptr &&
             (find_field(find_field(&root, "optimizer_state_dict"), "zero_stage") != nullptr ||
              find_field(&root, "param_shapes") != nullptr)) {
    tree.add_note(
        "it is one piece of a DeepSpeed ZeRO checkpoint; the folder opens as the whole float32 "
        "weights");
  }
}

}  // namespace statedict::detail
