// What a `Transform` holds. Most steps are rules for single tensors, and say only which names they
// take and give, and what they compute. The others rewrite the whole draft.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <typeinfo>
#include <vector>

#include "hf/codes.hpp"
#include "items/pattern.hpp"
#include "model/fields.hpp"
#include "statedict/transform.hpp"
#include "steps/draft.hpp"
#include "transfer/transfer.hpp"

namespace statedict::detail {

struct RuleContext;

/// The results of one application of a rule: one for each of its `outputs`.
using RuleFunction = std::function<std::vector<LazyTensor>(
    std::string_view name, std::span<const TensorPtr> inputs, const RuleContext& context)>;

/// The names that a rule takes and gives for one selected tensor, which it replaces.
struct Application {
  std::vector<std::string> others = {};  ///< Further inputs.
  std::vector<std::string> outputs = {};
  /// They follow `others` as inputs, null where absent. No two applications may share one.
  std::vector<std::string> optional = {};
  /// Whether the outputs are selected with the first input, whatever filters say of the others.
  bool follows_first = false;
  bool makes_codes = false;    ///< The outputs are codes and their scale.
  RuleFunction function = {};  ///< In place of the rule's.
};

/// What a rule's selector makes of names, in one operation.
class Selected {
 public:
  /// `origin` is the name in the model, by which a save goes even after a remap.
  [[nodiscard]] virtual bool matches(std::string_view name, std::string_view origin) const = 0;
  /// The rule's `index`th name of `others` and `outputs`, for a name that it matches.
  [[nodiscard]] virtual std::string related(std::string_view name, std::size_t index) const = 0;

 protected:
  ~Selected() = default;
};

struct Rule {
  enum class Type { ordinary, rename, shard };
  /// What it does with the codes and scales of a quantized weight.
  enum class OnCodes { moves, refuses, interprets };

  std::string verb;  ///< For messages.
  Selector selector;
  RuleFunction function = {};  ///< Null keeps the tensor as it is.
  /// Further inputs and the names of the results, as replacements for what the selector matched.
  /// With no outputs there is one result, under the same name.
  std::vector<std::string> others = {};
  std::vector<std::string> outputs = {};
  Type type = Type::ordinary;
  /// It runs the user's code at once, so its results are remembered; see `RuleResults`.
  bool is_eager = false;
  /// For a rule whose names are no plain replacements. Nullopt passes the tensor over.
  std::function<std::optional<Application>(const Item&, const Selected&, ItemIndex&, const Draft&)>
      names = {};
  /// In place of all the above, for a rule that must see every item at once.
  std::function<void(Draft& draft, const RuleContext& context)> rewrite = {};
  bool only_cuts = false;
  std::int64_t shard_axis = 0;
  OnCodes on_codes = OnCodes::moves;

  [[nodiscard]] const std::string& text() const { return selector.text_; }
  [[nodiscard]] const TypeId* owner() const {
    return selector.owner_ ? &*selector.owner_ : nullptr;
  }

  static Transform wrap(Rule rule) { return Transform(std::make_shared<Rule>(std::move(rule))); }
  static Transform rewriting(std::string verb, std::string text,
                             std::function<void(Draft&, const RuleContext&)> function) {
    return wrap(
        {.verb = std::move(verb), .selector = std::move(text), .rewrite = std::move(function)});
  }
  static const Rule& of(const Transform& transform) { return *transform.rule_; }
};

/// What eager rules have made during one operation. A rule runs once for tensors that are tied, and
/// for one that it meets again while the root is searched.
class RuleResults {
 public:
  /// The results of `rule.function`, or what it threw.
  std::vector<LazyTensor> of(const Rule& rule, std::string_view name,
                             std::span<const TensorPtr> inputs, const RuleContext& context);

 private:
  struct Known {
    std::vector<TensorPtr> inputs;
    std::vector<LazyTensor> results = {};
    std::optional<Error> error = {};
  };

  std::multimap<std::pair<const Rule*, std::size_t>, Known> known_;  // By the hash of the inputs.
};

/// Where a checkpoint is going.
enum class Purpose { unknown, load, file, gguf };

struct RuleContext {
  RuleResults& results;
  Purpose purpose = Purpose::unknown;
  TransferOptions transfer = {};
  /// Finds the model's structs of a type, given the items so far. Null if there is no model.
  std::function<Owners(const TypeId&, const Items&)> find_owners = {};
  /// Whether the items come from the model, rather than go to it.
  bool saving = false;
  bool has_precision = false;  ///< Whether the floats will be rounded to one type afterwards.
  /// A model's tensors are shards already, so `shard` rules only mark them.
  bool has_shards = false;
};

/// Applies a rule that has no `rewrite` to each tensor that it selects, and returns the fields that
/// it is for and that have no item yet. Throws `ErrorKind::mismatch` if it does not suit a tensor.
std::vector<std::string> apply_rule(const Rule& rule, std::span<const Transform> later,
                                    Draft& draft, const RuleContext& context);

/// Records in the draft that the rule selects nothing.
void add_idle(Draft& draft, std::string_view verb, std::string_view pattern,
              const TypeId* owner = nullptr);

}  // namespace statedict::detail
