#include "tree/clone.hpp"

#include <unordered_map>

namespace statedict::detail {
namespace {

// Text this short is cheaper to copy again than to remember.
constexpr std::size_t kShortText = 64;

// Iterates rather than recurses, as a file decides how deep its values nest.
class Cloner {
 public:
  Cloner(Tree& tree, const std::function<TensorPtr(const TensorPtr&)>& replace)
      : tree_(tree), replace_(replace) {}

  const Value* run(const Value* root) {
    redirect(root);
    while (!unfinished_.empty()) {
      Value& value = *unfinished_.back();
      unfinished_.pop_back();
      redirect_children(value);
    }
    return root;
  }

 private:
  // Points `value` at its copy, whose children still point into the old tree.
  void redirect(const Value*& value) {
    if (value == nullptr) return;
    if (const auto* node = value->get<TensorValue>()) {
      value = tree_.add(TensorValue{replace_(node->tensor)});
    } else if (const auto* text = value->get<std::string>(); text && text->size() <= kShortText) {
      value = tree_.add(*text);
    } else {
      Value*& copy = copies_[value];
      if (copy == nullptr) unfinished_.push_back(copy = shallow_copy(*value));
      value = copy;
    }
  }

  Value* shallow_copy(const Value& value) {
    return std::visit(
        [&]<class T>(const T& data) {
          if constexpr (std::is_copy_constructible_v<T>) {
            return tree_.add(data);
          } else {
            return tree_.add(*data);
          }
        },
        value.data);
  }

  void redirect_children(Value& value) {
    if (auto* sequence = value.get<Sequence>()) {
      redirect(sequence->items);
    } else if (auto* dict = value.get<Dict>()) {
      redirect(dict->items);
      redirect(dict->metadata);
    } else if (auto* object = value.get<Object>()) {
      redirect(object->arguments);
      redirect(object->keywords);
      redirect(object->state);
      redirect(object->elements);
      redirect(object->items);
    }
  }

  void redirect(std::vector<const Value*>& values) {
    for (const Value*& value : values) redirect(value);
  }

  void redirect(std::vector<Dict::Item>& items) {
    for (auto& [key, value] : items) {
      redirect(key);
      redirect(value);
    }
  }

  Tree& tree_;
  const std::function<TensorPtr(const TensorPtr&)>& replace_;
  std::unordered_map<const Value*, Value*> copies_;
  std::vector<Value*> unfinished_;
};

}  // namespace

const Value* clone(const Value& root, Tree& tree,
                   const std::function<TensorPtr(const TensorPtr&)>& replace) {
  return Cloner(tree, replace).run(&root);
}

}  // namespace statedict::detail
