// Computes a family's formulas. A file may bring its own family, so the work is bounded.
#pragma once

#include <map>
#include <memory>

#include "hf/settings.hpp"
#include "llama/formula_syntax.hpp"

namespace statedict::detail {

class Formulas {
 public:
  /// The value must outlive this. Null stands for None.
  void define(std::string_view name, const Value* value);
  /// Unset for an unset formula. Throws, and says which formula failed.
  Settings operator()(const Settings& formula);
  /// Holds the results.
  [[nodiscard]] const std::shared_ptr<Tree>& tree() const { return tree_; }

 private:
  using Values = std::vector<const Value*>;

  const Value* evaluate(const Formula& formula);
  const Value* for_each(const Formula& formula);
  const Value* call(const std::string& word, const Values& given);
  const Value* arithmetic(const std::string& word, const Value* left, const Value* right);
  const Value* number(double value, bool is_integer);
  Values members(const Value* container);
  bool are_equal(const Value* a, const Value* b, int depth = 0);
  void spend(std::size_t steps);

  std::shared_ptr<Tree> tree_ = std::make_shared<Tree>();
  const Value* none_ = tree_->add(None{});
  std::map<std::string, const Value*, std::less<>> names_;
  std::map<std::string, Formula> parsed_;
  std::size_t steps_left_ = 1'000'000;
};

}  // namespace statedict::detail
