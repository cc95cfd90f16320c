// A checkpoint while steps change it. Its tree is flat meanwhile, so that no step pays for nesting,
// and a load, which matches flat names, never builds it again.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "items/items.hpp"
#include "statedict/checkpoint.hpp"

namespace statedict::detail {

/// A filter's or a remap's pattern that matches nothing, which is often a slip.
struct IdlePattern {
  std::string_view option;
  std::string pattern;

  /// How its note ends.
  static constexpr std::string_view kEnd = " matches nothing";

  bool operator==(const IdlePattern&) const = default;
  [[nodiscard]] std::string note() const;
};

class Draft {
 public:
  /// `values` came from `all`, the names of `root`, which must outlive the draft.
  Draft(const Checkpoint& root, const Names& all, Items values);
  /// Of all the values of `root`.
  explicit Draft(const Checkpoint& root);

  const Names* names;
  Items items;
  std::vector<IdlePattern> idle_patterns;
  /// A sentence for each rule that matches no tensor. Only a partial load lets those pass.
  std::vector<std::string> idle_rules;
  /// They run after the last step, if the result is about to be read. Each may read a few values.
  std::vector<std::function<void(Draft&)>> last_checks;
  bool has_codes = false;  ///< Whether an item is, or was, part of a quantized weight.
  bool is_filtered = false;
  bool is_remapped = false;

  /// Has the metadata, the notes and the model as they are now.
  [[nodiscard]] const Tree& tree() const;
  /// The same, to change, or to add values to. Changing a copy of a draft may change both.
  Tree& edit();
  ModelInfo& edit_model();

  /// Throws `ErrorKind::mismatch` for a rule that matched nothing.
  void expect_no_idle_rule() const;
  /// For an error about a pattern: the first few names that it could have matched.
  [[nodiscard]] std::string names_text() const;

  /// The selected items, nested as before where their names allow.
  [[nodiscard]] Checkpoint finish();

 private:
  Checkpoint root_;
  std::shared_ptr<Tree> edited_;
};

}  // namespace statedict::detail
