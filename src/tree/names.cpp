#include "tree/names.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "base/fail.hpp"
#include "base/long_list.hpp"
#include "base/name_index.hpp"
#include "base/text.hpp"
#include "tree/expansion_check.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

void add_items(std::vector<Child>& out, const std::vector<Dict::Item>& items) {
  std::map<std::string, std::size_t> uses;
  for (const auto& [key, value] : items) {
    std::string& segment = out.emplace_back(Child{key_text(*key), value}).segment;
    if (!is_container(*key) && !key->is<TensorValue>()) continue;
    if (const std::size_t use = ++uses[segment]; use > 1) segment += fmt::format("#{}", use);
  }
}

void add_indexed(std::vector<Child>& out, std::span<const Value* const> items,
                 const std::string& prefix = {}) {
  for (std::size_t i = 0; i < items.size(); ++i) {
    out.push_back({prefix + std::to_string(i), items[i]});
  }
}

// A state is a dict of attributes, a pair of them (the second for slots), or anything at all.
void add_state(std::vector<Child>& out, const Value& state) {
  const auto is_attributes = [](const Value* part) { return part->is<Dict>() || part->is<None>(); };
  const auto* parts = state.get<Sequence>();
  if (const auto* dict = state.get<Dict>()) {
    add_items(out, dict->items);
  } else if (parts != nullptr && parts->items.size() == 2 &&
             std::ranges::all_of(parts->items, is_attributes)) {
    for (const Value* part : parts->items) add_state(out, *part);
  } else if (parts != nullptr) {
    add_indexed(out, parts->items, out.empty() ? "" : "state.");
  } else if (!state.is<None>()) {
    out.push_back({"state", &state});
  }
}

// Iterates rather than recurses, so that a raised depth limit cannot overflow a thread's stack.
class Namer {
 public:
  Namer(const Limits& limits, Leaves wanted) : limits_(limits), wanted_(wanted), guard_(limits) {}

  Names run(const Value& root) {
    if (root.is<TensorValue>()) name_ = kBareTensorName;
    visit(root);
    // Walking on to a limit takes seconds and gigabytes, so a long walk first asks where it leads.
    constexpr std::uint64_t kLongWalk = 1 << 20;
    for (std::uint64_t steps = 0; !stack_.empty(); step()) {
      if (++steps + name_bytes_ / 64 < kLongWalk) continue;
      check_expansion(root, limits_, wanted_);
      break;
    }
    while (!stack_.empty()) step();
    return std::move(names_);
  }

  // Makes `run` note the Python subscripts of each tensor called `name`.
  void trace(std::string_view name, std::vector<std::string>& paths) {
    traced_ = name;
    paths_ = &paths;
  }

 private:
  struct Frame {
    const Dict* dict;             // Its items are walked where they lie, while they can be.
    std::vector<Child> children;  // Of any other container.
    std::size_t next;
    std::size_t name_length;
    std::size_t branch;
  };

  void step() {
    Frame& frame = stack_.back();
    name_.resize(frame.name_length);
    if (frame.next == child_count(frame.dict, frame.children)) return finish();
    if (stack_.size() > 1) name_ += '.';
    const std::size_t index = frame.next++;
    if (frame.dict != nullptr && !is_named_alone(frame.dict->items[index])) {
      add_items(frame.children, std::exchange(frame.dict, nullptr)->items);
    }
    if (frame.dict == nullptr) {
      name_ += frame.children[index].segment;
    } else if (const auto* text = frame.dict->items[index].first->get<String>()) {
      name_ += *text;
    } else {
      name_ += key_text(*frame.dict->items[index].first);
    }
    // Long keys that are shared cost time even where they name nothing.
    charge(name_.size() - frame.name_length);
    visit(frame.dict != nullptr ? *frame.dict->items[index].second : *frame.children[index].value);
  }

  static std::size_t child_count(const Dict* dict, const std::vector<Child>& others) {
    return dict != nullptr ? dict->items.size() : others.size();
  }

  void visit(const Value& value) {
    guard_.visit();
    if (const auto* list = value.get<Sequence>()) {
      for (std::size_t i = 0; i < list->items.size(); ++i) guard_.visit();
    }
    if (!is_container(value) || is_number_list(value)) return add_leaf(value);
    if (!guard_.enter(value)) return;
    const auto* dict = value.get<Dict>();
    std::vector<Child> below = dict != nullptr ? std::vector<Child>() : children(value);
    if (child_count(dict, below) == 0) {
      guard_.leave();
      return add_leaf(value);
    }
    const std::size_t branch = names_.branches.size();
    if (wanted_ == Leaves::all) names_.branches.push_back({place(value), names_.leaves.size(), 0});
    if (dict != nullptr) reserve_more(names_.leaves, dict->items.size());
    stack_.push_back({dict, std::move(below), 0, name_.size(), branch});
  }

  void finish() {
    if (wanted_ == Leaves::all) names_.branches[stack_.back().branch].last = names_.leaves.size();
    guard_.leave();
    stack_.pop_back();
  }

  Place place(const Value& value) {
    if (names_.leaves.size() + names_.branches.size() >= limits_.names) {
      fail_limit(kNamesText, "names", limits_.names);
    }
    charge(name_.size());
    if (stack_.empty()) return {names_.text.keep(name_), &value, kNoParent, 0};
    const Frame& frame = stack_.back();
    const String* const key = stack_.size() == 1 && frame.dict != nullptr
                                  ? frame.dict->items[frame.next - 1].first->get<String>()
                                  : nullptr;
    return {key != nullptr ? std::string_view(*key) : names_.text.keep(name_), &value, frame.branch,
            frame.next - 1};
  }

  void add_leaf(const Value& value) {
    if (wanted_ == Leaves::tensors && !value.is<TensorValue>()) return;
    names_.leaves.push_back(place(value));
    if (paths_ != nullptr && name_ == traced_) {
      std::string& path = paths_->emplace_back();
      for (const Frame& frame : stack_) path += subscript(frame);
    }
  }

  static std::string subscript(const Frame& frame) {
    const Dict* const dict = frame.dict;
    const std::size_t index = frame.next - 1;
    return fmt::format("[{}]", dict != nullptr ? repr(*dict->items[index].first)
                                               : printable(frame.children[index].segment));
  }

  void charge(std::size_t bytes) {
    name_bytes_ += bytes;
    if (name_bytes_ > limits_.name_bytes) {
      fail_limit(kNameBytesText, "name_bytes", limits_.name_bytes);
    }
  }

  const Limits& limits_;
  Leaves wanted_;
  WalkGuard guard_;
  std::vector<Frame> stack_;
  std::string name_;
  std::uint64_t name_bytes_ = 0;
  Names names_;
  std::string_view traced_;
  std::vector<std::string>* paths_ = nullptr;
};

[[noreturn]] void fail_same_name(const Value& root, const Limits& limits, std::string_view name) {
  std::vector<std::string> paths;
  Namer namer(limits, Leaves::tensors);
  namer.trace(name, paths);
  namer.run(root);
  fail(ErrorKind::corrupt, "two tensors would both be named {}: {} and {}; rename one in Python",
       printable(name), paths.at(0), paths.at(1));
}

}  // namespace

bool is_container(const Value& value) {
  return value.is<Sequence>() || value.is<Dict>() || value.is<Object>();
}

std::string key_text(const Value& key) {
  if (const auto text = text_or_bytes(key)) return std::string(*text);
  if (const auto* index = key.get<std::int64_t>()) return std::to_string(*index);
  return repr(key);
}

bool is_named_alone(const Dict::Item& item) {
  return item.first->is<String>() || item.first->is<std::int64_t>();
}

std::vector<Child> children(const Value& value) {
  std::vector<Child> out;
  if (const auto* dict = value.get<Dict>()) {
    out.reserve(dict->items.size());
    add_items(out, dict->items);
  } else if (const auto* sequence = value.get<Sequence>()) {
    add_indexed(out, sequence->items);
  } else if (const auto* object = value.get<Object>()) {
    add_items(out, object->items);
    add_indexed(out, object->elements);
    if (object->state != nullptr) add_state(out, *object->state);
    add_items(out, object->keywords);
    // Alone, arguments are a named tuple's items. Beside other children they must not collide.
    add_indexed(out, object->arguments, out.empty() ? "" : "args.");
  }
  return out;
}

void WalkGuard::visit() {
  if (++visits_ > limits_.visits) {
    fail_limit(kVisitsText, "visits", limits_.visits);
  }
}

bool WalkGuard::enter(const Value& container) {
  if (std::ranges::find(path_, &container) != path_.end()) return false;
  if (path_.size() >= limits_.depth) fail_limit("the nesting depth", "depth", limits_.depth);
  path_.push_back(&container);
  return true;
}

Names name_values(const Value& root, const Limits& limits, Leaves wanted) {
  Names names = Namer(limits, wanted).run(root);
  // Names in rising order, as safetensors has them, cannot repeat.
  if (std::ranges::adjacent_find(names.leaves, std::greater_equal(), &Leaf::name) ==
      names.leaves.end())
    return names;
  NameIndex seen(names.leaves.size());
  for (std::size_t i = 0; i < names.leaves.size(); ++i) {
    if (i + NameIndex::kAhead < names.leaves.size())
      seen.prefetch(names.leaves[i + NameIndex::kAhead].name);
    const Leaf& leaf = names.leaves[i];
    if (leaf.value->is<TensorValue>() && seen.insert(leaf.name, 0)) {
      fail_same_name(root, limits, leaf.name);
    }
  }
  return names;
}

}  // namespace statedict::detail
