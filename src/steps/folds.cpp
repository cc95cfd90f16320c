// The transforms that fold a norm into the weight that it belongs to.
#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/batch_norm.hpp"
#include "ops/weight_norm.hpp"
#include "statedict/transform.hpp"
#include "steps/catalog.hpp"
#include "steps/rules.hpp"
#include "transfer/read.hpp"
#include "tree/paths.hpp"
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
                                            ItemIndex& index, const Draft& /*draft*/) {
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

// The pickled module that holds an item, or null.
const Value* module_of(const Item* item, const Draft& draft) {
  if (item == nullptr || item->leaf->parent == kNoParent) return nullptr;
  const Value* const parent = draft.names->branches[item->leaf->parent].value;
  return parent->is<Object>() ? parent : nullptr;
}

std::optional<double> recorded_eps(const Value* norm) {
  for (const Child& child : norm != nullptr ? addressable_children(*norm) : std::vector<Child>()) {
    if (child.segment == "eps" && child.value->is<double>()) return *child.value->get<double>();
  }
  return std::nullopt;
}

// Nullopt if the layer's class is not known.
std::optional<bool> is_recorded_as_transposed(const Value* layer) {
  const std::string name = layer != nullptr ? layer->get<Object>()->class_name : "";
  if (name.find("ConvTranspose") != std::string::npos) return true;
  return name.starts_with("torch.") ? std::optional(false) : std::nullopt;
}

// PyTorch's eps, if Keras's, the other that is in wide use, would give nearly the same layer.
double guessed_eps(const NormedLayer& layer, const TransferOptions& options) {
  constexpr double kUsual = 1e-5;
  constexpr double kOther = 1e-3;
  constexpr double kLargestChange = 0.02;
  const auto read = [&](const TensorPtr& tensor) {
    return tensor ? read_tensor("the norm", tensor, DType::float64, options).to_vector<double>()
                  : std::vector<double>();
  };
  const std::vector<double> variances = read(layer.variance);
  const std::vector<double> gains = read(layer.gain);
  double change = 0;
  double size = 0;
  for (std::size_t i = 0; i < variances.size(); ++i) {
    // The spread of the channel's output, which is none for a dead one.
    const double spread =
        (i < gains.size() ? gains[i] : 1) * std::sqrt(variances[i] / (variances[i] + kUsual));
    change +=
        std::pow(spread * (1 - std::sqrt((variances[i] + kUsual) / (variances[i] + kOther))), 2);
    size += spread * spread;
  }
  if (change > kLargestChange * kLargestChange * size) {
    fail(ErrorKind::mismatch,
         "its norm's variances are so small that eps changes the output by {:.0f}%, and the file "
         "does not "
         "record it; give eps (--batch-norm-eps), which is 1e-5 in PyTorch unless the model says "
         "otherwise",
         100 * std::sqrt(change / size));
  }
  return kUsual;
}

RuleFunction folding(const Item& weight, const Item* variance, const Draft& draft,
                     const BatchNormOptions& options) {
  const std::optional<double> eps = recorded_eps(module_of(variance, draft));
  const std::optional<bool> transposed = is_recorded_as_transposed(module_of(&weight, draft));
  return [=](std::string_view, std::span<const TensorPtr> in, const RuleContext& context) {
    if (eps && options.eps && std::abs(*eps - *options.eps) > 1e-6 * *eps) {
      fail(ErrorKind::mismatch, "its norm records the eps {}, and {} was given; give none",
           real_text(*eps), real_text(*options.eps));
    }
    if (options.transposed && transposed == false)
      fail(ErrorKind::mismatch, "its class is no transposed convolution; fold it as a plain layer");
    const NormedLayer layer{in[0], in[1], in[2], in[3], in[4], in[5]};
    return folded_batch_norm(layer,
                             eps           ? *eps
                             : options.eps ? *options.eps
                                           : guessed_eps(layer, context.transfer),
                             transposed.value_or(options.transposed));
  };
}

std::optional<Application> find_batch_norm(const Item& item, const Selected& selected,
                                           ItemIndex& index) {
  const auto module_name = [](std::string_view name) { return name.substr(0, name.rfind('.')); };
  const std::string_view layer = module_name(item.name);
  if (!item.name.ends_with(".weight") || !selected.matches(layer, module_name(item.leaf->name)))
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

std::vector<StepRow> folding_steps() {
  using enum Parameter::Type;
  return {
      {"fold_weight_norm",
       "Fold weight_norm's g and v into plain weights; '' matches all",
       "weights",
       {{"weights", pattern, R"("")"}},
       [](Given a) { return transform::fold_weight_norm(a.text("weights")); }},
      {"fold_batch_norm",
       "Fold into each layer the batch norm that follows it: 'conv(\\d)$' 'bn$1'",
       "layers norm",
       {{"layers", pattern},
        {"norm", text},
        {"eps", number, "null", "batch-norm-eps",
         "The eps of the norms, where the file does not record it", true},
        {"transposed", flag, "false"}},
       [](Given a) {
         return transform::fold_batch_norm(
             a.text("layers"), a.text("norm"),
             {a.has("eps") ? std::optional(a.number("eps")) : std::nullopt, a.flag("transposed")});
       }},
  };
}

}  // namespace detail

Transform transform::fold_weight_norm(Selector weights) {
  using namespace detail;
  const auto fold = [](std::string_view, std::span<const TensorPtr> inputs, const RuleContext&) {
    return std::vector{folded_weight_norm(inputs[0], inputs[1])};
  };
  return Rule::wrap({.verb = "fold_weight_norm",
                     .selector = std::move(weights),
                     .function = fold,
                     .names = find_weight_norm,
                     .on_codes = Rule::OnCodes::refuses});
}

Transform transform::fold_batch_norm(Selector layers, std::string norm,
                                     const BatchNormOptions& options) {
  using namespace detail;
  if (options.eps && (!std::isfinite(*options.eps) || *options.eps < 0))
    fail(ErrorKind::invalid_argument, "a batch norm's eps cannot be {}", *options.eps);
  const auto find = [options](const Item& item, const Selected& selected, ItemIndex& index,
                              const Draft& draft) {
    std::optional<Application> names = find_batch_norm(item, selected, index);
    if (names) names->function = folding(item, index.find(names->others[1]), draft, options);
    return names;
  };
  return Rule::wrap({.verb = "fold_batch_norm",
                     .selector = std::move(layers),
                     .others = {std::move(norm)},
                     .names = find,
                     .on_codes = Rule::OnCodes::refuses});
}

}  // namespace statedict
