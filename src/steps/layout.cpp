// The steps that rearrange or cut one tensor. None moves a byte.
#include <algorithm>

#include "base/fail.hpp"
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
       "Swap two axes, by default the last two",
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
