#include <algorithm>
#include <map>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/distributed/assemble.hpp"
#include "formats/distributed/read.hpp"
#include "formats/json_tree.hpp"
#include "formats/pytorch/tensors.hpp"
#include "tree/names.hpp"

namespace statedict::detail {
namespace {

using Origins = std::map<std::string, Shape>;

bool is_rank_file(std::string_view name) {
  return name.starts_with("shard-") && name.ends_with(".safetensors");
}

// The metadata's text is {NAME: {"saved_offsets": [...]}, ...}.
std::optional<Origins> origins_in(const Tree& tree) {
  const auto found = std::ranges::find_if(
      tree.metadata, [](const auto& pair) { return pair.first == kShardingKey; });
  if (found == tree.metadata.end()) return std::nullopt;
  Tree json;
  Origins origins;
  try {
    const Value& tensors = *parse_json_tree(found->second, json);
    if (!tensors.is<Dict>()) fail(ErrorKind::corrupt, "it is no object");
    for (const auto& [name, description] : children(tensors)) {
      const Value* const offsets = find_item(description, "saved_offsets");
      const std::optional<Dims> origin = offsets != nullptr ? as_shape(*offsets) : std::nullopt;
      if (!origin) fail(ErrorKind::corrupt, "{} has no offsets", printable(name));
      origins[name] = *origin;
    }
  } catch (const Error& error) {
    rethrow_in(fmt::format("its {} is damaged", kShardingKey), error);
  }
  return origins;
}

// The files do not record the whole shape, so it is the one that just holds the boxes.
LazyTensor assemble_tightly(std::vector<SavedBox> boxes, Replicas& replicas) {
  const DType dtype = boxes.front().tensor.dtype;
  Shape shape(boxes.front().tensor.shape.size());
  for (const auto& [origin, part] : boxes) {
    for (std::size_t i = 0; i < std::min({shape.size(), origin.size(), part.shape.size()}); ++i) {
      shape[i] = std::max(shape[i], checked_add(origin[i], part.shape[i]).value_or(0));
    }
  }
  return assemble(dtype, shape, std::move(boxes), replicas);
}

// A slice that is shorter than the first ends its tensor, so its rank was the last one.
bool has_short_end(std::span<const SavedBox> boxes) {
  const auto [first, last] = std::ranges::minmax_element(boxes, {}, &SavedBox::origin);
  return last->tensor.numel() < first->tensor.numel();
}

}  // namespace

const Value* read_distributed_safetensors(const Folder& folder, OpenContext& context) {
  Tree& tree = context.tree;
  std::map<std::string, std::vector<SavedBox>> boxes;
  std::set<std::string> ranks;
  for (const std::string& file : folder.list()) {
    if (!is_rank_file(file)) continue;
    try {
      const Value& root = *read_source(context.open_file(folder, file), context);
      std::optional<Origins> origins = origins_in(tree);
      tree.metadata.clear();
      if (!origins && boxes.empty()) return nullptr;
      if (!origins) fail(ErrorKind::corrupt, "it lacks the {} of the other files", kShardingKey);
      tree.source_roots.emplace_back(file, &root);
      ranks.insert(file.substr(0, file.find('-', file.find('-') + 1)));
      for (const auto& [name, value] : children(root)) {
        const auto* node = value->get<TensorValue>();
        if (node != nullptr) boxes[name].push_back({(*origins)[name], *node->tensor});
      }
    } catch (const Error& error) {
      rethrow_in(printable(file), error);
    }
  }
  if (boxes.empty()) return nullptr;
  if (std::ranges::none_of(boxes, [](const auto& one) { return has_short_end(one.second); })) {
    tree.add_note(fmt::format(
        "the files record no whole shapes, so the tensors are whole only if the run had just {}",
        count_text(ranks.size(), "rank")));
  }
  Replicas replicas(context);
  Dict whole;
  for (auto& [name, own] : boxes) {
    whole.items.emplace_back(tree.add(name), tree.add(assemble_tightly(std::move(own), replicas)));
  }
  tree.format = "pytorch-distributed";
  return tree.add(std::move(whole));
}

// The first rank's boxes all start at zero, as whole tensors do, so only its name gives it away.
void refuse_distributed_slices(std::string_view name, const Tree& tree) {
  const std::optional<Origins> origins = origins_in(tree);
  const auto is_shifted = [](const auto& pair) { return pair.second != Shape(pair.second.size()); };
  if (!origins || (!is_rank_file(name) && std::ranges::none_of(*origins, is_shifted))) return;
  fail(ErrorKind::unsupported,
       "it holds one rank's slices of the tensors of a distributed checkpoint; open the folder "
       "that it lies in");
}

}  // namespace statedict::detail
