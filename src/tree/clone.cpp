#include "tree/clone.hpp"

#include <unordered_map>

#include "tree/references.hpp"

namespace statedict::detail {

// It iterates rather than recurses, as a file decides how deep its values nest.
Clone clone(const Value& root, Tree& tree) {
  // Text this short is cheaper to copy again than to remember.
  constexpr std::size_t kShortText = 64;
  Clone result{&root};
  std::unordered_map<const Value*, Value*> copies;
  std::vector<Value*> unfinished;  // Copies whose references still point into the old tree.
  const auto redirect = [&](const Value*& value, const Link& /*link*/) {
    if (const auto* node = value->get<TensorValue>()) {
      Value* const copy = tree.add(
          Value{TensorValue{.tensor = node->tensor, .coding = node->coding}, value->python_type});
      result.tensors.push_back(copy->get<TensorValue>());
      value = copy;
    } else if (const auto* text = value->get<String>(); text && text->size() <= kShortText) {
      Value* const copy = tree.add(std::string_view(*text));
      copy->python_type = value->python_type;
      value = copy;
    } else {
      Value*& copy = copies[value];
      if (copy == nullptr) unfinished.push_back(copy = tree.add(shallow_copy(*value)));
      value = copy;
    }
  };
  redirect(result.root, {});
  while (!unfinished.empty()) {
    Value& value = *unfinished.back();
    unfinished.pop_back();
    for_each_reference(value, redirect);
  }
  return result;
}

}  // namespace statedict::detail
