#include "hf/adapters/layer_finder.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace statedict::detail {
namespace {

std::string_view parent_of(std::string_view name) {
  return name.substr(0, name.find('.') == std::string_view::npos ? 0 : name.rfind('.'));
}

bool is_oblong(const Item& item) {
  const Dims& shape = item.tensor->shape;
  return shape.size() == 2 && shape[0] != shape[1];
}

}  // namespace

LayerFinder::LayerFinder(const Adapter& adapter, Items& items)
    : adapter_(adapter), items_(items), index_(std::in_place, items) {
  choose_prefixes();
}

Item* LayerFinder::find(const std::string& name) {
  const Item* const item = index_->find(name);
  return item != nullptr && item->tensor ? &items_[item - items_.data()] : nullptr;
}

Item* LayerFinder::weight_under(const std::string& module, const Prefixes& prefixes) {
  Item* const weight = find(prefixes(module + ".weight"));
  return weight != nullptr ? weight : find(prefixes(module + ".in_proj_weight"));
}

std::vector<Item*> LayerFinder::parameters_of(const std::string& module) {
  const std::string own = prefixes_(module);
  std::vector<Item*> found;
  for (const Item* const item : index_->below(own)) {
    if (item->tensor && parent_of(item->name) == own &&
        adapter_.targets_parameter(module + std::string(item->name.substr(own.size()))))
      found.push_back(&items_[item - items_.data()]);
  }
  // A class defines its projections in the order in which it runs them.
  std::ranges::stable_partition(found, [](const Item* item) {
    const std::string_view name = item->name.substr(item->name.rfind('.') + 1);
    return !name.starts_with("down") && !name.starts_with("output") && name != "w2";
  });
  return found;
}

// The prefixes under which the most modules are found.
void LayerFinder::choose_prefixes() {
  std::vector<std::string> modules;
  modules.reserve(adapter_.layers.size());
  for (const auto& [module, layer] : adapter_.layers) modules.push_back(module);
  for (const auto& [module, layers] : adapter_.parameters) modules.push_back(module);
  for (const auto& [name, rows] : adapter_.tokens) modules.emplace_back(parent_of(name));
  std::set<std::string_view> present;
  for (const Item& item : items_) {
    if (item.tensor) present.insert(parent_of(item.name));
  }
  const auto found = [&](const Prefixes& prefixes) {
    return std::ranges::count_if(
        modules, [&](const std::string& one) { return present.contains(prefixes(one)); });
  };
  auto most = found({});
  if (most == std::ssize(modules) || adapter_.has_loose_names) return;
  const std::string& deepest = *std::ranges::max_element(modules, {}, &std::string::size);
  std::vector<Prefixes> candidates = {{deepest.substr(0, deepest.find('.') + 1)}};
  std::set<std::string_view> seen;
  for (const Item& item : items_) {
    const std::string_view module = parent_of(item.name);
    if (item.selected && module.ends_with('.' + deepest) && seen.insert(module).second)
      candidates.push_back({{}, std::string(module.substr(0, module.size() - deepest.size()))});
  }
  std::vector<std::string> best;
  for (const Prefixes& candidate : candidates) {
    const auto count = found(candidate);
    if (count < most || (count == most && best.empty())) continue;
    if (count > std::exchange(most, count)) best.clear();
    best.push_back(candidate(deepest));
    prefixes_ = candidate;
  }
  if (best.size() > 1) {
    fail(ErrorKind::mismatch,
         "its layer {} may be any of {}; choose the model with top_level_key (--key)",
         printable(deepest), list_text(best));
  }
}

Item* LayerFinder::bias_of(const Item& weight) {
  return find(std::string(weight.name.substr(0, weight.name.rfind("weight"))) + "bias");
}

// Whether the layers beside this one are all [inputs, outputs], as their biases show.
std::optional<bool> LayerFinder::are_siblings_transposed(std::string_view name) {
  const std::string_view parent = parent_of(parent_of(name));
  const auto [known, is_new] = verdicts_.try_emplace(std::string(parent));
  std::optional<bool>& verdict = known->second;
  if (!is_new) return verdict;
  for (const Item* const other : index_->below(parent)) {
    if (!other->tensor || !other->name.ends_with(".weight") || !is_oblong(*other) ||
        parent_of(parent_of(other->name)) != parent) {
      continue;
    }
    const Item* const bias = bias_of(*other);
    if (bias == nullptr) continue;
    const bool transposed = bias->tensor->numel() == other->tensor->shape[1];
    if (verdict == !transposed) return verdict = std::nullopt;
    verdict = transposed;
  }
  return verdict;
}

// PEFT goes by each layer's class, and the config has only what held for the last layer. So a model
// that mixes GPT-2's Conv1D with Linear needs other signs, for its square weights.
bool LayerFinder::is_transposed(const Item& weight, const LoraLayer& layer) {
  if (layer.is_embedding || weight.tensor->shape.size() != 2) return layer.is_embedding;
  if (is_oblong(weight)) return weight.tensor->shape[0] != layer.up->shape[0];
  if (!has_plain_layers_) {
    has_plain_layers_ = std::ranges::any_of(adapter_.layers, [&](const auto& one) {
      const Item* const own = weight_of(one.first);
      return own != nullptr && !one.second.is_embedding && is_oblong(*own) &&
             own->tensor->shape[0] == one.second.up->shape[0];
    });
  }
  if (adapter_.fan_in_fan_out && has_plain_layers_ == false) return true;
  return are_siblings_transposed(weight.name).value_or(adapter_.fan_in_fan_out);
}

}  // namespace statedict::detail
