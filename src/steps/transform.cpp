#include "statedict/transform.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/block_types.hpp"
#include "ops/int8.hpp"
#include "steps/rules.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"
#include "transfer/read.hpp"

namespace statedict {
namespace {

using detail::LazyTensor;
using detail::Rule;
using detail::RuleContext;
using detail::TensorPtr;
using Combination = std::function<std::vector<Tensor>(std::vector<Tensor>)>;
using Inputs = std::span<const TensorPtr>;

// A rule that rearranges one tensor into one.
Transform rearrange(std::string verb, Selector tensors,
                    std::function<LazyTensor(const LazyTensor&)> view) {
  return Rule::wrap({std::move(verb), std::move(tensors),
                     [view = std::move(view)](std::string_view, Inputs inputs, const RuleContext&) {
                       return std::vector{view(*inputs[0])};
                     }});
}

std::vector<LazyTensor> split_tensor(const LazyTensor& tensor, std::int64_t parts,
                                     std::int64_t axis, Shape sizes) {
  const std::int64_t extent = tensor.shape[detail::resolve_axis(tensor, axis)];
  if (sizes.empty()) sizes.assign(parts, extent / parts);
  std::vector<LazyTensor> results;
  std::int64_t begin = 0;
  for (const std::int64_t size : sizes) {
    if (size < 0 || size > extent - begin) break;
    results.push_back(detail::slice(tensor, axis, begin, begin + size));
    begin += size;
  }
  if (begin != extent || std::ssize(results) != parts) {
    detail::fail(ErrorKind::mismatch, "axis {} of {} does not fall into parts of {}", axis,
                 detail::shape_text(tensor.shape), detail::shape_text(sizes));
  }
  return results;
}

// The precision will give them one type, and until then a wide one holds them all.
std::vector<TensorPtr> in_one_float_type(Inputs parts) {
  std::vector<TensorPtr> result(parts.begin(), parts.end());
  const auto is_float = [](const TensorPtr& part) { return detail::is_floating(part->dtype); };
  const auto is_other = [&](const TensorPtr& part) { return part->dtype != parts[0]->dtype; };
  if (!std::ranges::all_of(parts, is_float) || std::ranges::none_of(parts, is_other)) return result;
  const bool has_doubles = std::ranges::count(parts, DType::float64, &LazyTensor::dtype) > 0;
  for (TensorPtr& part : result)
    part = shared(cast(*part, has_doubles ? DType::float64 : DType::float32));
  return result;
}

Transform run_eagerly(Rule rule, Combination function) {
  rule.is_eager = true;
  rule.function = [function = std::move(function),
                   wanted = std::max<std::size_t>(rule.outputs.size(), 1)](
                      std::string_view name, Inputs inputs, const RuleContext& context) {
    std::vector<Tensor> tensors;
    for (const TensorPtr& input : inputs)
      tensors.push_back(detail::read_tensor(name, input, input->dtype, context.transfer));
    std::vector<LazyTensor> results;
    for (Tensor& made : function(std::move(tensors)))
      results.push_back(detail::lazy_tensor(TensorView(std::move(made))));
    if (results.size() != wanted) {
      detail::fail(ErrorKind::invalid_argument, "the function gave {} for {}",
                   detail::count_text(results.size(), "tensor"),
                   detail::count_text(wanted, "name"));
    }
    return results;
  };
  return Rule::wrap(std::move(rule));
}

Transform quantize_with_scales(Selector tensors) {
  Rule rule{"quantize", std::move(tensors)};
  rule.function = [](std::string_view, Inputs inputs, const RuleContext&) {
    return detail::quantize_to_int8(*inputs[0]);
  };
  rule.names = [](const detail::Item& item, const detail::Selected& selected,
                  detail::ItemIndex&) -> std::optional<detail::Application> {
    if (!selected.matches(item.name, item.leaf->name)) return std::nullopt;
    const std::string name(item.name);
    return detail::Application{.outputs = {name, name + "_scale"}, .last_keeps_precision = true};
  };
  return Rule::wrap(std::move(rule));
}

}  // namespace

Transform detail::rename_field(Selector field, std::string in_file) {
  return Rule::wrap({.verb = "rename",
                     .selector = std::move(field),
                     .outputs = {std::move(in_file)},
                     .type = Rule::Type::rename});
}

namespace transform {

Transform transpose(Selector tensors, std::int64_t axis0, std::int64_t axis1) {
  return rearrange("transpose", std::move(tensors), [=](const LazyTensor& tensor) {
    return detail::transpose(tensor, axis0, axis1);
  });
}

Transform permute(Selector tensors, Shape order) {
  return rearrange("permute", std::move(tensors),
                   [order = std::move(order)](const LazyTensor& tensor) {
                     return detail::permute(tensor, order);
                   });
}

Transform reshape(Selector tensors, Shape shape) {
  return rearrange("reshape", std::move(tensors),
                   [shape = std::move(shape)](const LazyTensor& tensor) {
                     return detail::reshape(tensor, shape);
                   });
}

Transform slice(Selector tensors, std::int64_t axis, std::int64_t begin, std::int64_t end,
                std::int64_t step) {
  return rearrange("slice", std::move(tensors), [=](const LazyTensor& tensor) {
    return detail::slice(tensor, axis, begin, end, step);
  });
}

Transform split(Selector tensors, Strings into, std::int64_t axis, Shape sizes) {
  if (into.empty() || (!sizes.empty() && sizes.size() != into.size())) {
    detail::fail(ErrorKind::invalid_argument, "split needs a name for each part: it has {} for {}",
                 detail::count_text(into.size(), "name"), detail::count_text(sizes.size(), "size"));
  }
  const std::int64_t parts = std::ssize(into);
  return Rule::wrap(
      {.verb = "split",
       .selector = std::move(tensors),
       .function = [parts, axis, sizes = std::move(sizes)](
                       std::string_view, Inputs inputs,
                       const RuleContext&) { return split_tensor(*inputs[0], parts, axis, sizes); },
       .outputs = std::move(into),
       .only_cuts = true});
}

Transform concatenate(Selector first, Strings others, std::string into, std::int64_t axis) {
  return Rule::wrap({.verb = "concatenate",
                     .selector = std::move(first),
                     .function =
                         [axis](std::string_view, Inputs inputs, const RuleContext& context) {
                           return std::vector{detail::concatenate(
                               context.has_precision ? in_one_float_type(inputs) : inputs, axis)};
                         },
                     .others = std::move(others),
                     .outputs = {std::move(into)}});
}

Transform quantize(Selector tensors, const std::string& type) {
  if (detail::lower_case(type) == "int8") return quantize_with_scales(std::move(tensors));
  const detail::BlockType* const blocks = detail::find_block_type(type);
  if (blocks == nullptr || !detail::can_quantize_to(*blocks)) {
    detail::fail(ErrorKind::invalid_argument, "cannot quantize to {}; use one of int8, {}",
                 detail::printable(type), detail::quantizable_types_text());
  }
  return Rule::wrap({"quantize", std::move(tensors),
                     [blocks](std::string_view, Inputs inputs, const RuleContext&) {
                       return std::vector{detail::quantize_blocks(*blocks, inputs[0])};
                     }});
}

Transform apply(Selector tensors, std::function<Tensor(Tensor)> function) {
  return run_eagerly({"apply", std::move(tensors)},
                     [function = std::move(function)](std::vector<Tensor> inputs) {
                       inputs[0] = function(std::move(inputs[0]));
                       return inputs;
                     });
}

Transform combine(Selector first, Strings others, Strings outputs, Combination function) {
  if (outputs.empty())
    detail::fail(ErrorKind::invalid_argument, "combine needs a name for each result");
  return run_eagerly({"combine", std::move(first), {}, std::move(others), std::move(outputs)},
                     std::move(function));
}

}  // namespace transform
}  // namespace statedict
