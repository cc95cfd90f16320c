// The steps that make several tensors of one, or one of several.
#include <algorithm>
#include <map>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "steps/catalog.hpp"
#include "steps/inverse_rename.hpp"
#include "steps/rules.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict {
namespace detail {
namespace {

using Parts = std::span<const TensorPtr>;

// The extents into which `shares` divide an axis, as nearly as they do.
Shape extents_by(Shape shares, std::int64_t extent) {
  std::int64_t sum = 0;
  for (const std::int64_t share : shares) {
    if (share < 1 || share > std::numeric_limits<std::int32_t>::max())
      fail(ErrorKind::invalid_argument, "a share cannot be {}", share);
    sum += share;
  }
  for (std::int64_t& share : shares) share *= extent / sum;
  return shares;
}

std::vector<LazyTensor> split_tensor(const LazyTensor& tensor, std::int64_t axis,
                                     const Shape& sizes) {
  const std::int64_t extent = tensor.shape[resolve_axis(tensor, axis)];
  std::vector<LazyTensor> results;
  std::int64_t begin = 0;
  for (const std::int64_t size : sizes) {
    if (size < 0 || size > extent - begin) break;
    results.push_back(slice(tensor, axis, begin, begin + size));
    begin += size;
  }
  if (begin != extent || results.size() != sizes.size()) {
    fail(ErrorKind::mismatch, "axis {} of {} does not fall into parts of {}", axis,
         shape_text(tensor.shape), shape_text(sizes));
  }
  return results;
}

Transform splitting(Selector tensors, Strings into, std::int64_t axis, const Shape& sizes,
                    bool are_shares) {
  const auto cut = [=](std::string_view, Parts inputs, const RuleContext&) {
    const LazyTensor& tensor = *inputs[0];
    return split_tensor(
        tensor, axis,
        are_shares ? extents_by(sizes, tensor.shape[resolve_axis(tensor, axis)]) : sizes);
  };
  return Rule::wrap({.verb = "split",
                     .selector = std::move(tensors),
                     .function = cut,
                     .outputs = std::move(into),
                     .only_cuts = true});
}

// The precision will give them one type, and until then a wide one holds them all.
std::vector<TensorPtr> in_one_float_type(Parts parts) {
  std::vector<TensorPtr> result(parts.begin(), parts.end());
  const auto is_float = [](const TensorPtr& part) { return is_floating(part->dtype); };
  const auto is_other = [&](const TensorPtr& part) { return part->dtype != parts[0]->dtype; };
  if (!std::ranges::all_of(parts, is_float) || std::ranges::none_of(parts, is_other)) return result;
  const bool has_doubles = std::ranges::count(parts, DType::float64, &LazyTensor::dtype) > 0;
  for (TensorPtr& part : result)
    part = shared(cast(*part, has_doubles ? DType::float64 : DType::float32));
  return result;
}

RuleFunction joining(std::int64_t axis, Shape shares = {}) {
  return [axis, shares = std::move(shares)](std::string_view, Parts inputs,
                                            const RuleContext& context) {
    LazyTensor whole =
        concatenate(context.has_precision ? in_one_float_type(inputs) : inputs, axis);
    const std::size_t at = resolve_axis(whole, axis);
    Shape extents;
    for (const TensorPtr& input : inputs) extents.push_back(input->shape[at]);
    if (!shares.empty() && extents != extents_by(shares, whole.shape[at])) {
      fail(ErrorKind::mismatch, "its parts have the extents {}, and not the shares {}",
           shape_text(extents), shape_text(shares));
    }
    return std::vector{std::move(whole)};
  };
}

// A part's name may be as short as "q", which many names contain. So a match counts only where the
// other parts are there too.
Transform undo_split(Given a) {
  const Strings parts = a.texts("into");
  const InverseRename inverse(a.text("tensors"), parts.at(0));
  const Pattern first(inverse.pattern());
  std::vector<Substitution> others;
  for (std::size_t i = 1; i < parts.size(); ++i)
    others.emplace_back(first, inverse.translated(parts[i]));
  Rule rule{"concatenate", inverse.pattern(), joining(a.integer("axis"))};
  rule.names = [first, others, whole = Substitution(first, inverse.original())](
                   const Item& item, const Selected&, ItemIndex& index,
                   const Draft&) -> std::optional<Application> {
    constexpr std::size_t kMostMatches = 16;
    if (!first.matches(item.name)) return std::nullopt;
    for (std::size_t turn = 0; turn <= kMostMatches; ++turn) {
      const auto only = turn == 0 ? std::nullopt : std::optional(turn - 1);
      Application names{.outputs = {whole.apply(item.name, only)}};
      for (const Substitution& other : others) names.others.push_back(other.apply(item.name, only));
      const auto is_there = [&](const std::string& name) {
        return name != item.name && index.find(name) != nullptr;
      };
      if (std::ranges::all_of(names.others, is_there)) return names;
    }
    return std::nullopt;
  };
  return Rule::wrap(std::move(rule));
}

Transform undo_concatenate(Given a) {
  if (a.integers("shares").empty()) {
    fail(
        ErrorKind::invalid_argument,
        R"(the sizes of its parts are not known; add "shares", such as [1, 1] for two equal ones)");
  }
  const InverseRename inverse(a.text("first"), a.text("into"));
  Strings parts = {inverse.original()};
  for (const std::string& other : a.texts("others")) parts.push_back(inverse.translated(other));
  return splitting(inverse.pattern(), parts, a.integer("axis"), a.integers("shares"), true);
}

// Puts the members of a stack in the order of the one number in which their names differ.
void sort_by_index(std::vector<const Item*>& members) {
  if (members.size() == 1) return;
  const std::string_view first = members[0]->name;
  std::size_t begin = first.size();
  for (const Item* const member : members) {
    begin = std::min<std::size_t>(begin,
                                  std::ranges::mismatch(first, member->name).in1 - first.begin());
  }
  constexpr std::string_view kNumerals = "0123456789";
  begin = first.substr(0, begin).find_last_not_of(kNumerals) + 1;
  const auto end_in = [&](std::string_view name) {
    return std::min(name.find_first_not_of(kNumerals, begin), name.size());
  };
  std::vector<const Item*> sorted(members.size());
  for (const Item* const member : members) {
    const std::size_t end = end_in(member->name);
    const std::optional<std::uint64_t> index = parse_index(member->name.substr(begin, end - begin));
    if (!index || member->name.substr(end) != first.substr(end_in(first))) {
      fail(ErrorKind::mismatch, "{} and {} differ in more than one number", printable(first),
           printable((member == members[0] ? members[1] : member)->name));
    }
    if (*index < sorted.size()) sorted[*index] = member;
  }
  if (const auto gap = std::ranges::find(sorted, nullptr); gap != sorted.end()) {
    fail(ErrorKind::mismatch, "{}{}{} is missing", printable(first.substr(0, begin)),
         gap - sorted.begin(), printable(first.substr(end_in(first))));
  }
  members = std::move(sorted);
}

// The item as a step has rearranged it.
Item moved(Item item, std::string name, std::optional<LazyTensor> tensor) {
  item.rename(std::move(name));
  if (!tensor) return item;
  item.tensor = shared(*std::move(tensor));
  item.transformed = item.is_rearranged = true;
  item.coding.is_moved = item.coding.is_part();
  return item;
}

Item stacked(const std::string& name, std::vector<const Item*> members, std::int64_t axis) {
  sort_by_index(members);
  Item first = *members[0];
  first.selected = std::ranges::all_of(members, &Item::selected);
  if (!first.selected) return moved(first, name, std::nullopt);
  std::vector<TensorPtr> parts;
  for (const Item* const member : members) {
    if (member->tensor->shape != first.tensor->shape) {
      fail(ErrorKind::mismatch, "{} is {}, and {} is {}", printable(first.name),
           shape_text(first.tensor->shape), printable(member->name),
           shape_text(member->tensor->shape));
    }
    parts.push_back(member->tensor);
  }
  return moved(first, name, stack(parts, axis));
}

void stack_items(Draft& draft, const std::string& tensors, const std::string& into,
                 std::int64_t axis) {
  const Pattern pattern(tensors);
  const Substitution rename(pattern, into);
  std::map<std::string, std::vector<const Item*>> stacks;
  std::vector<const decltype(stacks)::value_type*> stack_of;
  for (const Item& item : draft.items) {
    auto* const own = item.tensor && pattern.matches(item.name)
                          ? &*stacks.try_emplace(rename.apply(item.name)).first
                          : nullptr;
    if (own != nullptr) own->second.push_back(&item);
    stack_of.push_back(own);
  }
  if (stacks.empty()) return add_idle(draft, "stack", tensors);
  Items out;
  for (std::size_t i = 0; i < draft.items.size(); ++i) {
    const auto* const own = stack_of[i];
    try {
      if (own == nullptr) out.push_back(draft.items[i]);
      if (own != nullptr && own->second[0] == &draft.items[i])
        out.push_back(stacked(own->first, own->second, axis));
    } catch (const Error& error) {
      rethrow_in("stack of " + printable(draft.items[i].name), error);
    }
  }
  draft.items = std::move(out);
  expect_distinct_names(draft.items);
}

std::string with_index(std::string name, std::int64_t index) {
  for (std::size_t at = 0; (at = name.find(kIndexMark, at)) != std::string::npos;)
    name.replace(at, kIndexMark.size(), std::to_string(index));
  return name;
}

void unstack_items(Draft& draft, const std::string& tensors, const std::string& into,
                   std::int64_t axis) {
  const Pattern pattern(tensors);
  const std::uint64_t most = draft.tree().limits.names;
  Items out;
  bool has_match = false;
  for (const Item& item : draft.items) {
    if (!item.tensor || !pattern.matches(item.name)) {
      out.push_back(item);
      continue;
    }
    has_match = true;
    try {
      const std::int64_t count = item.tensor->shape[resolve_axis(*item.tensor, axis)];
      if (!fits_within(out.size(), count, most))
        fail_limit("the number of its parts", "names", most);
      for (std::int64_t i = 0; i < count; ++i) {
        out.push_back(moved(item, Substitution(pattern, with_index(into, i)).apply(item.name),
                            select_index(*item.tensor, axis, i)));
      }
    } catch (const Error& error) {
      if (item.selected) rethrow_in("unstack of " + printable(item.name), error);
    }
  }
  if (!has_match) return add_idle(draft, "unstack", tensors);
  draft.items = std::move(out);
  expect_distinct_names(draft.items);
}

void copy_items(Draft& draft, const std::string& tensors, const std::string& into) {
  const Pattern pattern(tensors);
  const Substitution rename(pattern, into);
  const std::size_t count = draft.items.size();
  const std::uint64_t most = draft.tree().limits.names;
  for (std::size_t i = 0; i < count; ++i) {
    const Item& item = draft.items[i];
    if (!item.tensor || !pattern.matches(item.name)) continue;
    if (draft.items.size() >= most) fail_limit("the number of its copies", "names", most);
    draft.items.push_back(moved(item, rename.apply(item.name), std::nullopt));
  }
  if (draft.items.size() == count) return add_idle(draft, "copy", tensors);
  expect_distinct_names(draft.items);
}

}  // namespace

std::vector<StepRow> joining_steps() {
  using enum Parameter::Type;
  using Index = InverseRename::Index;
  const std::vector<Parameter> of_stacks = {
      {"tensors", pattern}, {"into", text}, {"axis", integer, "0"}};
  return {
      {"split",
       "Cut into equal parts q,k,v or sized ones q=8,k=2,v=2",
       "tensors into=sizes axis",
       {{"tensors", pattern}, {"into", texts}, {"axis", integer, "0"}, {"sizes", integers, "[]"}},
       [](Given a) {
         return transform::split(a.text("tensors"), a.texts("into"), a.integer("axis"),
                                 a.integers("sizes"));
       },
       undo_split},
      {"concatenate",
       "Join each match with its siblings: q_proj k_proj,v_proj qkv_proj 0",
       "first others into axis",
       {{"first", pattern},
        {"others", texts},
        {"into", text},
        {"axis", integer, "0"},
        {"shares", integers, "[]"}},
       [](Given a) {
         return transform::concatenate(a.text("first"), a.texts("others"), a.text("into"),
                                       a.integer("axis"), a.integers("shares"));
       },
       undo_concatenate},
      {"copy",
       "Give each tensor a second name too",
       "tensors into",
       {{"tensors", pattern}, {"into", text}},
       [](Given a) { return transform::copy(a.text("tensors"), a.text("into")); }},
      {"stack", "Join numbered tensors, such as experts, along a new axis", "tensors into axis",
       of_stacks,
       [](Given a) {
         return transform::stack(a.text("tensors"), a.text("into"), a.integer("axis"));
       },
       [](Given a) {
         const InverseRename inverse(a.text("tensors"), a.text("into"), Index::dropped);
         return transform::unstack(inverse.pattern(), inverse.original(), a.integer("axis"));
       }},
      {"unstack", "Make a tensor of each index of an axis; {} in the new name is the index",
       "tensors into axis", of_stacks,
       [](Given a) {
         return transform::unstack(a.text("tensors"), a.text("into"), a.integer("axis"));
       },
       [](Given a) {
         const InverseRename inverse(a.text("tensors"), a.text("into"), Index::added);
         return transform::stack(inverse.pattern(), inverse.original(), a.integer("axis"));
       }},
  };
}

}  // namespace detail

using detail::Rule;

Transform transform::split(Selector tensors, Strings into, std::int64_t axis, Shape sizes) {
  if (into.empty() || (!sizes.empty() && sizes.size() != into.size())) {
    detail::fail(ErrorKind::invalid_argument, "split needs a name for each part: it has {} for {}",
                 detail::count_text(into.size(), "name"), detail::count_text(sizes.size(), "size"));
  }
  const bool are_equal = sizes.empty();
  sizes.resize(into.size(), 1);
  return detail::splitting(std::move(tensors), std::move(into), axis, sizes, are_equal);
}

Transform transform::concatenate(Selector first, Strings others, std::string into,
                                 std::int64_t axis, Shape shares) {
  if (!shares.empty() && shares.size() != others.size() + 1)
    detail::fail(ErrorKind::invalid_argument, "concatenate needs a share for each of its {} parts",
                 others.size() + 1);
  return Rule::wrap({.verb = "concatenate",
                     .selector = std::move(first),
                     .function = detail::joining(axis, std::move(shares)),
                     .others = std::move(others),
                     .outputs = {std::move(into)}});
}

Transform transform::copy(std::string tensors, std::string into) {
  const std::string text = tensors;
  return Rule::rewriting("copy", text,
                         [tensors = std::move(tensors), into = std::move(into)](
                             detail::Draft& draft, const detail::RuleContext&) {
                           detail::copy_items(draft, tensors, into);
                         });
}

Transform transform::stack(std::string tensors, std::string into, std::int64_t axis) {
  const std::string text = tensors;
  return Rule::rewriting("stack", text,
                         [tensors = std::move(tensors), into = std::move(into), axis](
                             detail::Draft& draft, const detail::RuleContext&) {
                           detail::stack_items(draft, tensors, into, axis);
                         });
}

Transform transform::unstack(std::string tensors, std::string into, std::int64_t axis) {
  if (into.find(detail::kIndexMark) == std::string::npos) {
    detail::fail(ErrorKind::invalid_argument,
                 "unstack needs {{}} in the new name '{}', where the index goes",
                 detail::printable(into));
  }
  const std::string text = tensors;
  return Rule::rewriting("unstack", text,
                         [tensors = std::move(tensors), into = std::move(into), axis](
                             detail::Draft& draft, const detail::RuleContext&) {
                           detail::unstack_items(draft, tensors, into, axis);
                         });
}

}  // namespace statedict
