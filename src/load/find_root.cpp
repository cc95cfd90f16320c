#include "load/find_root.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "items/wrappers.hpp"
#include "load/overlaps.hpp"
#include "load/rivals.hpp"
#include "steps/select.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

class RootSearch {
 public:
  RootSearch(const Field& model, const Checkpoint& root, const LoadOptions& options,
             RuleResults& results)
      : model_(model),
        root_(root),
        names_(Internal::subtree(root).names()),
        options_(options),
        results_(results) {}

  std::optional<LoadPlan> run() {
    // Skipping roots with too few values keeps the search linear. A transform may add names.
    const Items nothing;
    const Match bare = match(model_, nothing);
    std::vector<const void*> memories;
    memories.reserve(bare.missing.size());
    for (const Missing& field : bare.missing) {
      memories.push_back(field.footprint.address != nullptr ? field.footprint.address : &field);
    }
    std::ranges::sort(memories);
    const auto needed =
        static_cast<std::size_t>(std::unique(memories.begin(), memories.end()) - memories.begin());
    const std::size_t least = options_.transforms.empty() ? needed : needed / kMostPartsPerTensor;

    for (const Branch& branch : names_.branches) {
      const bool is_root = branch.parent == kNoParent;
      if (branch.last - branch.first < least || (!is_root && branch.value->is<Sequence>()))
        continue;
      try_root(branch);
    }
    // Shapes decide between roots that all have the names.
    const auto fits = [](const LoadPlan& found) { return found.match.mismatches.empty(); };
    if (std::ranges::any_of(found_, fits)) std::erase_if(found_, std::not_fn(fits));
    if (found_.size() > 1) fail_ambiguous();
    if (found_.empty()) return std::nullopt;
    expect_no_rival(found_[0], names_);
    return std::move(found_[0]);
  }

 private:
  static constexpr std::size_t kMostPartsPerTensor = 16;

  void try_root(const Branch& branch) {
    const std::span leaves =
        std::span(names_.leaves).subspan(branch.first, branch.last - branch.first);
    Items items = items_of(leaves, branch.prefix_length());
    if (branch.parent != kNoParent && try_items(branch, items, false)) return;
    for (const bool leading_module : {false, true}) {
      bool changed = false;
      for (Item& item : items) {
        std::string name = without_wrappers(item.name, leading_module);
        changed = changed || name != item.name;
        item.rename(std::move(name));
      }
      if (changed && try_items(branch, items, true)) return;
    }
  }

  bool try_items(const Branch& branch, const Items& items, bool unwrapped) {
    LoadPlan candidate;
    try {
      if (unwrapped) expect_distinct_names(items);
      candidate = plan_from(model_, root_, items, options_, results_, branch.prefix_length());
    } catch (const Error& error) {
      // A rule that does not suit this root only rules the root out.
      if (error.kind() != ErrorKind::mismatch && error.kind() != ErrorKind::invalid_argument) throw;
      return false;
    }
    const Match& result = candidate.match;
    if (!result.missing.empty() || (result.fills_nothing() && result.mismatches.empty()))
      return false;
    // A dict called "module" is reached both as a root and as a wrapper of its parent.
    if (!found_.empty() && first_used(candidate) != nullptr &&
        first_used(candidate) == first_used(found_.back())) {
      return true;
    }
    candidate.root = &branch;
    if (branch.parent != kNoParent) {
      candidate.notes.push_back(fmt::format("found the model under '{}'", printable(branch.name)));
    }
    if (unwrapped) {
      candidate.notes.emplace_back(
          "dropped wrappers such as 'module' and '_orig_mod' from the names");
    }
    found_.push_back(std::move(candidate));
    return true;
  }

  static const Leaf* first_used(const LoadPlan& candidate) {
    const std::vector<bool>& used = candidate.match.used;
    const auto first = std::ranges::find(used, true);
    return first == used.end() ? nullptr : candidate.items[first - used.begin()].leaf;
  }

  [[noreturn]] void fail_ambiguous() const {
    std::vector<std::string> roots;
    roots.reserve(found_.size());
    for (const LoadPlan& found : found_) roots.push_back(fmt::format("'{}'", found.root->name));
    fail(ErrorKind::mismatch, "each of {} holds the whole model; choose one with top_level_key",
         list_text(roots));
  }

  const Field& model_;
  const Checkpoint& root_;
  const Names& names_;
  const LoadOptions& options_;
  RuleResults& results_;
  std::vector<LoadPlan> found_;
};

}  // namespace

LoadPlan plan_load(const Field& model, const Checkpoint& root, const LoadOptions& options) {
  const Names& names = Internal::subtree(root).names();
  RuleResults results;
  LoadPlan direct = plan_from(model, root, items_of(names.leaves), options, results);
  const Match& result = direct.match;
  const bool fails = (!result.missing.empty() && !options.allow_partial) ||
                     (result.fills_nothing() && result.mismatches.empty() && result.gaps.empty());
  const bool steered = options.top_level_key || !options.remap.empty() ||
                       selection_of(options).filters() || is_leaf(held_kind(*model.type));
  std::optional<LoadPlan> found;
  if (fails && !steered) found = RootSearch(model, root, options, results).run();
  LoadPlan plan = found ? *std::move(found) : std::move(direct);
  find_overlaps(plan.match);
  return plan;
}

}  // namespace statedict::detail
