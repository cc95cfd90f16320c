#include "hf/transformers/loaded_weights.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/transformers/renaming.hpp"
#include "items/wrappers.hpp"

namespace statedict::detail {

LoadedWeights::LoadedWeights(Items stored, const ModelClass& kind, const Model& model)
    : stored_(std::move(stored)) {
  std::vector<Renaming> renamings;
  std::vector<Renaming> fusions;
  for (const Conversion& conversion : kind.conversions())
    (conversion.rule["steps"].is_set() ? fusions : renamings)
        .emplace_back(conversion, kind.prefix());

  for (std::size_t i = 0; i < stored_.size(); ++i) {
    const std::string own = without_wrappers(stored_[i].name, false);
    Renaming::Result found{0, {own}};
    const Renaming* fusion = nullptr;
    for (const Renaming& renaming : renamings)
      found = renaming.apply(found.names[0]).value_or(found);
    found.names.resize(1);
    for (const Renaming& one : fusions) {
      if (fusion != nullptr || !stored_[i].tensor || stored_[i].coding.is_part()) break;
      if (std::optional<Renaming::Result> fused = one.apply(found.names[0])) {
        found = *std::move(fused);
        fusion = &one;
      }
    }
    const bool keeps_name = std::ranges::none_of(found.names, model.has) && model.has(own);
    if (keeps_name || fusion == nullptr) {
      renamed_.emplace_back(items.size(), i);
      items.emplace_back(stored_[i]).rename(keeps_name ? own : found.names[0]);
      continue;
    }
    Group& group =
        groups_.try_emplace(found.names[0], Group{{}, found.names, fusion->steps()}).first->second;
    group.sources.resize(std::max(group.sources.size(), fusion->source_count()));
    group.sources[found.source].push_back(i);
  }
  for (auto& [name, group] : groups_) add_outputs(group, kind, model);
  count_ = items.size();
}

void LoadedWeights::add_outputs(Group& group, const ModelClass& kind, const Model& model) {
  Fusion::Slots inputs;
  Item output{};
  bool is_selected = true;
  for (std::vector<std::size_t>& slot : group.sources) {
    // The names differ in one number.
    std::ranges::sort(slot, {}, [&](std::size_t i) {
      return std::pair(stored_[i].name.size(), stored_[i].name);
    });
    inputs.emplace_back();
    for (const std::size_t i : slot) {
      inputs.back().push_back((output = stored_[i]).tensor);
      is_selected = is_selected && output.selected;
    }
  }
  try {
    group.fusion.emplace(std::move(inputs), group.steps, group.names, kind.config(),
                         model.shape_of);
  } catch (const Error& error) {
    // Only whoever needs it fails.
    output.tensor =
        shared(unreadable_tensor(output.tensor->dtype, output.tensor->shape, error.kind(),
                                 fmt::format("{}: {}", printable(output.name), error.what())));
  }
  output.selected = is_selected;
  output.transformed = output.is_rearranged = true;
  group.first = items.size();
  for (std::size_t i = 0; i < group.names.size(); ++i) {
    if (group.fusion) output.tensor = group.fusion->output(i);
    items.emplace_back(output).rename(group.names[i]);
  }
}

Items LoadedWeights::as_stored() const {
  Items stored = stored_;
  const auto set = [&](std::size_t i, const TensorPtr& tensor) {
    stored[i].transformed = stored[i].transformed || stored[i].tensor != tensor;
    stored[i].tensor = tensor;
  };
  for (const auto& [loaded, own] : renamed_) {
    set(own, items[loaded].tensor);
    stored[own].selected = items[loaded].selected;
  }
  for (const auto& [name, group] : groups_) {
    Fusion::Slots outputs;
    bool has_changed = false;
    for (std::size_t i = 0; i < group.names.size(); ++i) {
      const TensorPtr& tensor = outputs.emplace_back(1, items[group.first + i].tensor)[0];
      has_changed =
          has_changed || (group.fusion ? tensor != group.fusion->output(i) : !tensor->failure);
    }
    if (!has_changed) continue;
    if (!group.fusion)
      fail(ErrorKind::unsupported, "statedict cannot tell how the file stores {}", printable(name));
    const Fusion::Slots inputs = group.fusion->undo(std::move(outputs));
    for (std::size_t slot = 0; slot < inputs.size(); ++slot) {
      if (inputs[slot].size() != group.sources[slot].size())
        fail(ErrorKind::mismatch, "the shape of {} has changed", printable(name));
      for (std::size_t i = 0; i < inputs[slot].size(); ++i)
        set(group.sources[slot][i], inputs[slot][i]);
    }
  }
  stored.insert(stored.end(), items.begin() + static_cast<std::ptrdiff_t>(count_), items.end());
  return stored;
}

}  // namespace statedict::detail
