#include "load/rivals.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "items/wrappers.hpp"

namespace statedict::detail {
namespace {

// What a key says about the weights below it.
enum class Standing { second, unknown, first };

constexpr auto kSecondModelWords = std::to_array<std::string_view>(
    {"ema", "swa", "avg", "average", "averaged", "shadow", "teacher", "target", "targ", "momentum",
     "ref", "reference", "old", "best", "init", "initial", "optimizer", "optim"});
constexpr auto kFirstModelWords = std::to_array<std::string_view>(
    {"model", "module", "net", "network", "state", "dict", "weights", "params", "student"});

Standing standing_of(std::string_view key) {
  const std::string text = lower_case(key);
  bool is_first = true;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find_first_of("._-/"));
    if (std::ranges::count(kSecondModelWords, word) > 0) return Standing::second;
    is_first = is_first && (word.empty() || std::ranges::count(kFirstModelWords, word) > 0);
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
  }
  return is_first ? Standing::first : Standing::unknown;
}

// How many of the model's names a prefix has.
struct Likeness {
  std::size_t same_shape = 0;
  std::size_t other_shape = 0;
};

}  // namespace

void expect_no_rival(const LoadPlan& found, const Names& names) {
  const Branch& root = *found.root;
  std::vector<bool> is_own(names.leaves.size());
  if (root.parent != kNoParent) {
    std::fill_n(is_own.begin() + static_cast<std::ptrdiff_t>(root.first), root.last - root.first,
                true);
  }
  for (std::size_t i = 0; i < found.items.size(); ++i) {
    if (found.match.used[i]) is_own[found.items[i].leaf - names.leaves.data()] = true;
  }
  std::vector<const Leaf*> others;
  for (std::size_t i = 0; i < is_own.size(); ++i) {
    if (!is_own[i] && names.leaves[i].value->is<TensorValue>()) others.push_back(&names.leaves[i]);
  }
  if (others.empty()) return;

  // Both sides go by the file's names and shapes, which no transform has changed.
  std::unordered_map<std::string, const Dims*> shapes;
  std::size_t longest = 0;
  for (std::size_t i = 0; i < found.items.size(); ++i) {
    const Leaf& leaf = *found.items[i].leaf;
    if (!found.match.used[i] || !leaf.value->is<TensorValue>()) continue;
    std::string name = without_wrappers(leaf.name.substr(root.prefix_length()), true);
    longest = std::max(longest, name.size());
    shapes.emplace(std::move(name), &leaf.value->get<TensorValue>()->tensor->shape);
  }
  std::map<std::string, Likeness> prefixes;
  for (const Leaf* leaf : others) {
    const std::string name = without_wrappers(leaf->name, false);
    for (std::size_t at = name.size() - std::min(name.size(), longest); at < name.size(); ++at) {
      if (at > 0 && name[at - 1] != '.') continue;
      const auto known = shapes.find(name.substr(at));
      if (known == shapes.end()) continue;
      Likeness& likeness = prefixes[name.substr(0, at == 0 ? 0 : at - 1)];
      const bool is_same = *known->second == leaf->value->get<TensorValue>()->tensor->shape;
      ++(is_same ? likeness.same_shape : likeness.other_shape);
      break;
    }
  }

  const Standing own = standing_of(root.name);
  for (const auto& [prefix, likeness] : prefixes) {
    if (2 * likeness.same_shape < shapes.size()) continue;
    // Among equals, other shapes make another network, such as an actor's critic.
    const Standing other = standing_of(prefix);
    if (other < own || (other == own && likeness.other_shape > 0)) continue;
    fail(ErrorKind::mismatch,
         "'{}' holds the whole model, but '{}' has {} of its {} too, and may be the one that you "
         "mean; choose one with top_level_key",
         printable(root.name), printable(prefix), likeness.same_shape,
         count_text(shapes.size(), "tensor"));
  }
}

}  // namespace statedict::detail
