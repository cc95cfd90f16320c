#include "steps/draft.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/codes.hpp"
#include "hf/model_info.hpp"
#include "items/rebuild.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {

std::string IdlePattern::note() const {
  return fmt::format("the {} pattern '{}'{}", option, printable(pattern), kEnd);
}

Draft::Draft(const Checkpoint& root, const Names& all, Items values)
    : names(&all), items(std::move(values)), has_codes(mark_codes(items)), root_(root) {}

Draft::Draft(const Checkpoint& root)
    : Draft(root, Internal::subtree(root).names(),
            items_of(Internal::subtree(root).names().leaves)) {}

const Tree& Draft::tree() const { return edited_ ? *edited_ : *Internal::subtree(root_).tree; }

Tree& Draft::edit() {
  if (!edited_) edited_ = Tree::derived_from(Internal::subtree(root_).tree);
  return *edited_;
}

ModelInfo& Draft::edit_model() {
  const auto model = std::make_shared<ModelInfo>(tree().model ? *tree().model : ModelInfo{});
  edit().model = model;
  return *model;
}

void Draft::expect_no_idle_rule() const {
  if (!idle_rules.empty()) fail(ErrorKind::mismatch, "{}; {}", idle_rules[0], names_text());
}

std::string Draft::names_text() const {
  std::vector<std::string> all;
  for (const Item& item : items) all.emplace_back(item.name);
  return all.empty() ? "it is empty" : "the names are " + list_text(all, 4);
}

Checkpoint Draft::finish() {
  expect_no_idle_rule();
  for (const IdlePattern& idle : idle_patterns) edit().add_note(idle.note());
  // Objects become plain containers.
  const auto is_in_object = [&](const Item& item) {
    return item.selected && item.leaf->parent != kNoParent &&
           names->branches[item.leaf->parent].value->is<Object>();
  };
  if (tree().model && std::ranges::any_of(items, is_in_object)) edit_model().is_whole = false;
  if (tree().model && is_filtered) edit_model().is_filtered = true;
  const Subtree& subtree = Internal::subtree(root_);
  return rebuild(edited_ ? Internal::checkpoint(edited_, subtree.root, subtree.path) : root_,
                 *names, items);
}

}  // namespace statedict::detail
