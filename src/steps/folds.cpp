// The transforms that fold a norm into the weight that it belongs to.
#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/batch_norm.hpp"
#include "ops/weight_norm.hpp"
#include "statedict/transform.hpp"
#include "steps/rules.hpp"
#include "tree/repr.hpp"

namespace statedict {
namespace detail {
namespace {

// For the magnitude of a weight norm, in either of PyTorch's spellings: its direction and weight.
std::optional<Application> weight_norm_names(const std::string& name) {
  if (name.ends_with("_g")) {
    const std::string weight = name.substr(0, name.size() - 2);
    return Application{{weight + "_v"}, {weight}};
  }
  constexpr std::string_view kHead = "parametrizations.";
  constexpr std::string_view kTail = ".original0";
  const std::size_t head = name.rfind(kHead);
  if (!name.ends_with(kTail) || head == std::string::npos) return std::nullopt;
  const std::string weight = name.substr(0, name.size() - kTail.size()).erase(head, kHead.size());
  return Application{{name.substr(0, name.size() - 1) + '1'}, {weight}};
}

std::optional<Application> find_weight_norm(const Item& item, const Selected& selected,
                                            ItemIndex& index) {
  std::optional<Application> names = weight_norm_names(std::string(item.name));
  const bool found = names && index.find(names->others[0]) != nullptr &&
                     selected.matches(names->outputs[0], names->outputs[0]);
  return found ? names : std::nullopt;
}

// A gain or a shift under another name, such as `gamma`, would be left out of the fold.
void expect_whole_norm(const Item& weight, const std::string& norm, const Application& names,
                       ItemIndex& index) {
  if (index.find(names.others[0]) == nullptr) return;  // That is the error to report.
  std::vector<std::string> left;
  for (const Item* const other : index.below(norm)) {
    if (other->tensor && other != &weight && std::ranges::count(names.others, other->name) == 0 &&
        std::ranges::count(names.optional, other->name) == 0) {
      left.emplace_back(other->name);
    }
  }
  if (left.empty()) return;
  std::ranges::sort(left);
  fail(ErrorKind::mismatch,
       "fold_batch_norm of {}: its norm also has {}; remap a gain to weight, a shift to bias, and "
       "anything else out of the norm",
       printable(weight.name), list_text(left));
}

std::optional<Application> find_batch_norm(const Item& item, const Selected& selected,
                                           ItemIndex& index) {
  const auto module_of = [](std::string_view name) { return name.substr(0, name.rfind('.')); };
  const std::string_view layer = module_of(item.name);
  if (!item.name.ends_with(".weight") || !selected.matches(layer, module_of(item.leaf->name)))
    return std::nullopt;
  const std::string norm = selected.related(layer, 0);
  const std::string bias = join_name(layer, "bias");
  const auto part = [&](std::string_view name) { return join_name(norm, name); };
  Application names{.others = {part("running_mean"), part("running_var")},
                    .outputs = {std::string(item.name), bias},
                    .optional = {bias, part("weight"), part("bias"), part("num_batches_tracked")},
                    .follows_first = true};
  if (item.selected) expect_whole_norm(item, norm, names, index);
  return names;
}

}  // namespace
}  // namespace detail

Transform transform::fold_weight_norm(Selector weights) {
  using namespace detail;
  const auto fold = [](std::string_view, std::span<const TensorPtr> inputs, const RuleContext&) {
    return std::vector{folded_weight_norm(inputs[0], inputs[1])};
  };
  return Rule::wrap({.verb = "fold_weight_norm",
                     .selector = std::move(weights),
                     .function = fold,
                     .names = find_weight_norm});
}

Transform transform::fold_batch_norm(Selector layers, std::string norm,
                                     const BatchNormOptions& options) {
  using namespace detail;
  if (!std::isfinite(options.eps) || options.eps < 0)
    fail(ErrorKind::invalid_argument, "a batch norm's eps cannot be {}", options.eps);
  const auto fold = [options](std::string_view, std::span<const TensorPtr> in, const RuleContext&) {
    return folded_batch_norm({in[0], in[1], in[2], in[3], in[4], in[5]}, options);
  };
  return Rule::wrap({.verb = "fold_batch_norm",
                     .selector = std::move(layers),
                     .function = fold,
                     .others = {std::move(norm)},
                     .names = find_batch_norm,
                     .note = fmt::format("fold_batch_norm used eps {}, which no checkpoint records",
                                         real_text(options.eps))});
}

}  // namespace statedict
