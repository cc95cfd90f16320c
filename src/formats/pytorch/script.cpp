#include "formats/pytorch/script.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/fail.hpp"
#include "formats/pytorch/objects.hpp"
#include "formats/pytorch/tensors.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

// LibTorch writes each level of an optimizer as a module of its own.
std::span<const Dict::Item> attributes_of(const Value* module) {
  const Object* const object = module == nullptr ? nullptr : module->get<Object>();
  if (object == nullptr || object->state == nullptr || !object->state->is<Dict>()) return {};
  return object->state->get<Dict>()->items;
}

class OptimizerLayout {
 public:
  explicit OptimizerLayout(Tree& tree) : tree_(tree) {}

  // Null unless `root` has {pytorch_version, state: {KEY: slots}, param_groups: {param_groups/N:
  // {params/I: KEY, options}}}, where a key is the address that the parameter had.
  const Value* convert(const Value* root) {
    const Attributes top = index(root);
    if (!top.contains("pytorch_version") || !top.contains("state") ||
        !top.contains("param_groups")) {
      return nullptr;
    }
    slots_ = index(top.at("state"));
    Sequence groups;
    for (const Value* group : numbered(index(top.at("param_groups")), "param_groups/")) {
      groups.items.push_back(convert_group(index(group)));
    }
    for (const auto& [key, slots] : slots_) {
      if (!slots->is<Object>()) continue;
      fail(ErrorKind::corrupt, "the optimizer has state for a parameter that is in no group");
    }
    return tree_.add(Dict{{{text("state"), tree_.add(std::move(state_))},
                           {text("param_groups"), tree_.add(std::move(groups))}}});
  }

 private:
  using Attributes = std::unordered_map<std::string_view, const Value*>;

  const Value* text(std::string_view key) { return tree_.add(std::string(key)); }

  Attributes index(const Value* module) {
    Attributes attributes;
    for (const auto& [key, value] : attributes_of(module)) {
      const auto* name = key->get<String>();
      charge_copy(tree_, sizeof(Value) + (name != nullptr ? name->size() : 0));
      if (name != nullptr) attributes.emplace(*name, value);
    }
    return attributes;
  }

  static std::vector<const Value*> numbered(const Attributes& attributes, std::string_view prefix) {
    std::vector<const Value*> items;
    while (true) {
      const auto found = attributes.find(fmt::format("{}{}", prefix, items.size()));
      if (found == attributes.end()) return items;
      items.push_back(found->second);
    }
  }

  // Python's step is a float32 tensor, which is exact only up to 2^24.
  Dict fields(const Value* module) {
    constexpr std::uint64_t kLargestExact = std::uint64_t{1} << 24;
    Dict dict;
    for (auto [key, value] : attributes_of(module)) {
      charge_copy(tree_, sizeof(Value));
      const auto* name = key->get<String>();
      if (name == nullptr || *name == "training" || *name == "_is_full_backward_hook") continue;
      if (const auto step = as_count(*value); step && *name == "step") {
        value =
            number_tensor(*value, *step <= kLargestExact ? DType::float32 : DType::float64, tree_);
      }
      dict.items.emplace_back(key, value);
    }
    return dict;
  }

  const Value* convert_group(const Attributes& group) {
    Dict options = fields(group.contains("options") ? group.at("options") : nullptr);
    Sequence parameters;
    for (const Value* address : numbered(group, "params/")) {
      const Value* const position = parameters.items.emplace_back(tree_.add(count_++));
      const auto* key = address->get<String>();
      if (key == nullptr) {
        fail(ErrorKind::corrupt, "the optimizer names a parameter {}", repr(*address, 80));
      }
      charge_copy(tree_, key->size());
      if (const auto slots = slots_.extract(*key)) {
        state_.items.emplace_back(position, tree_.add(fields(slots.mapped())));
      }
    }
    options.items.emplace_back(text("params"), tree_.add(std::move(parameters)));
    return tree_.add(std::move(options));
  }

  Tree& tree_;
  Attributes slots_;  // Those that no group has claimed yet.
  Dict state_;
  std::int64_t count_ = 0;
};

}  // namespace

std::optional<Value> lower_type_tag(const Object& object, Lowering& lowering) {
  const std::string_view name = object.class_name;
  const bool tags = name == "torch.jit._pickle.restore_type_tag" ||
                    (name.starts_with("torch.jit._pickle.build_") && name.ends_with("list"));
  if (!tags || object.arguments.empty()) return std::nullopt;
  return lowering.copy(*object.arguments[0]);
}

const Value* with_constants(const Value* module, std::span<const Value* const> constants,
                            Tree& tree) {
  Dict named;
  for (std::size_t i = 0; i < constants.size(); ++i) {
    if (constants[i] == nullptr) continue;
    named.items.emplace_back(tree.add(fmt::format("c{}", i)), constants[i]);
  }
  if (named.items.empty()) return module;
  const auto* object = module->get<Object>();
  Object whole = object != nullptr ? *object : Object{.class_name = "__torch__", .state = module};
  // Keywords are named after the state, and so change none of its names.
  whole.keywords.emplace_back(tree.add(std::string("CONSTANTS")), tree.add(std::move(named)));
  return tree.add(std::move(whole));
}

const Value* with_python_optimizer_layout(const Value* root, Tree& tree) {
  const Value* const converted = OptimizerLayout(tree).convert(root);
  return converted != nullptr ? converted : root;
}

}  // namespace statedict::detail
