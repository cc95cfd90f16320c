#include "load/match.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "load/assignment.hpp"
#include "load/ties.hpp"

namespace statedict::detail {
namespace {

// Unset optional elements that a list may grow by, so that one name cannot allocate gigabytes.
constexpr std::uint64_t kMostGaps = 100'000;

// About what a field's key, its shape and its name in the report take.
constexpr std::size_t kHeapPerField = 300;

bool is_none(const Item& item) { return !item.tensor && item.leaf->value->is<None>(); }

bool is_tensor(FieldKind kind) { return kind == FieldKind::tensor || kind == FieldKind::view; }

// Whether an item at a container's element makes the container grow, given the element's kind.
// A map of tensors thus takes all of a file's tensors, and none of its strings.
bool suits(const Item& item, FieldKind kind) {
  const Value& value = *item.leaf->value;
  if (kind == FieldKind::text) return text_or_bytes(value).has_value();
  if (kind == FieldKind::number) return item.tensor ? item.tensor->numel() == 1 : is_number(value);
  return !is_leaf(kind) || item.tensor;
}

// One for each element that a container gets. Only a map's say anything.
using Keys = std::vector<std::string_view>;

class Matcher {
 public:
  Matcher(const Items& items, const TypeId* owner) : items_(items), index_(items) {
    match_.used.resize(items.size());
    if (owner != nullptr) match_.owners.type = *owner;
    match_.assignments.reserve(items.size());
    expect_small_allocations(items.size() * kHeapPerField);
  }

  Match run(const Field& model) {
    // A lone field takes the only value that there is, whatever its name.
    if (is_leaf(held_kind(*model.type))) lone_ = only_item();
    visit({}, model, 0);
    find_ties(match_);
    return std::move(match_);
  }

 private:
  void visit(std::string name, Field field, std::size_t depth) {
    check_depth(depth, name);
    const FieldKind kind = field.type->kind;
    if (is_leaf(kind)) return visit_leaf(name, field);
    if (kind == FieldKind::state) return visit_state(std::move(name), std::move(field));
    // An item with a container's own name matters only if it is None or a list of numbers.
    const Item* const own = has_plain_values_ ? find(name) : nullptr;
    const bool is_list = kind == FieldKind::list || kind == FieldKind::tuple;
    if (is_list && own != nullptr && own->selected && is_number_list(*own->leaf->value)) {
      spell_out(name, *own);
    }
    std::vector<NamedField> fields = fields_of(field);
    match_.owners.consider(name, field, fields);
    const bool resets = kind == FieldKind::optional && own != nullptr && own->selected &&
                        is_none(*own) && field.type->create != nullptr;
    if (resets && !fields.empty()) {
      expect_replaceable(name, field);
      match_.growths.push_back({field, field.type->create()});
    } else if (fields.empty() && field.type->create != nullptr && !resets) {
      grow(name, field, depth);
    } else {
      visit_all(name, std::move(fields), depth);
    }
  }

  void visit_all(const std::string& name, std::vector<NamedField> fields, std::size_t depth) {
    for (NamedField& child : fields) {
      // An assignment may point into a temporary that only its parent's list holds.
      if (child.field.owner) match_.temporaries.push_back(child.field.owner);
      visit(name.empty() ? std::move(child.name) : join_name(name, child.name),
            std::move(child.field), depth + 1);
    }
  }

  void visit_leaf(std::string_view name, const Field& field) {
    const Item* const item = find(name);
    take(item != nullptr ? item->name : name.empty() ? kBareTensorName : name, field, item);
  }

  void take(std::string_view name, const Field& field, const Item* item) {
    Assignment assignment = unassigned(name, field);
    if (!is_writable(field)) fail_constant(name);
    if (item != nullptr && !item->selected) {
      match_.skipped.emplace_back(name);
      return;
    }
    try {
      if (item == nullptr)
        return match_.missing.push_back(missing(std::string(name), assignment, field.layouts));
      mark_used(*item);
      assign(assignment, *item, field.layouts);
      match_.assignments.push_back(std::move(assignment));
    } catch (const Error& error) {
      match_.mismatches.push_back({std::string(name), error.what()});
    }
  }

  void visit_state(std::string name, Field field) {
    if (!is_writable(field)) fail_constant(name);
    std::vector<const Item*> found = at_or_below(name);
    if (found.empty()) return match_.missing.push_back({std::move(name)});
    if (std::ranges::none_of(found, &Item::selected)) return match_.skipped.push_back(name);
    for (const Item* item : found) mark_used(*item);
    std::erase_if(found, [](const Item* item) { return !item->selected; });
    match_.states.push_back({{std::move(name), std::move(field)}, std::move(found)});
  }

  void grow(const std::string& name, const Field& field, std::size_t depth) {
    const FieldType& type = *field.type;
    if (type.place != nullptr && is_tensor(type.element().kind))
      return grow_rows(name, field, depth);
    const Keys keys = type.kind == FieldKind::optional ? optional_keys(name)
                      : type.kind == FieldKind::map    ? map_keys(name, type)
                                                       : list_keys(name, type);
    if (keys.empty()) {
      if (type.kind != FieldKind::optional && at_or_below(name).empty()) {
        match_.left_empty.push_back(name);
      }
      return;
    }
    if (type.add == nullptr) {
      return match_.gaps.push_back(
          {name, "the file has it, but its type has no default constructor; create it first"});
    }
    expect_replaceable(name, field);
    std::shared_ptr<void> aside = type.create();
    type.add(aside.get(), keys);
    const std::size_t before = match_.assignments.size() + match_.states.size();
    const std::size_t first = match_.assignments.size();
    visit_all(name, fields_of({aside.get(), &type, true, nullptr, field.layouts}), depth);
    // A model that is made here may still refer to memory elsewhere, but a tensor element does not.
    for (std::size_t i = first; i < match_.assignments.size() && is_leaf(type.element().kind);
         ++i) {
      match_.assignments[i].is_aside = true;
    }
    // An optional with nothing to hold stays unset.
    if (type.kind == FieldKind::optional &&
        before == match_.assignments.size() + match_.states.size()) {
      match_.temporaries.push_back(std::move(aside));
    } else {
      match_.growths.push_back({field, std::move(aside)});
    }
  }

  // Each key of a map of tensors comes from one item, so no field needs a name or a search.
  void grow_rows(const std::string& name, const Field& field, std::size_t depth) {
    std::vector<const Item*> rows = in_file_order(name);
    if (rows.empty() && index_.find(name) == nullptr) match_.left_empty.push_back(name);
    std::erase_if(rows, [&](const Item* item) {
      return !item->selected || !item->tensor || rest_of(*item, name).empty();
    });
    if (rows.empty()) return;
    expect_replaceable(name, field);
    check_depth(depth + 1, name);
    std::shared_ptr<void> aside = field.type->create();
    Field element{nullptr, &field.type->element(), true, nullptr, field.layouts};
    const std::size_t first = match_.assignments.size();
    // A batch's elements are still in the cache when they are matched.
    constexpr std::size_t kBatch = 256;
    std::array<void*, kBatch> places{};
    Keys keys;
    for (std::span rest(rows); !rest.empty(); rest = rest.subspan(keys.size())) {
      keys.resize(std::min(kBatch, rest.size()));
      for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = rest_of(*rest[i], name);
      field.type->place(aside.get(), keys, places.data());
      for (std::size_t i = 0; i < keys.size(); ++i) {
        element.object = places[i];
        if (element.object != nullptr) take(rest[i]->name, element, rest[i]);
      }
    }
    for (Assignment& one : std::span(match_.assignments).subspan(first)) one.is_aside = true;
    match_.growths.push_back({field, std::move(aside)});
  }

  std::vector<const Item*> in_file_order(const std::string& name) {
    const std::span<const Item* const> found = index_.below(name);
    std::vector<const Item*> ordered(found.begin(), found.end());
    if (!std::ranges::is_sorted(ordered)) std::ranges::sort(ordered);
    return ordered;
  }

  Keys optional_keys(const std::string& name) {
    const Item* const own = find(name);
    // One whose items are all filtered out is visited too, so that they count as skipped.
    const bool present = own != nullptr ? !is_none(*own) : !index_.below(name).empty();
    return Keys(present ? 1 : 0);
  }

  Keys map_keys(const std::string& name, const FieldType& type) {
    const FieldKind kind = held_kind(type.element());
    const std::vector<const Item*> ordered = in_file_order(name);  // For maps that keep it.
    Keys keys;
    keys.reserve(is_leaf(kind) ? ordered.size() : 0);
    for (const Item* item : ordered) {
      if (!item->selected || !suits(*item, kind)) continue;
      // The key of a leaf is all that is left of the name, dots included.
      std::string_view key = rest_of(*item, name);
      if (!is_leaf(kind)) key = key.substr(0, key.find('.'));
      const bool has_fields = kind == FieldKind::model || kind == FieldKind::map;
      if (has_fields && key == rest_of(*item, name)) continue;
      // Adding a key again changes nothing.
      if (!key.empty() && (keys.empty() || keys.back() != key)) keys.push_back(key);
    }
    return keys;
  }

  Keys list_keys(const std::string& name, const FieldType& type) {
    if (const Item* own = find(name); own != nullptr && own->selected) {
      if (own->tensor) {
        mark_used(*own);
        match_.mismatches.push_back(
            {name, fmt::format("the model has a list of fields, the file one tensor of shape {}",
                               shape_text(own->tensor->shape))});
      }
      const auto* numbers = own->leaf->value->get<Sequence>();
      return Keys(numbers != nullptr ? numbers->items.size() : 0);
    }
    std::set<std::uint64_t> present;
    std::uint64_t size = 0;
    for (const Item* item : index_.below(name)) {
      const std::string_view rest = rest_of(*item, name);
      const std::optional<std::uint64_t> index = parse_index(rest.substr(0, rest.find('.')));
      if (!index || *index + 1 == 0) continue;
      present.insert(*index);
      if (item->selected) size = std::max(size, *index + 1);
    }
    const bool optional = type.element().kind == FieldKind::optional && type.element().create;
    const auto held =
        static_cast<std::uint64_t>(std::distance(present.begin(), present.lower_bound(size)));
    if (size - held > (optional ? kMostGaps : 0)) {
      std::uint64_t absent = 0;
      while (present.contains(absent)) ++absent;
      match_.gaps.push_back(
          {name, fmt::format("the file has index {} but not {}; set compact_indices{}", size - 1,
                             absent, optional ? "" : ", or make the elements optional")});
      return {};
    }
    return Keys(size);
  }

  // A list of numbers is one item, until a list of fields asks for its elements.
  void spell_out(const std::string& name, const Item& list) {
    const std::vector<const Value*>& numbers = list.leaf->value->get<Sequence>()->items;
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      auto& [element, held] =
          *match_.elements.try_emplace(join_name(name, std::to_string(i))).first;
      held.first = {element, numbers[i], kNoParent, i};
      held.second = {element, nullptr, &held.first};
    }
  }

  [[nodiscard]] const Item* find(std::string_view name) {
    if (name.empty() && lone_ != nullptr) return lone_;
    if (const Item* item = index_.find(name)) return item;
    const auto element = match_.elements.find(name);
    return element == match_.elements.end() ? nullptr : &element->second.second;
  }

  [[nodiscard]] const Item* only_item() const {
    const auto counts = [](const Item& item) { return item.selected && item.tensor; };
    if (items_.size() == 1) return items_.data();
    if (std::ranges::count_if(items_, counts) != 1) return nullptr;
    return &*std::ranges::find_if(items_, counts);
  }

  std::vector<const Item*> at_or_below(const std::string& name) {
    const std::span<const Item* const> below = index_.below(name);
    std::vector<const Item*> found(below.begin(), below.end());
    if (const Item* own = index_.find(name)) found.push_back(own);
    return found;
  }

  static std::string_view rest_of(const Item& item, const std::string& prefix) {
    return item.name.substr(prefix.empty() ? 0 : prefix.size() + 1);
  }

  void mark_used(const Item& item) {
    // The elements that `spell_out` makes are not among the items.
    const bool is_element =
        !item.tensor && match_.elements.contains(item.name) && !index_.find(item.name);
    if (!is_element) match_.used[&item - items_.data()] = true;
  }

  static void expect_replaceable(const std::string& name, const Field& field) {
    if (!field.writable) fail_constant(name);
  }

  [[noreturn]] static void fail_constant(std::string_view name) {
    fail(ErrorKind::invalid_argument, "the field '{}' is const or a temporary", printable(name));
  }

  const Items& items_;
  ItemIndex index_;
  bool has_plain_values_ =
      !std::ranges::all_of(items_, [](const Item& item) { return item.tensor != nullptr; });
  const Item* lone_ = nullptr;
  Match match_;
};

}  // namespace

bool Match::keeps_source() const {
  const auto is_view = [](const Assignment& one) { return one.target == Target::view; };
  return !states.empty() || std::ranges::any_of(assignments, is_view);
}

Match match(const Field& model, const Items& items, const TypeId* owner) {
  return Matcher(items, owner).run(model);
}

}  // namespace statedict::detail
