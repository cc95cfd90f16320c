#include "steps/rules.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <unordered_set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "items/pattern.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

// What a rule's field is called at its turn in a load: a later rename has yet to give it its name.
std::string field_at_turn(const Rule& rule, std::span<const Transform> later) {
  for (const Transform& transform : later) {
    const Rule& other = Rule::of(transform);
    if (other.type == Rule::Type::rename && *other.owner() == *rule.owner() &&
        other.text() == rule.text()) {
      return other.outputs[0];
    }
  }
  return rule.text();
}

// A rule, bound to the names that it selects this time.
class BoundRule final : public Selected {
 public:
  BoundRule(const Rule& rule, std::span<const Transform> later, const Items& items,
            ItemIndex& index, const RuleContext& context)
      : field_(rule.text()), names_(rule.others), by_origin_(context.saving) {
    names_.insert(names_.end(), rule.outputs.begin(), rule.outputs.end());
    if (rule.owner() == nullptr) {
      pattern_.emplace(rule.text());
      for (const std::string& name : names_) substitutions_.emplace_back(*pattern_, name);
      return;
    }
    if (!context.saving && rule.type == Rule::Type::rename) {
      std::swap(field_, names_[0]);
    } else if (!context.saving) {
      field_ = field_at_turn(rule, later);
    }
    if (!context.find_owners) {
      fail(ErrorKind::invalid_argument,
           "{} of '{}' selects by a struct's type, which a checkpoint lacks; give a pattern",
           rule.verb, printable(rule.text()));
    }
    const Owners owners = context.find_owners(*rule.owner(), items);
    for (const std::string& owner : owners.names) {
      std::string name = join_name(owner, field_);
      if (!context.saving && rule.type != Rule::Type::rename && index.find(name) == nullptr) {
        name = join_name(owner, rule.text());
        if (rule.type == Rule::Type::ordinary && index.find(name) == nullptr)
          absent_.push_back(name);
      }
      selected_.insert(std::move(name));
    }
    // A shared list of rules may name types that this model lacks, or fields that this file lacks.
    harmless_ = owners.names.empty() ? owners.untyped.empty()
                                     : std::ranges::count(owners.leaf_names, rule.text()) > 0;
  }

  // The fields that a load's rule is for, and that have no item yet.
  [[nodiscard]] const std::vector<std::string>& absent() const { return absent_; }

  [[nodiscard]] bool matches(std::string_view name, std::string_view origin) const override {
    return pattern_ ? pattern_->matches(name) : selected_.contains(by_origin_ ? origin : name);
  }

  [[nodiscard]] std::string related(std::string_view name, std::size_t index) const override {
    if (pattern_) return substitutions_[index].apply(name);
    const std::size_t keep =
        name.ends_with(field_) ? name.size() - field_.size() : name.rfind('.') + 1;
    return std::string(name.substr(0, keep)) + names_[index];
  }

  [[nodiscard]] bool may_match_nothing() const { return harmless_; }

 private:
  std::string field_;
  std::vector<std::string> names_;
  bool by_origin_;
  std::optional<Pattern> pattern_;
  std::vector<Substitution> substitutions_;
  std::set<std::string, std::less<>> selected_;
  std::vector<std::string> absent_;
  bool harmless_ = false;
};

class Pass {
 public:
  Pass(const Rule& rule, std::span<const Transform> later, Draft& draft, const RuleContext& context)
      : rule_(rule),
        draft_(draft),
        items_(draft.items),
        context_(context),
        index_(items_),
        bound_(rule, later, items_, index_, context) {}

  // The new items, or nullopt if the rule matched nothing.
  std::optional<Items> run() {
    std::vector<std::pair<const Item*, Items>> results;
    for (const Item& item : items_) {
      if (consumed_.contains(&item)) continue;
      if (const std::optional<Application> names = names_for(item)) {
        results.emplace_back(&item, apply(item, *names));
      }
    }
    if (results.empty()) return std::nullopt;
    Items out;
    auto result = results.begin();
    for (const Item& item : items_) {
      if (result != results.end() && result->first == &item) {
        std::ranges::move((result++)->second, std::back_inserter(out));
      } else if (!consumed_.contains(&item)) {
        out.push_back(item);
      }
    }
    return out;
  }

  [[nodiscard]] const BoundRule& bound() const { return bound_; }

 private:
  [[nodiscard]] std::optional<Application> names_for(const Item& item) {
    if (!item.tensor && rule_.type != Rule::Type::rename) return std::nullopt;
    if (rule_.names) return rule_.names(item, bound_, index_, draft_);
    if (!bound_.matches(item.name, item.leaf->name)) return std::nullopt;
    Application names;
    for (std::size_t i = 0; i < rule_.others.size() + rule_.outputs.size(); ++i) {
      (i < rule_.others.size() ? names.others : names.outputs)
          .push_back(bound_.related(item.name, i));
    }
    if (names.outputs.empty()) names.outputs.emplace_back(item.name);
    return names;
  }

  // A load's rules run from the file to the model, so in a save they would mean other axes.
  void expect_whole(const Item& item) const {
    if (!context_.has_shards ||
        (item.shard_axis < 0 && !(item.is_rearranged && rule_.type == Rule::Type::shard)))
      return;
    fail(ErrorKind::invalid_argument,
         "in mpi::save, a shard may be split before its rule, and is changed in no other way; "
         "declare a field's layout instead");
  }

  Items apply(const Item& item, const Application& names) {
    std::vector<TensorPtr> inputs = {item.tensor};
    bool selected = item.selected;
    const bool refuses_codes = rule_.on_codes == Rule::OnCodes::refuses;
    Items outputs;
    try {
      if (refuses_codes && selected) expect_values(item);
      for (const std::string& name : names.others) {
        const Item* const other = index_.find(name);
        if (other == nullptr || !other->tensor) {
          fail(ErrorKind::mismatch, "there is no tensor {} to go with it", printable(name));
        }
        consumed_.insert(other);
        inputs.push_back(other->tensor);
        expect_whole(*other);
        if (refuses_codes && other->selected) expect_values(*other);
        selected = selected && (other->selected || names.follows_first);
      }
      for (const std::string& name : names.optional) {
        const Item* const other = index_.find(name);
        if (other != nullptr && !consumed_.insert(other).second) {
          fail(ErrorKind::mismatch, "{} goes with another tensor already; narrow the rule",
               printable(name));
        }
        inputs.push_back(other != nullptr ? other->tensor : nullptr);
      }
      if (rule_.function || names.function) expect_whole(item);
      // What is filtered out only needs its new names.
      std::vector<LazyTensor> tensors;
      if (selected && names.function) {
        tensors = names.function(item.name, inputs, context_);
      } else if (selected && rule_.function) {
        tensors = context_.results.of(rule_, item.name, inputs, context_);
      }
      for (std::size_t i = 0; i < names.outputs.size(); ++i) {
        Item& output = outputs.emplace_back(item);
        output.rename(names.outputs[i]);
        output.selected = selected;
        output.transformed = item.transformed || !tensors.empty();
        output.is_rearranged = item.is_rearranged || (!tensors.empty() && !rule_.only_cuts);
        if (!tensors.empty() && rule_.type == Rule::Type::shard)
          output.shard_axis =
              static_cast<std::int8_t>(resolve_axis(*item.tensor, rule_.shard_axis));
        if (tensors.empty()) continue;
        output.tensor = std::make_shared<LazyTensor>(std::move(tensors[i]));
        if (rule_.on_codes == Rule::OnCodes::interprets) output.coding = {};
        output.coding.is_moved = output.coding.is_part();
      }
      if (names.makes_codes && selected) {
        outputs.front().coding = {Coding::Role::codes};
        outputs.back().coding = {Coding::Role::scale};
        draft_.has_codes = true;
      }
    } catch (const Error& error) {
      rethrow_in(fmt::format("{} of {}", rule_.verb, printable(item.name)), error);
    }
    return outputs;
  }

  const Rule& rule_;
  Draft& draft_;
  const Items& items_;
  const RuleContext& context_;
  ItemIndex index_;
  BoundRule bound_;
  std::unordered_set<const Item*> consumed_;
};

}  // namespace

std::vector<LazyTensor> RuleResults::of(const Rule& rule, std::string_view name,
                                        std::span<const TensorPtr> inputs,
                                        const RuleContext& context) {
  if (!rule.is_eager) return rule.function(name, inputs, context);
  const auto is_empty = [](const TensorPtr& tensor) {
    return tensor->pieces.empty() && !tensor->failure;
  };
  const auto are_same = [&](const TensorPtr& a, const TensorPtr& b) {
    return are_tied(*a, *b) ||
           (is_empty(a) && is_empty(b) && a->dtype == b->dtype && a->shape == b->shape);
  };
  std::pair<const Rule*, std::size_t> key(&rule, 0);
  for (const TensorPtr& input : inputs)
    key.second = key.second * 31 + (is_empty(input) ? 0 : tie_hash(*input));

  auto [found, end] = known_.equal_range(key);
  while (found != end && !std::ranges::equal(found->second.inputs, inputs, are_same)) ++found;
  if (found == end) {
    Known known{{inputs.begin(), inputs.end()}};
    try {
      known.results = rule.function(name, inputs, context);
    } catch (const Error& error) {
      known.error = error;
    }
    found = known_.emplace(key, std::move(known));
  }
  if (const std::optional<Error>& error = found->second.error) throw Error(*error);
  return found->second.results;
}

std::vector<std::string> apply_rule(const Rule& rule, std::span<const Transform> later,
                                    Draft& draft, const RuleContext& context) {
  Pass pass(rule, later, draft, context);
  if (std::optional<Items> changed = pass.run()) {
    draft.items = *std::move(changed);
    expect_distinct_names(draft.items);
  } else if (!pass.bound().may_match_nothing()) {
    add_idle(draft, rule.verb, rule.text(), rule.owner());
  }
  return pass.bound().absent();
}

void add_idle(Draft& draft, std::string_view verb, std::string_view pattern, const TypeId* owner) {
  draft.idle_rules.push_back(fmt::format("{} of '{}'{} matches no tensor", verb, printable(pattern),
                                         owner != nullptr ? " in " + type_name(*owner) : ""));
}

}  // namespace statedict::detail
