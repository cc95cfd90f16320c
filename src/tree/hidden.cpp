#include "tree/hidden.hpp"

#include <deque>
#include <unordered_set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/tie_table.hpp"
#include "tree/expansion_check.hpp"
#include "tree/paths.hpp"

namespace statedict::detail {
namespace {

class HiddenFinder {
 public:
  HiddenFinder(const Names& names, const Limits& limits)
      : names_(names), limits_(limits), guard_(limits) {}

  std::vector<HiddenTensor> run() {
    for (const Leaf& leaf : names_.leaves) start(leaf, leaf.parent);
    for (std::size_t i = 0; i < names_.branches.size(); ++i) start(names_.branches[i], i);
    if (!pending_.empty()) skip_listed();
    for (; !pending_.empty(); pending_.pop_front()) visit(pending_.front());
    return std::move(found_);
  }

 private:
  using enum HiddenTensor::Kind;

  void start(const Place& place, std::size_t parent) {
    // A path into a bare tensor does not start with its name.
    const std::string_view name = place.parent == kNoParent ? "" : place.name;
    const auto add = [&](HiddenTensor::Kind kind, const std::vector<Dict::Item>& all) {
      for (const auto& [segment, value] : all) {
        HiddenTensor one{kind, name_below(name, key_text(*segment)), value, parent, name.size()};
        kind == part ? found_.push_back(std::move(one)) : pending_.push_back(std::move(one));
      }
    };
    const auto add_keys = [&](const std::vector<Dict::Item>& items) {
      for (const Dict::Item& item : items) {
        if (!item.first->is<TensorValue>()) continue;
        pending_.push_back({key, name_below(name, {}), item.first, parent, name.size()});
      }
    };
    if (const auto* node = place.value->get<TensorValue>()) {
      if (node->parts != nullptr) add(part, node->parts->get<Dict>()->items);
      if (node->attributes != nullptr) add(attribute, node->attributes->get<Dict>()->items);
    } else if (const auto* object = place.value->get<Object>()) {
      add(unlisted, object->unlisted);
      add_keys(object->items);
    } else if (const auto* dict = place.value->get<Dict>()) {
      add_keys(dict->items);
      if (dict->unlisted != nullptr) add(unlisted, dict->unlisted->get<Dict>()->items);
    }
  }

  // An attribute often leads back to its module, and from there to everything.
  void skip_listed() {
    for (const Branch& branch : names_.branches) seen_.insert(branch.value);
    for (const Leaf& leaf : names_.leaves) {
      seen_.insert(leaf.value);
      if (const auto* node = leaf.value->get<TensorValue>()) known_[node->tensor.get()] = true;
    }
  }

  void visit(const HiddenTensor& at) {
    const auto* node = at.value->get<TensorValue>();
    if ((node == nullptr && !is_container(*at.value)) || !seen_.insert(at.value).second) return;
    if (node != nullptr) {
      if (known_.try_emplace(node->tensor.get(), true).second) found_.push_back(at);
      return;
    }
    if (is_number_list(*at.value)) return;
    for (const Child& child : addressable_children(*at.value)) {
      pending_.push_back(
          {at.kind, name_below(at.name, child.segment), child.value, at.parent, at.owner_length});
    }
  }

  std::string name_below(std::string_view name, std::string_view segment) {
    guard_.visit();
    name_bytes_ += name.size() + segment.size();
    if (name_bytes_ > limits_.name_bytes) {
      fail_limit(kNameBytesText, "name_bytes", limits_.name_bytes);
    }
    return join_name(name, segment);
  }

  const Names& names_;
  const Limits& limits_;
  WalkGuard guard_;
  std::uint64_t name_bytes_ = 0;
  std::deque<HiddenTensor> pending_;
  std::unordered_set<const Value*> seen_;
  TieTable<bool> known_;
  std::vector<HiddenTensor> found_;
};

}  // namespace

std::vector<HiddenTensor> find_hidden(const Names& names, const Limits& limits) {
  return HiddenFinder(names, limits).run();
}

}  // namespace statedict::detail
