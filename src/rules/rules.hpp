// What a `Transform` holds, and the step of a plan that applies them.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <typeinfo>
#include <vector>

#include "model/fields.hpp"
#include "rules/items.hpp"
#include "rules/pattern.hpp"
#include "statedict/transform.hpp"
#include "transfer/transfer.hpp"

namespace statedict::detail {

/// The results of a rule for one selected tensor: one for each of the rule's `outputs`.
using RuleFunction = std::function<std::vector<LazyTensor>(
    std::string_view name, std::span<const TensorPtr> inputs, const TransferOptions& options)>;

struct Rule {
  enum class Type { ordinary, rename, weight_norm, shard };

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

  [[nodiscard]] const std::string& text() const { return selector.text_; }
  [[nodiscard]] const std::type_info* owner() const { return selector.owner_; }

  static Transform wrap(Rule rule) { return Transform(std::make_shared<Rule>(std::move(rule))); }
  static const Rule& of(const Transform& transform) { return *transform.rule_; }
};

/// What eager rules have made during one operation. A rule runs once for tensors that are tied, and
/// for one that it meets again while the root is searched.
class RuleResults {
 public:
  /// The results of `rule.function`, or what it threw.
  std::vector<LazyTensor> of(const Rule& rule, std::string_view name,
                             std::span<const TensorPtr> inputs, const TransferOptions& options);

 private:
  struct Known {
    std::vector<TensorPtr> inputs;
    std::vector<LazyTensor> results = {};
    std::optional<Error> error = {};
  };

  std::multimap<std::pair<const Rule*, std::size_t>, Known> known_;  // By the hash of the inputs.
};

struct RuleContext {
  RuleResults& results;
  /// Finds the model's structs of a type, given the items so far.
  std::function<Owners(const std::type_info&, const Items&)> find_owners = {};
  /// Whether the items come from the model, rather than go to it.
  bool saving = false;
  TransferOptions transfer = {};
};

/// Applies the transforms in order. Returns a sentence for each that could match nothing. Throws
/// `ErrorKind::mismatch` for one that does not suit a tensor.
std::vector<std::string> apply_transforms(Items& items, std::span<const Transform> transforms,
                                          const RuleContext& context);

/// Rounds the floating-point tensors to `precision`, except step counters and the `spared` names.
void apply_precision(Items& items, DType precision, std::span<const Pattern> spared = {});

}  // namespace statedict::detail
