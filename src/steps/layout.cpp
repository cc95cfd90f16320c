// The steps that rearrange or cut one tensor. None moves a byte.
#include <algorithm>

#include <limits>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "steps/catalog.hpp"
#include "steps/rules.hpp"
#include "tensor/views.hpp"

namespace statedict {
namespace detail {
namespace {

Transform rearrange(std::string verb, Selector tensors,
                    std::function<LazyTensor(const LazyTensor&)> view) {
  return Rule::wrap(
      {std::move(verb), std::move(tensors),
       [view = std::move(view)](std::string_view, std::span<const TensorPtr> inputs,
                                const RuleContext&) { return std::vector{view(*inputs[0])}; }});
}

Transform make_transpose(Given a) {
  return transform::transpose(a.text("tensors"), a.integer("axis0"), a.integer("axis1"));
}

LazyTensor padded(const LazyTensor& tensor, std::int64_t axis, std::int64_t before,
                  std::int64_t after) {
  const auto zeros = [&](std::int64_t count) {
    Dims shape = tensor.shape;
    shape[resolve_axis(tensor, axis)] = count;
    const Tensor zero(tensor.dtype, Shape(shape.size(), 1));
    return shared(broadcast(lazy_tensor(TensorView(zero)), shape));
  };
  std::vector<TensorPtr> parts;
  if (before != 0) parts.push_back(zeros(before));
  parts.push_back(shared(tensor));
  if (after != 0) parts.push_back(zeros(after));
  return concatenate(parts, axis);
}

}  // namespace

Transform rename_field(Selector field, std::string in_file) {
  return Rule::wrap({.verb = "rename",
                     .selector = std::move(field),
                     .outputs = {std::move(in_file)},
                     .type = Rule::Type::rename});
}

std::vector<StepRow> layout_steps() {
  using enum Parameter::Type;
  return {
      {"transpose",
       "Swap the last two axes",
       "tensors",
       {{"tensors", pattern}, {"axis0", integer, "-2"}, {"axis1", integer, "-1"}},
       make_transpose,
       make_transpose},
      {"permute",
       "Reorder the axes: 0,2,3,1",
       "tensors order",
       {{"tensors", pattern}, {"order", integers}},
       [](Given a) { return transform::permute(a.text("tensors"), a.integers("order")); },
       [](Given a) {
         return transform::permute(a.text("tensors"), inverse_order(a.integers("order")));
       }},
      {"reshape",
       "Give another shape, in which one extent may be -1",
       "tensors shape",
       {{"tensors", pattern}, {"shape", integers}},
       [](Given a) { return transform::reshape(a.text("tensors"), a.integers("shape")); }},
      {"slice",
       "Keep a range of an axis",
       "tensors axis begin:end:step",
       {{"tensors", pattern},
        {"axis", integer},
        {"begin", integer},
        {"end", integer},
        {"step", integer, "1"}},
       [](Given a) {
         return transform::slice(a.text("tensors"), a.integer("axis"), a.integer("begin"),
                                 a.integer("end"), a.integer("step"));
       }},
      {"expand",
       "Repeat each axis of extent 1, to give that shape",
       "tensors shape",
       {{"tensors", pattern}, {"shape", integers}},
       [](Given a) { return transform::expand(a.text("tensors"), a.integers("shape")); }},
      {"pad",
       "Add zeros at the two ends of an axis",
       "tensors axis before:after",
       {{"tensors", pattern}, {"axis", integer}, {"before", integer}, {"after", integer, "0"}},
       [](Given a) {
         return transform::pad(a.text("tensors"), a.integer("axis"), a.integer("before"),
                               a.integer("after"));
       },
       [](Given a) {
         const std::int64_t after = a.integer("after");
         return transform::slice(a.text("tensors"), a.integer("axis"), a.integer("before"),
                                 after > 0 ? -after : std::numeric_limits<std::int64_t>::max());
       }},
      {"regroup",
       "Reshape an axis into four, and swap the middle two: HEADS,2,-1,1 interleaves RoPE halves",
       "tensors axis parts",
       {{"tensors", pattern}, {"axis", integer}, {"parts", integers}, {"begin", integer, "0"}},
       [](Given a) {
         return transform::regroup(a.text("tensors"), a.integer("axis"), a.integers("parts"),
                                   a.integer("begin"));
       },
       [](Given a) {
         Shape parts = a.integers("parts");
         std::swap(parts.at(1), parts.at(2));
         return transform::regroup(a.text("tensors"), a.integer("axis"), parts, a.integer("begin"));
       }},
      {"shard",
       "Keep one rank's part of an axis, as torch.chunk cuts it",
       "tensors axis rank/ranks",
       {{"tensors", pattern}, {"axis", integer}, {"rank", integer}, {"ranks", integer}},
       [](Given a) {
         return transform::shard(a.text("tensors"), a.integer("axis"), a.integer("rank"),
                                 a.integer("ranks"));
       }},
  };
}

}  // namespace detail

using detail::LazyTensor;

Transform transform::transpose(Selector tensors, std::int64_t axis0, std::int64_t axis1) {
  return detail::rearrange("transpose", std::move(tensors), [=](const LazyTensor& tensor) {
    return detail::transpose(tensor, axis0, axis1);
  });
}

Transform transform::permute(Selector tensors, Shape order) {
  return detail::rearrange("permute", std::move(tensors),
                           [order = std::move(order)](const LazyTensor& tensor) {
                             return detail::permute(tensor, order);
                           });
}

Transform transform::expand(Selector tensors, Shape shape) {
  using namespace detail;
  return rearrange("expand", std::move(tensors), [shape = std::move(shape)](const LazyTensor& own) {
    const auto fits = [](std::int64_t from, std::int64_t to) { return from == 1 || from == to; };
    if (!checked_numel(shape) || !std::ranges::equal(own.shape, shape, fits))
      fail(ErrorKind::mismatch, "{} cannot be expanded to {}", shape_text(own.shape),
           shape_text(shape));
    return broadcast(own, shape);
  });
}

Transform transform::reshape(Selector tensors, Shape shape) {
  return detail::rearrange("reshape", std::move(tensors),
                           [shape = std::move(shape)](const LazyTensor& tensor) {
                             return detail::reshape(tensor, shape);
                           });
}

Transform transform::slice(Selector tensors, std::int64_t axis, std::int64_t begin,
                           std::int64_t end, std::int64_t step) {
  return detail::rearrange("slice", std::move(tensors), [=](const LazyTensor& tensor) {
    return detail::slice(tensor, axis, begin, end, step);
  });
}

Transform transform::pad(Selector tensors, std::int64_t axis, std::int64_t before,
                         std::int64_t after) {
  if (before < 0 || after < 0)
    detail::fail(ErrorKind::invalid_argument, "cannot pad by {}", std::min(before, after));
  const Transform step = detail::rearrange(
      "pad", std::move(tensors),
      [=](const LazyTensor& tensor) { return detail::padded(tensor, axis, before, after); });
  detail::Rule rule = detail::Rule::of(step);
  rule.on_codes = detail::Rule::OnCodes::refuses;
  return detail::Rule::wrap(std::move(rule));
}

Transform transform::regroup(Selector tensors, std::int64_t axis, Shape parts, std::int64_t begin) {
  using namespace detail;
  if (parts.size() != 4)
    fail(ErrorKind::invalid_argument, "regroup needs four parts, not {}", shape_text(parts));
  return rearrange("regroup", std::move(tensors), [=](const LazyTensor& tensor) {
    if (begin == 0) return detail::regroup(tensor, axis, parts);
    const LazyTensor rest =
        detail::slice(tensor, axis, begin, tensor.shape[resolve_axis(tensor, axis)]);
    return detail::concatenate(std::vector{shared(detail::slice(tensor, axis, 0, begin)),
                                           shared(detail::regroup(rest, axis, parts))},
                               axis);
  });
}

Transform transform::shard(Selector tensors, std::int64_t axis, std::int64_t rank,
                           std::int64_t ranks) {
  if (rank < 0 || rank >= ranks)
    detail::fail(ErrorKind::invalid_argument, "there is no rank {} among {}; ranks count from 0",
                 rank, ranks);
  return detail::rearrange("shard", std::move(tensors), [=](const LazyTensor& tensor) {
    return detail::chunk_of(tensor, axis, rank, ranks);
  });
}

}  // namespace statedict
