#include "items/levels.hpp"

#include <algorithm>
#include <charconv>

namespace statedict::detail {
namespace {

using Places = std::span<const Place* const>;

std::size_t count_segments(std::string_view name) { return 1 + std::ranges::count(name, '.'); }

class Aligner {
 public:
  explicit Aligner(std::span<const Branch> branches) : branches_(branches) {}

  // Takes the levels that are unchanged off both ends of the name.
  void align(Places places, std::string_view name, bool may_search) {
    for (; places.size() > 1; places = places.subspan(1)) {
      const std::string_view old = own_name(*places.front(), branches_);
      if (!name.starts_with(old) || !name.substr(old.size()).starts_with('.')) break;
      levels.push_back({name.substr(0, old.size()), places.front()});
      name.remove_prefix(old.size() + 1);
    }
    std::vector<Level> tail;
    for (; places.size() > 1; places = places.first(places.size() - 1)) {
      const std::string_view old = own_name(*places.back(), branches_);
      if (!name.ends_with(old) || !name.substr(0, name.size() - old.size()).ends_with('.')) break;
      tail.push_back({name.substr(name.size() - old.size()), places.back()});
      name.remove_suffix(old.size() + 1);
    }
    const bool is_split = places.size() > 1 && may_search &&
                          (split_alike(places, name) || split_at_integer(places, name));
    if (!is_split) levels.push_back({name, places.back()});
    levels.insert(levels.end(), tail.rbegin(), tail.rend());
  }

  std::vector<Level> levels;

 private:
  // Gives each level as many segments as it had, if that adds up and keeps an integer key.
  bool split_alike(Places places, std::string_view name) {
    std::vector<Level> split;
    std::size_t begin = 0;
    for (const Place* place : places) {
      std::size_t end = begin;
      for (std::size_t n = count_segments(own_name(*place, branches_)); n > 0; --n) {
        if (end > name.size()) return false;
        end = std::min(name.find('.', end), name.size()) + 1;
      }
      split.push_back({name.substr(begin, end - 1 - begin), place});
      begin = end;
    }
    const auto is_integer = [&](const Level& one) {
      return integer_key(one, branches_).has_value();
    };
    if (begin <= name.size() || std::ranges::none_of(split, is_integer)) return false;
    levels.insert(levels.end(), split.begin(), split.end());
    return true;
  }

  // Both ends have changed, but an integer key between them may be as it was.
  bool split_at_integer(Places places, std::string_view name) {
    for (std::size_t count = 1; count < places.size(); ++count) {
      const Level old{own_name(*places[count - 1], branches_), places[count - 1]};
      if (!integer_key(old, branches_)) continue;
      const std::size_t at = ('.' + std::string(name)).find('.' + std::string(old.text) + '.');
      if (at == std::string::npos) return false;
      align(places.first(count), name.substr(0, at + old.text.size()), false);
      align(places.subspan(count), name.substr(at + old.text.size() + 1), false);
      return true;
    }
    return false;
  }

  std::span<const Branch> branches_;
};

}  // namespace

std::vector<Level> levels_of(const Item& item, std::span<const Branch> branches) {
  std::vector<const Place*> places;
  for (const Place* at = item.leaf; at->parent != kNoParent; at = &branches[at->parent]) {
    places.push_back(at);
  }
  std::ranges::reverse(places);
  Aligner aligner(branches);
  aligner.align(places, item.name, true);
  return std::move(aligner.levels);
}

std::string_view own_name(const Place& place, std::span<const Branch> branches) {
  return place.name.substr(branches[place.parent].prefix_length());
}

const Value* dict_key(const Place& place, std::span<const Branch> branches) {
  const Value& parent = *branches[place.parent].value;
  // An object's items, as of a dict's subclass, are the first of its children.
  const std::vector<Dict::Item>* const items = parent.is<Dict>()     ? &parent.get<Dict>()->items
                                               : parent.is<Object>() ? &parent.get<Object>()->items
                                                                     : nullptr;
  return items != nullptr && place.index < items->size() ? (*items)[place.index].first : nullptr;
}

std::optional<std::int64_t> integer_key(const Level& level, std::span<const Branch> branches) {
  const Value* const key = dict_key(*level.place, branches);
  if (key == nullptr || !key->is<std::int64_t>()) return std::nullopt;
  std::int64_t number = 0;
  std::from_chars(level.text.data(), level.text.data() + level.text.size(), number);
  return std::to_string(number) == level.text ? std::optional(number) : std::nullopt;
}

}  // namespace statedict::detail
