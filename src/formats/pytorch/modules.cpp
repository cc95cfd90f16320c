#include <algorithm>
#include <array>
#include <unordered_set>
#include <vector>

#include "formats/pytorch/objects.hpp"
#include "formats/pytorch/tensors.hpp"
#include "tree/names.hpp"
#include "tree/references.hpp"

namespace statedict::detail {
namespace {

using Items = std::vector<Dict::Item>;

constexpr std::string_view kNotPersistent = "_non_persistent_buffers_set";

std::string_view text_of(const Value* value) {
  const auto* text = value->get<String>();
  return text == nullptr ? std::string_view() : std::string_view(*text);
}

// Quantized modules keep their weights outside their parameters, and add them in `state_dict()`.
bool is_quantized(const Object& object) {
  return object.class_name.starts_with("torch.") &&
         object.class_name.find(".quantized.") != std::string::npos;
}

bool has_tables(const Value* state, Tree& tree) {
  if (state == nullptr || !state->is<Dict>()) return false;
  charge_copy(tree, std::span(state->get<Dict>()->items).size_bytes());
  const auto has_dict = [&](std::string_view key) {
    const Value* const found = find_item(state, key);
    return found != nullptr && found->is<Dict>();
  };
  return has_dict("_parameters") && has_dict("_buffers");
}

// Any number of calls may share one large argument, so only its first items are looked at. A
// module's tables are among the first of its attributes.
const Value* early_item(const Value& value, std::string_view key) {
  constexpr std::size_t kMostItems = 32;
  const auto* dict = value.get<Dict>();
  for (std::size_t i = 0; dict != nullptr && i < std::min(dict->items.size(), kMostItems); ++i) {
    if (text_of(dict->items[i].first) == key) return dict->items[i].second;
  }
  return nullptr;
}

// The dict of a module's attributes, or null for any other object. It is the object's state, or a
// call rebuilds the module from it: as an argument, like torch.fx's, or within one, like
// StyleGAN's.
const Value* attributes_of(const Object& object, Tree& tree) {
  const Value* state = object.state;
  if (items_of(state).size() == 2) state = items_of(state)[0];  // The second has the slots.
  if (state != nullptr) return has_tables(state, tree) ? state : nullptr;
  for (const Value* argument : object.arguments) {
    for (const Value* dict : {argument, early_item(*argument, "state")}) {
      if (dict != nullptr && early_item(*dict, "_parameters") && has_tables(dict, tree))
        return dict;
    }
  }
  return nullptr;
}

// The values at or below `pending` from which a tensor can be reached, through cycles too.
std::unordered_set<const Value*> find_holders(std::vector<const Value*> pending) {
  std::unordered_set<const Value*> seen(pending.begin(), pending.end());
  pending.assign(seen.begin(), seen.end());
  std::vector<Dict::Item> edges;  // From child to parent.
  std::vector<const Value*> found;
  while (!pending.empty()) {
    const Value* const parent = pending.back();
    pending.pop_back();
    if (parent->is<TensorValue>()) found.push_back(parent);
    for_each_reference(*parent, [&](const Value* child, const Link& link) {
      if (link.role == Link::Role::key || link.role == Link::Role::metadata) return;
      if (!is_container(*child) && !child->is<TensorValue>()) return;
      edges.emplace_back(child, parent);
      if (seen.insert(child).second) pending.push_back(child);
    });
  }
  std::ranges::sort(edges, {}, &Dict::Item::first);
  std::unordered_set<const Value*> holders;
  while (!found.empty()) {
    const Value* const value = found.back();
    found.pop_back();
    if (!holders.insert(value).second) continue;
    for (auto edge = std::ranges::lower_bound(edges, value, {}, &Dict::Item::first);
         edge != edges.end() && edge->first == value; ++edge) {
      found.push_back(edge->second);
    }
  }
  return holders;
}

const Value* item_at(const Value* sequence, std::size_t index) {
  return index < items_of(sequence).size() ? items_of(sequence)[index] : nullptr;
}

// Sorts one module's attributes into `listed` and `unlisted`.
class Module {
 public:
  Module(const Object& object, const Value* attributes, Tree& tree)
      : object_(object), attributes_(attributes), tree_(tree) {}

  Object lower(const std::unordered_set<const Value*>& holders) {
    charge_copy(tree_, object_.class_name.size());
    for (const Dict::Item& item : table("_parameters")) add(item, !item.second->is<None>());
    add_buffers();
    Items others;
    for (const Dict::Item& item : attributes_->get<Dict>()->items) {
      if (const Value* const state = quantized_state(text_of(item.first), item.second)) {
        add({item.first, state}, true);
      } else {
        others.push_back(item);
      }
    }
    for (const Dict::Item& item : table("_modules")) add_submodule(item);
    for (const Dict::Item& item : others) {
      const std::string_view name = text_of(item.first);
      if (!is_bookkeeping(name)) add(item, !holders.contains(item.second));
    }
    for (std::size_t i = 0; i < object_.arguments.size(); ++i) {
      const Value* const argument = object_.arguments[i];
      if (argument == attributes_ || !holders.contains(argument)) continue;
      add({tree_.add("args." + std::to_string(i)), argument}, false);
    }
    return {.class_name = object_.class_name,
            .items = std::move(listed_),
            .unlisted = std::move(unlisted_)};
  }

 private:
  static bool is_bookkeeping(std::string_view name) {
    constexpr auto kNames = std::to_array<std::string_view>(
        {"_parameters", "_buffers", "_modules", "_backend", kNotPersistent,
         "_is_full_backward_hook", "_forward_hooks_with_kwargs", "_forward_hooks_always_called",
         "_forward_pre_hooks_with_kwargs"});
    return (name.starts_with('_') && name.ends_with("_hooks")) ||
           std::ranges::find(kNames, name) != kNames.end();
  }

  void add(const Dict::Item& item, bool listed) {
    charge_copy(tree_, sizeof item);
    (listed ? listed_ : unlisted_).push_back(item);
  }

  [[nodiscard]] std::span<const Dict::Item> table(std::string_view key) const {
    const Value* const found = find_item(attributes_, key);
    if (found == nullptr || !found->is<Dict>()) return {};
    return found->get<Dict>()->items;
  }

  void add_buffers() {
    std::unordered_set<std::string_view> skipped;
    const auto hashed = [&](const Value* name) {
      charge_copy(tree_, 1 + text_of(name).size());
      return text_of(name);
    };
    for (const Value* name : items_of(find_item(attributes_, kNotPersistent))) {
      skipped.insert(hashed(name));
    }
    for (const Dict::Item& item : table("_buffers")) {
      add(item, !item.second->is<None>() && !skipped.contains(hashed(item.first)));
    }
  }

  // The wrapper for activation checkpoints leaves itself out of the names.
  void add_submodule(const Dict::Item& item) {
    const auto* inner = item.second->get<Object>();
    if (inner == nullptr || text_of(item.first) != "_checkpoint_wrapped_module" ||
        inner->state != nullptr) {
      return add(item, !item.second->is<None>());
    }
    for (const Dict::Item& own : inner->items) {
      add(own, text_of(own.first) != "training");
    }
    add(item, false);
  }

  // What a quantized module's `state_dict()` makes of an attribute, if anything.
  const Value* quantized_state(std::string_view name, const Value* value) {
    const auto* packed = value->get<Object>();
    const bool is_packed = packed != nullptr && packed->class_name.ends_with(".ScriptObject");
    if ((!is_packed && name != "scale" && name != "zero_point") || !is_quantized(object_)) {
      return nullptr;
    }
    if (is_packed) {
      // Its state starts with (weight, bias), or for an embedding with (version, [weight], ...).
      const Value* const fields = item_at(packed->state, 0);
      return name == "_packed_weight" ? item_at(item_at(fields, 1), 0) : fields;
    }
    const bool saves_them = object_.class_name.ends_with(".QFunctional") ||
                            object_.class_name.find(".Linear") != std::string::npos;
    if (!saves_them || !is_number(*value)) return nullptr;
    return number_tensor(*value, name == "scale" ? DType::float32 : DType::int64, tree_);
  }

  const Object& object_;
  const Value* attributes_;
  Tree& tree_;
  Items listed_;
  Items unlisted_;
};

// A quantized convolution's state is a tuple, in this order.
void name_convolution_fields(Object& object, Tree& tree) {
  constexpr auto kFields = std::to_array<std::string_view>(
      {"in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "transposed",
       "output_padding", "groups", "padding_mode", "weight", "bias", "scale", "zero_point",
       "training"});
  const auto state = items_of(object.state);
  if (state.size() != kFields.size() || !is_quantized(object)) return;
  charge_copy(tree, kFields.size() * sizeof(Value));
  for (std::size_t i = 0; i < kFields.size(); ++i) {
    const Value* field = state[i];
    if ((kFields[i] == "scale" || kFields[i] == "zero_point") && is_number(*field)) {
      field = number_tensor(*field, kFields[i] == "scale" ? DType::float32 : DType::int64, tree);
    }
    object.items.emplace_back(tree.add(std::string(kFields[i])), field);
  }
  object.state = nullptr;
}

}  // namespace

void lower_modules(std::span<Value* const> objects, Tree& tree) {
  std::vector<std::pair<Object*, const Value*>> modules;
  std::vector<const Value*> all_attributes;
  for (Value* const value : objects) {
    auto* const object = value->get<Object>();
    if (object == nullptr) continue;
    name_convolution_fields(*object, tree);
    if (const Value* const attributes = attributes_of(*object, tree)) {
      modules.emplace_back(object, attributes);
      all_attributes.push_back(attributes);
      all_attributes.insert(all_attributes.end(), object->arguments.begin(),
                            object->arguments.end());
    }
  }
  const std::unordered_set<const Value*> holders = find_holders(std::move(all_attributes));
  for (const auto& [object, attributes] : modules) {
    *object = Module(*object, attributes, tree).lower(holders);
  }
}

}  // namespace statedict::detail
