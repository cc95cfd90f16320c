#include "hf/transformers/ties.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "hf/conventions.hpp"
#include "hf/transformers/loaded_weights.hpp"
#include "items/rebuild.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// For a class that we do not know: its output layer, if one embedding has that shape, and the
// embeddings that were saved as the same tensor.
std::vector<Tie> likely_ties(const Items& items) {
  const Dims shape = word_embedding_shape(items);
  const auto first = [&](bool (*names)(std::string_view)) {
    return std::ranges::find_if(items, [&](const Item& item) {
      return item.tensor && item.tensor->shape == shape && names(item.name);
    });
  };
  const auto head = first(names_output_layer);
  if (shape.empty() || head == items.end()) return {};
  const Item& embedding = *first(names_word_embedding);
  std::vector<Tie> ties{{std::string(head->name), std::string(embedding.name)}};
  for (const Item& item : items) {
    if (&item != &embedding && item.tensor && names_word_embedding(item.name) &&
        are_tied(*item.tensor, *embedding.tensor))
      ties.emplace_back(item.name, embedding.name);
  }
  return ties;
}

// A base model's own file lacks the prefix.
std::vector<Tie> ties_among(const Items& items, const ModelClass& kind) {
  if (!kind.is_known()) return likely_ties(items);
  std::vector<Tie> ties = kind.ties();
  const std::string prefix = kind.prefix();
  if (std::ranges::any_of(items, [&](const Item& item) { return item.name.starts_with(prefix); }))
    return ties;
  for (Tie& tie : ties) {
    for (std::string* const name : {&tie.first, &tie.second})
      name->erase(0, name->starts_with(prefix) ? prefix.size() : 0);
  }
  return ties;
}

}  // namespace

bool have_equal_bytes(const Item& a, const Item& b, const TransferOptions& options) {
  if (are_tied(*a.tensor, *b.tensor)) return true;
  if (a.tensor->dtype != b.tensor->dtype || a.tensor->shape != b.tensor->shape) return false;
  struct Differs {};
  Transfer transfer(options);
  transfer.stream_pair(std::string(a.name), a.tensor, b.tensor, [](const Chunk& x, const Chunk& y) {
    if (!std::ranges::equal(x.bytes, y.bytes)) throw Differs{};
  });
  try {
    transfer.run();
  } catch (const Differs&) {
    return false;
  }
  return true;
}

std::vector<TieGroup> complete_ties(Items& loaded, std::span<const Tie> ties) {
  std::map<std::string, std::vector<std::string>> members;
  for (const auto& [name, source] : ties)
    members.try_emplace(source, 1, source).first->second.push_back(name);
  std::vector<TieGroup> groups;
  for (const auto& [source, names] : members) {
    const auto place_of = [&](const std::string& name) -> std::size_t {
      return std::ranges::find_if(
                 loaded, [&](const Item& item) { return item.tensor && item.name == name; }) -
             loaded.begin();
    };
    const auto is_there = [&](const std::string& name) { return place_of(name) < loaded.size(); };
    const auto present = std::ranges::find_if(names, is_there);
    if (present == names.end() || loaded[place_of(*present)].coding.is_part()) continue;
    TieGroup& group = groups.emplace_back();
    for (const std::string& name : names) {
      group.push_back(place_of(name));
      if (is_there(name)) continue;
      Item copy = loaded[place_of(*present)];
      copy.rename(name);
      loaded.push_back(std::move(copy));
    }
  }
  return groups;
}

Checkpoint follow_ties(const Checkpoint& weights, ModelConfig& config, bool drops_copies,
                       const TransferOptions& options) {
  const ModelClass kind(&config);
  const std::optional<bool> asked = config.ties_embeddings();
  if (kind.is_known() ? !kind.is_tied() : asked == false) return weights;
  const Names& names = Internal::subtree(weights).names();
  const auto has = [own = kind.ties()](const std::string& name) {
    return std::ranges::any_of(
        own, [&](const Tie& tie) { return tie.first == name || tie.second == name; });
  };
  LoadedWeights loaded(items_of(names.leaves), kind, {has});
  Items& items = loaded.items;
  const std::size_t stored = items.size();
  std::vector<std::size_t> copies;
  bool differs = false;
  for (const TieGroup& group : complete_ties(items, ties_among(items, kind))) {
    for (const std::size_t member : std::span(group).subspan(1)) {
      differs = differs || !have_equal_bytes(items[member], items[group[0]], options);
      if (member < stored && group[0] < stored) copies.push_back(member);
    }
  }
  if (differs) {
    if (can_be_untied(kind)) config.untie_embeddings();
    return items.size() > stored ? rebuild(weights, names, loaded.as_stored()) : weights;
  }
  if (!drops_copies || copies.empty() || (!kind.is_known() && !asked)) return weights;
  items.resize(stored);
  for (const std::size_t copy : copies) items[copy].selected = false;
  return rebuild(weights, names, loaded.as_stored());
}

bool can_be_untied(const ModelClass& kind) {
  if (!kind.stays_tied()) return true;
  const std::string version =
      kind.config() != nullptr ? kind.config()->settings().text("transformers_version") : "";
  if (!kind.is_tied() || !version.starts_with("4.")) return false;
  fail(ErrorKind::unsupported,
       "its tied weights no longer are equal, and in {} untying them would change more than that; "
       "save "
       "the base with transformers 5, which loads such a model, or save to a file",
       kind.name());
}

}  // namespace statedict::detail
