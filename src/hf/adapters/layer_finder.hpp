// Finds the weights that an adapter names among a model's, and how each of them lies.
#pragma once

#include "hf/adapters/adapter.hpp"
#include "items/items.hpp"

namespace statedict::detail {

class LayerFinder {
 public:
  /// Chooses the prefix by which the two differ. transformers' classes with and without a head
  /// differ by one such as "transformer.", and a training checkpoint may add one of its own.
  LayerFinder(const Adapter& adapter, Items& items);

  /// The checkpoint's name for one of the adapter's.
  [[nodiscard]] std::string own_name(const std::string& name) const { return prefixes_(name); }

  /// These take the adapter's names, and give null for what is absent.
  Item* tensor(const std::string& name) { return find(prefixes_(name)); }
  Item* weight_of(const std::string& module) { return weight_under(module, prefixes_); }
  /// The module's parameters that the adapter targets, in the order in which a class defines them.
  std::vector<Item*> parameters_of(const std::string& module);

  Item* bias_of(const Item& weight);
  /// Whether the weight is [inputs, outputs].
  bool is_transposed(const Item& weight, const LoraLayer& layer);

  /// To be called once items have been added.
  void look_again() { index_.emplace(items_); }

 private:
  struct Prefixes {
    std::string dropped = {};
    std::string added = {};

    [[nodiscard]] std::string operator()(const std::string& name) const {
      return added + name.substr(name.starts_with(dropped) ? dropped.size() : 0);
    }
  };

  Item* find(const std::string& name);
  Item* weight_under(const std::string& module, const Prefixes& prefixes);
  void choose_prefixes();
  std::optional<bool> are_siblings_transposed(std::string_view name);

  const Adapter& adapter_;
  Items& items_;
  std::optional<ItemIndex> index_;
  Prefixes prefixes_;
  std::optional<bool> has_plain_layers_;
  std::map<std::string, std::optional<bool>> verdicts_;  // On the layers of each parent.
};

}  // namespace statedict::detail
