#include "refit/making.hpp"

#include "base/text.hpp"
#include "formats/json_writer.hpp"
#include "ops/batch_norm.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// What a fold takes, by the names that `fold_batch_norm` has for them. Some may be absent.
std::map<std::string, std::string> fold_inputs(const std::string& weight, const NormFold& fold) {
  constexpr std::string_view kWeight = "weight";
  std::map<std::string, std::string> names = {{"layer.weight", weight}};
  if (weight.ends_with(kWeight))
    names["layer.bias"] = weight.substr(0, weight.size() - kWeight.size()) + "bias";
  for (const std::string part : {"running_mean", "running_var", "weight", "bias"})
    names["norm." + part] = fold.norm + part;
  return names;
}

std::string exactly(std::string_view name) {
  std::string pattern = "^";
  for (const char sign : name) {
    if (std::string_view(R"(\.+*?()|[]{}^$)").find(sign) != std::string_view::npos) pattern += '\\';
    pattern += sign;
  }
  return pattern + '$';
}

std::string literally(std::string_view name) {
  std::string replacement;
  for (const char sign : name) replacement.append(sign == '$' || sign == '\\' ? 2 : 1, sign);
  return replacement;
}

// Each tensor is made under a name of the recipe's own, since a weight may serve several.
class RecipeWriter {
 public:
  explicit RecipeWriter(const Weights& weights) : weights_(weights) {
    json_.begin_object().key("steps").begin_array();
  }

  void make(const Making& making, const std::string& name) {
    Shape shape = making.parts[0].shape;
    std::vector<std::string> others;
    for (const Making::Part& part : making.parts) {
      const std::string own = fmt::format("{}:{}", name, &part - making.parts.data());
      make_part(part, making.parts.size() > 1 ? own : name, making.old->dtype);
      if (&part == making.parts.data()) continue;
      others.push_back(own);
      shape[making.axis] += part.shape[making.axis];
    }
    if (!others.empty()) {
      step("concatenate", "first", name + ":0").key("others").begin_array();
      for (const std::string& other : others) json_.text(other);
      json_.end().key("into").text(name).key("axis").integer(making.axis).end();
    }
    if (Dims(shape) != making.old->shape)
      step("expand", "tensors", name).key("shape").literal(shape_text(making.old->shape)).end();
  }

  void keep_only(std::string_view pattern) {
    json_.begin_object().key("step").text("include").key("patterns").text(pattern).end();
  }

  void rename(const std::string& from, const std::string& to) {
    step("remap", "pattern", from).key("to").text(literally(to)).end();
  }

  std::string finish() { return json_.end().end().str(); }

 private:
  JsonWriter& step(std::string_view kind, std::string_view selector, std::string_view name) {
    return json_.begin_object().key("step").text(kind).key(selector).text(exactly(name));
  }

  void copy(const std::string& from, const std::string& to) {
    step("copy", "tensors", from).key("into").text(to).end();
  }

  void make_part(const Making::Part& part, const std::string& name, DType dtype) {
    const Ingredient& way = part.ways[0];
    way.fold ? fold(way.weight, *way.fold, name) : copy(way.weight, name);
    if (way.end > 0) {
      step("slice", "tensors", name).key("axis").integer(way.axis);
      json_.key("begin").integer(way.begin).key("end").integer(way.end).end();
    }
    if (!way.order.empty())
      step("permute", "tensors", name).key("order").literal(shape_text(way.order)).end();
    if (way.from(weights_).shape != Dims(part.shape))
      step("reshape", "tensors", name).key("shape").literal(shape_text(part.shape)).end();
    // Other weights of this model may come in another type.
    if (is_floating(dtype)) step("cast", "tensors", name).key("dtype").text(to_string(dtype)).end();
  }

  void fold(const std::string& weight, const NormFold& fold, const std::string& name) {
    for (const auto& [role, input] : fold_inputs(weight, fold)) {
      if (weights_.contains(input)) copy(input, fmt::format("{}:{}", name, role));
    }
    step("fold_batch_norm", "layers", name + ":layer").key("norm").text(name + ":norm");
    json_.key("eps").real(fold.eps).key("transposed").boolean(fold.is_transposed).end();
    rename(name + (fold.gives_bias ? ":layer.bias" : ":layer.weight"), name);
  }

  const Weights& weights_;
  JsonWriter json_;
};

}  // namespace

Weights weights_of(const Checkpoint& checkpoint) {
  Weights weights;
  ReadBudget budget;
  for (const Entry& entry : checkpoint.entries()) {
    const TensorPtr& tensor = Internal::tensor(entry);
    budget.admit(entry.name(), *tensor);
    if (tensor->numel() > 0) weights.emplace(entry.name(), tensor);
  }
  return weights;
}

std::vector<std::string> Ingredient::inputs(const Weights& weights) const {
  if (!fold) return {weight};
  std::vector<std::string> names;
  for (const auto& [role, input] : fold_inputs(weight, *fold)) {
    const bool is_shared = role == "norm.running_var" || role == "norm.weight";
    if (weights.contains(input) && (is_shared || fold->gives_bias == (role != "layer.weight")))
      names.push_back(input);
  }
  return names;
}

LazyTensor Ingredient::from(const Weights& weights) const {
  LazyTensor made = *weights.at(weight);
  if (fold) {
    auto names = fold_inputs(weight, *fold);
    const auto part = [&](const char* role) {
      return !names[role].empty() && weights.contains(names[role]) ? weights.at(names[role])
                                                                   : nullptr;
    };
    const NormedLayer layer{part("layer.weight"),     part("norm.running_mean"),
                            part("norm.running_var"), part("layer.bias"),
                            part("norm.weight"),      part("norm.bias")};
    made = folded_batch_norm(layer, fold->eps, fold->is_transposed)[fold->gives_bias ? 1 : 0];
  }
  if (end > 0) made = slice(made, axis, begin, end);
  return order.empty() ? made : permute(made, order);
}

std::string recipe_text(std::span<const Making> makings, const Weights& weights) {
  RecipeWriter writer(weights);
  const auto name_of = [&](const Making& one) {
    return fmt::format("refit:{}", &one - makings.data());
  };
  for (const Making& making : makings) writer.make(making, name_of(making));
  writer.keep_only(R"(^refit:\d+$)");
  for (const Making& making : makings) writer.rename(name_of(making), making.name);
  return writer.finish();
}

}  // namespace statedict::detail
