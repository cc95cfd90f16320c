// Reads `torch.optim`'s layout into an `OptimizerState`.

#include <algorithm>
#include <unordered_map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "optimizer/layout.hpp"
#include "statedict/optimizer_state.hpp"
#include "statedict/snapshot.hpp"
#include "tree/names.hpp"
#include "tree/repr.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

bool is_optimizer(const Value* value) {
  const Value* const state = find_item(value, kStateKey);
  const Value* const groups = find_item(value, kGroupsKey);
  return state != nullptr && state->is<Dict>() && groups != nullptr && groups->is<Sequence>();
}

class Reader {
 public:
  explicit Reader(const Checkpoint& source)
      : limit_(Internal::subtree(source).tree->limits.names) {}

  // The items of a dict or list. Looking each up by its key would take quadratic time.
  std::vector<std::pair<std::string, Checkpoint>> items(const Checkpoint& container) {
    const Subtree& subtree = Internal::subtree(container);
    if (!is_container(*subtree.root)) {
      fail(ErrorKind::corrupt, "{} is {}, where an optimizer has a dict or a list",
           subtree.description(), repr(*subtree.root, 60));
    }
    std::vector<std::pair<std::string, Checkpoint>> found;
    for (const auto& [key, value] : children(*subtree.root)) {
      found.emplace_back(key,
                         Internal::checkpoint(subtree.tree, value, join_name(subtree.path, key)));
    }
    // A pickle can repeat one large group or state at two bytes a time.
    count_ += found.size();
    if (count_ > limit_) fail_limit("an optimizer's values", "names", limit_);
    return found;
  }

  OptimizerState::Group group(const Checkpoint& source) {
    OptimizerState::Group group;
    std::vector<std::string> keys;
    for (auto& [key, value] : items(source)) {
      if (key == kNamesKey) {
        for (const auto& name : items(value)) group.names.push_back(name.second.as<std::string>());
      } else if (key != kParametersKey) {
        group.options.emplace(std::move(key), std::move(value));
      }
    }
    for (const auto& [index, id] : items(source[kParametersKey])) {
      const Value& key = *Internal::subtree(id).root;
      positions_.emplace(key_text(key), listed_ + group.size++);
      // A distributed checkpoint has names in place of numbers.
      if (key.is<String>()) keys.push_back(key_text(key));
    }
    listed_ += group.size;
    if (group.names.empty() && keys.size() == group.size) group.names = std::move(keys);
    if (!group.names.empty() && group.names.size() != group.size) {
      fail(ErrorKind::corrupt, "{} has {} for {}", Internal::subtree(source).description(),
           count_text(group.names.size(), "name"), count_text(group.size, "parameter"));
    }
    return group;
  }

  // Nothing for a key of `state` that stands for no parameter.
  [[nodiscard]] std::optional<std::size_t> position(const std::string& key) const {
    if (const auto found = positions_.find(key); found != positions_.end()) return found->second;
    if (!parse_index(key)) return std::nullopt;
    fail(ErrorKind::corrupt, "there is state for parameter {}, which is in no group", key);
  }

 private:
  std::uint64_t limit_;
  std::uint64_t count_ = 0;
  std::size_t listed_ = 0;
  std::unordered_map<std::string, std::size_t> positions_;
};

}  // namespace

Checkpoint find_optimizer(const Checkpoint& source, const LoadOptions& options) {
  const Subtree& subtree = Internal::subtree(source);
  if (is_optimizer(subtree.root)) return source;
  std::vector<std::string> found;
  for (const Branch& branch : subtree.names().branches) {
    if (is_optimizer(branch.value)) found.emplace_back(branch.name);
  }
  if (found.size() == 1 && !options.top_level_key) return source[found[0]];
  if (!found.empty()) {
    fail(ErrorKind::mismatch, "there is an optimizer under {}; choose one with top_level_key",
         list_text(found));
  }
  const std::vector<std::string> keys = source.keys();
  fail(ErrorKind::mismatch,
       "{} holds no optimizer's 'state' and 'param_groups', only {}; weights alone cannot resume a "
       "run, so save optimizer.state_dict() too, in a .pt file",
       subtree.description(), keys.empty() ? repr(*subtree.root, 60) : list_text(keys, 4));
}

OptimizerState OptimizerCodec::parse(const Checkpoint& source) {
  OptimizerState state;
  Reader reader(source);
  state.groups.clear();
  for (const auto& group : reader.items(source[kGroupsKey])) {
    state.groups.push_back(reader.group(group.second));
  }
  for (auto& [key, value] : reader.items(source)) {
    if (key == kStepsKey && value.kind() == Checkpoint::Kind::integer) {
      state.steps = value.as<std::uint64_t>();
    } else if (key != kStateKey && key != kGroupsKey) {
      state.further_.emplace(std::move(key), std::move(value));
    }
  }
  for (auto& [key, values] : reader.items(source[kStateKey])) {
    const std::optional<std::size_t> position = reader.position(key);
    if (!position) {
      state.shared_.emplace(std::move(key), std::move(values));
      continue;
    }
    ParameterState& parameter = state.parameters_[*position];
    for (auto& [slot, value] : reader.items(values)) {
      if (slot != kStepKey) {
        parameter.slots.emplace(std::move(slot), std::move(value));
        continue;
      }
      parameter.lag = value.as<std::uint64_t>();  // Its own count, until the highest is known.
      state.steps = std::max(state.steps, *parameter.lag);
      state.plain_steps_ = value.kind() == Checkpoint::Kind::integer;
    }
    parameter.uncounted = !parameter.lag && !parameter.slots.empty();
    parameter.only_steps = parameter.lag && parameter.slots.empty();
  }
  for (auto& [position, parameter] : state.parameters_) {
    if (parameter.lag) parameter.lag = state.steps - *parameter.lag;
  }
  return state;
}

OptimizerState OptimizerCodec::read(const Checkpoint& source, const LoadOptions& options) {
  const Checkpoint found = find_optimizer(source, options);
  const Checkpoint copy = statedict::snapshot(found);
  // Messages should still name the file.
  const std::shared_ptr<Tree> tree = Tree::derived_from(Internal::subtree(copy).tree);
  tree->name = Internal::subtree(found).tree->name;
  return parse(
      Internal::checkpoint(tree, Internal::subtree(copy).root, Internal::subtree(found).path));
}

}  // namespace statedict::detail
