#include "scaffold_schema.hpp"

#include <algorithm>
#include <span>
#include <unordered_map>

#include "base/text.hpp"
#include "tree/repr.hpp"

namespace statedict::cli {
namespace {

using namespace detail;
using Kind = Schema::Kind;

// The rest of a deeper name stays one member, which bounds recursion here and in the compiler.
constexpr std::size_t kDeepestStruct = 24;
// A Sequential leaves a few indices out for each that it has. Sparser ones are just numbers.
constexpr std::size_t kMostIndicesPerElement = 8;

std::string number_type(DType dtype) {
  if (dtype == DType::bool_) return "bool";
  return dtype == DType::float64 ? "double" : "std::" + std::string(to_string(dtype)) + "_t";
}

Schema leaf_of(const Item& item) {
  const Value& value = *item.value;
  if (item.tensor && !item.tensor->failure) {
    return {.kind = Kind::tensor, .dtype = item.tensor->dtype, .shape = item.tensor->shape};
  }
  if (item.tensor) return {.kind = Kind::skipped, .detail = "a tensor that cannot be read"};
  if (value.is<String>()) return {.kind = Kind::plain, .detail = "std::string"};
  const TensorPtr numbers = as_tensor(value);
  if (!numbers || numbers->numel() == 0 || value.is<BigInteger>()) {
    return {.kind = Kind::skipped, .detail = repr(value, 40)};
  }
  const std::string type = number_type(numbers->dtype);
  return {.kind = Kind::plain, .detail = is_number(value) ? type : "std::vector<" + type + ">"};
}

std::unordered_map<std::string_view, std::size_t> positions_of(const Schema& record) {
  std::unordered_map<std::string_view, std::size_t> positions;
  for (const Schema& member : record.members) positions.emplace(member.name, positions.size());
  return positions;
}

// Whether one type serves both. The members of one record must all be in the other.
bool can_merge(const Schema& a, const Schema& b) {
  if (a.kind != b.kind || a.shape.size() != b.shape.size()) return false;
  if (a.kind == Kind::vector) return can_merge(a.members[0], b.members[0]);
  if (a.kind != Kind::record) return a.kind != Kind::plain || a.detail == b.detail;
  if (a.members.size() < b.members.size()) return can_merge(b, a);
  // Whether an optional "x" is present is told by any name that starts with "x.".
  const auto is_dotted = [](const Schema& member) {
    return member.name.find('.') != std::string::npos;
  };
  if (a.members.size() > b.members.size() && std::ranges::any_of(a.members, is_dotted)) {
    return false;
  }
  const auto positions = positions_of(a);
  return std::ranges::all_of(b.members, [&](const Schema& member) {
    const auto found = positions.find(member.name);
    return found != positions.end() && can_merge(a.members[found->second], member);
  });
}

// Turns a record of like members under indices into a vector.
void fold(Schema& record) {
  std::uint64_t length = 0;
  const std::size_t count = record.members.size();
  for (const Schema& member : record.members) {
    const std::optional<std::uint64_t> index = parse_index(member.name);
    // A vector of numbers would be one tensor.
    const bool suits = member.kind != Kind::skipped &&
                       (member.kind != Kind::plain || member.detail == "std::string");
    if (!index || !suits || *index >= count * kMostIndicesPerElement) return;
    length = std::max(length, *index + 1);
  }
  Schema element = record.members[0];
  for (const Schema& member : std::span(record.members).subspan(1)) {
    if (!can_merge(element, member)) return;
    merge(element, member);
  }
  element.optional = length > count;
  record.kind = Kind::vector;
  record.shape = {static_cast<std::int64_t>(length)};
  record.members = {std::move(element)};
}

class Builder {
 public:
  explicit Builder(const Inventory& inventory) {
    // Of values that share a name, a load takes the tensor, or else the first.
    for (const Item& item : inventory.items) {
      const auto [known, is_new] = by_name_.try_emplace(item.name, &item);
      if (!is_new && item.tensor) known->second = &item;
    }
    for (const Item& item : inventory.items) {
      if (by_name_[item.name] == &item) items_.push_back(&item);
    }
  }

  [[nodiscard]] Schema root() const { return record(items_, 0, 0); }

 private:
  // The names of `items` are equal up to `start`.
  [[nodiscard]] Schema record(const std::vector<const Item*>& items, std::size_t start,
                              std::size_t depth) const {
    std::vector<std::pair<std::string_view, std::vector<const Item*>>> groups;
    std::unordered_map<std::string_view, std::size_t> positions;
    for (const Item* item : items) {
      const std::string_view name = member_name(item->name, start, depth);
      const auto [position, is_new] = positions.try_emplace(name, groups.size());
      if (is_new) groups.push_back({name, {}});
      groups[position->second].second.push_back(item);
    }
    Schema result;
    for (const auto& [name, below] : groups) {
      const std::size_t end = start + name.size();
      Schema& member = result.members.emplace_back(
          below[0]->name.size() == end ? leaf_of(*below[0]) : record(below, end + 1, depth + 1));
      member.name = name;
    }
    const auto is_skipped = [](const Schema& member) { return member.kind == Kind::skipped; };
    if (std::ranges::all_of(result.members, is_skipped)) {
      return {.kind = Kind::skipped, .detail = "nothing in it suits a field"};
    }
    fold(result);
    return result;
  }

  // The next segment; or all the rest, where an empty segment or a value's own name is in the way.
  [[nodiscard]] std::string_view member_name(std::string_view name, std::size_t start,
                                             std::size_t depth) const {
    const std::size_t dot = name.find('.', start);
    const bool splits = dot != std::string_view::npos && dot > start && dot + 1 < name.size() &&
                        depth < kDeepestStruct && !by_name_.contains(name.substr(0, dot));
    return name.substr(start, splits ? dot - start : std::string_view::npos);
  }

  std::unordered_map<std::string_view, const Item*> by_name_;
  std::vector<const Item*> items_;
};

}  // namespace

Schema schema_of(const Inventory& inventory) { return Builder(inventory).root(); }

void merge(Schema& schema, const Schema& other) {
  if (schema.kind == Kind::skipped) return;
  schema.optional = schema.optional || other.optional;
  if (schema.dtype != other.dtype) schema.dtype.reset();
  for (std::size_t axis = 0; axis < schema.shape.size(); ++axis) {
    if (schema.shape[axis] != other.shape[axis]) schema.shape[axis] = -1;
  }
  if (schema.kind == Kind::vector) return merge(schema.members[0], other.members[0]);
  auto unmet = positions_of(other);
  for (Schema& member : schema.members) {
    const auto twin = unmet.extract(member.name);
    if (twin) merge(member, other.members[twin.mapped()]);
    member.optional = member.optional || !twin;
  }
  for (const Schema& member : other.members) {
    if (unmet.contains(member.name)) schema.members.emplace_back(member).optional = true;
  }
}

}  // namespace statedict::cli
