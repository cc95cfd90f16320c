#include "statedict/transform.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/block_types.hpp"
#include "ops/weight_norm.hpp"
#include "rules/rules.hpp"
#include "tensor/views.hpp"
#include "transfer/read.hpp"

namespace statedict {
namespace {

using detail::LazyTensor;
using detail::Rule;
using detail::TensorPtr;
using detail::TransferOptions;
using Inputs = std::span<const TensorPtr>;

// A rule that rearranges one tensor into one.
Transform rearrange(std::string verb, Selector tensors,
                    std::function<LazyTensor(const LazyTensor&)> view) {
  return Rule::wrap(
      {std::move(verb), std::move(tensors),
       [view = std::move(view)](std::string_view, Inputs inputs, const TransferOptions&) {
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
  return Rule::wrap({.verb = "split",
                     .selector = std::move(tensors),
                     .function =
                         [parts, axis, sizes = std::move(sizes)](std::string_view, Inputs inputs,
                                                                 const TransferOptions&) {
                           return split_tensor(*inputs[0], parts, axis, sizes);
                         },
                     .outputs = std::move(into)});
}

Transform concatenate(Selector first, Strings others, std::string into, std::int64_t axis) {
  return Rule::wrap({.verb = "concatenate",
                     .selector = std::move(first),
                     .function =
                         [axis](std::string_view, Inputs inputs, const TransferOptions&) {
                           return std::vector{detail::concatenate(inputs, axis)};
                         },
                     .others = std::move(others),
                     .outputs = {std::move(into)}});
}

Transform fold_weight_norm(Selector weights) {
  return Rule::wrap({.verb = "fold_weight_norm",
                     .selector = std::move(weights),
                     .function =
                         [](std::string_view, Inputs inputs, const TransferOptions&) {
                           return std::vector{detail::folded_weight_norm(inputs[0], inputs[1])};
                         },
                     .type = Rule::Type::weight_norm});
}

Transform quantize(Selector tensors, const std::string& type) {
  const detail::BlockType* const blocks = detail::find_block_type(type);
  if (blocks == nullptr || !detail::can_quantize_to(*blocks)) {
    detail::fail(ErrorKind::invalid_argument, "cannot quantize to {}; use one of {}",
                 detail::printable(type), detail::quantizable_types_text());
  }
  return Rule::wrap({"quantize", std::move(tensors),
                     [blocks](std::string_view, Inputs inputs, const TransferOptions&) {
                       return std::vector{detail::quantize_blocks(*blocks, inputs[0])};
                     }});
}

Transform apply(Selector tensors, std::function<Tensor(Tensor)> function) {
  const auto run = [function = std::move(function)](std::string_view name, Inputs inputs,
                                                    const TransferOptions& options) {
    Tensor input = detail::read_tensor(name, inputs[0], inputs[0]->dtype, options);
    return std::vector{detail::lazy_tensor(TensorView(function(std::move(input))))};
  };
  return Rule::wrap(
      {.verb = "apply", .selector = std::move(tensors), .function = run, .is_eager = true});
}

}  // namespace transform
}  // namespace statedict
