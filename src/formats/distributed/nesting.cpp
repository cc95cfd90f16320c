#include "formats/distributed/nesting.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/pytorch/arguments.hpp"
#include "tree/names.hpp"

namespace statedict::detail {
namespace {

// Empty dicts are not saved, so a list may have gaps. It then stays a dict, with the same names.
void restore_list(Value& branch) {
  const std::vector<Dict::Item>& items = branch.get<Dict>()->items;
  Sequence list{.items = std::vector<const Value*>(items.size())};
  for (const auto& [key, value] : items) {
    const std::optional<std::uint64_t> index = as_count(*key);
    if (!index || *index >= items.size()) return;
    list.items[*index] = value;
  }
  if (!items.empty()) branch.data = std::move(list);
}

// Python ignores an optimizer's state and a scheduler's milestones in silence, unless their keys
// are integers again. Returns whether they now are.
bool restore_integer_keys(Value& state, Tree& tree) {
  auto* const dict = state.get<Dict>();
  const auto index_of = [](const Dict::Item& item) { return parse_index(key_text(*item.first)); };
  if (dict == nullptr ||
      !std::ranges::all_of(dict->items, [&](auto& item) { return index_of(item).has_value(); })) {
    return false;
  }
  for (Dict::Item& item : dict->items) {
    item.first = tree.add(static_cast<std::int64_t>(index_of(item).value_or(0)));
  }
  return true;
}

}  // namespace

Nesting::Nesting(Tree& tree) : tree_(tree), branches_{tree.add(Dict{})} {}

void Nesting::insert(const std::vector<Step>& path, const Value* value) {
  Value* branch = branches_.front();
  for (const Step& step : path) {
    const bool is_last = &step == &path.back();
    const auto [child, is_new] = children_.try_emplace({branch, step});
    if (!is_new && (is_last || child->second == nullptr)) {
      fail(ErrorKind::corrupt, "the metadata puts it where another value is");
    }
    if (is_new) {
      if (!is_last) child->second = branches_.emplace_back(tree_.add(Dict{}));
      const Value* const key = std::visit([&](const auto& own) { return tree_.add(own); }, step);
      branch->get<Dict>()->items.emplace_back(key, is_last ? value : child->second);
    }
    branch = child->second;
  }
}

const Value* Nesting::finish() {
  for (Value* const branch : branches_) restore_list(*branch);
  for (const Value* const branch : branches_) {
    const auto restored = [&](const char* name, const char* beside) -> Value* {
      const auto found = children_.find({branch, name});
      const bool is_there = found != children_.end() && found->second != nullptr &&
                            children_.contains({branch, beside});
      return is_there && restore_integer_keys(*found->second, tree_) ? found->second : nullptr;
    };
    restored("state", "param_groups");
    if (Value* const milestones = restored("milestones", "last_epoch")) {
      milestones->python_type = PythonType::counter;
    }
  }
  return branches_.front();
}

}  // namespace statedict::detail
