#include "hf/transformers/fusion.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "items/pattern.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

std::vector<TensorPtr> all_in(const Fusion::Slots& slots) {
  std::vector<TensorPtr> all;
  for (const std::vector<TensorPtr>& slot : slots) all.insert(all.end(), slot.begin(), slot.end());
  return all;
}

// One part's size may be unknown, since it is the rest.
Shape sizes_by_model(std::span<const std::string> names, const ShapeOf& shape_of,
                     std::int64_t extent) {
  Shape sizes;
  for (const std::string& name : names)
    sizes.push_back(shape_of(name).empty() ? 0 : shape_of(name)[0]);
  if (std::ranges::count(sizes, 0) > 1)
    fail(ErrorKind::unsupported, "the sizes of its parts are not known");
  std::ranges::replace(sizes, 0,
                       extent - std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0}));
  return sizes;
}

}  // namespace

Fusion::Fusion(Slots inputs, std::span<const Settings> steps, std::span<const std::string> names,
               const ModelConfig* config, const ShapeOf& shape_of)
    : slots_(std::move(inputs)) {
  if (std::ranges::any_of(slots_, &std::vector<TensorPtr>::empty))
    fail(ErrorKind::mismatch, "a tensor that goes with it is missing");
  for (const Settings& step : steps) {
    const std::string kind = step.text("step");
    const std::int64_t axis = step.integer("axis", 0);
    const LazyTensor first = *slots_[0][0];
    const std::int64_t extent = first.shape[resolve_axis(first, axis)];
    const auto turn = [=](const LazyTensor& one) {
      return transpose(one, axis, step.integer("other"));
    };
    const auto part_halves = [&](std::size_t slot, std::int64_t groups) {
      change(
          slot, [=](const LazyTensor& one) { return deinterleave(one, axis, groups); },
          [=](const LazyTensor& one) { return interleave(one, axis, groups); });
    };
    if (kind == "stack") {
      stack_each(axis);
    } else if (kind == "concatenate") {
      join(axis);
    } else if (kind == "chunk") {
      cut(axis, Shape(names.size(), extent / std::ssize(names)));
    } else if (kind == "split" && axis == 0) {
      cut(axis, sizes_by_model(names, shape_of, extent));
    } else if (kind == "transpose" || kind == "transpose_to_fit") {
      const Dims wanted = shape_of(names[0]);
      if (kind == "transpose" || (wanted.size() == first.shape.size() && wanted != first.shape))
        change(0, turn, turn);
    } else if (kind == "deinterleave") {
      part_halves(0, 1);
    } else if (kind == "deinterleave_heads" && config != nullptr) {
      const Settings inner = config->settings()[step.text("config")];
      for (std::size_t i = 0; i < slots_.size(); ++i) {
        if (Pattern(step.text("only")).matches(names[i]))
          part_halves(i,
                      (inner.is_set() ? inner : config->settings()).integer("num_attention_heads"));
      }
    } else {
      fail(ErrorKind::unsupported,
           "transformers converts it in a way that statedict does not know");
    }
  }
  if (slots_.size() != names.size() || all_in(slots_).size() != names.size())
    fail(ErrorKind::mismatch, "several tensors would get its name");
}

Fusion::Slots Fusion::undo(Slots outputs) const {
  for (std::size_t i = inverses_.size(); i-- > 0;) inverses_[i](outputs);
  return outputs;
}

void Fusion::stack_each(std::int64_t axis) {
  for (std::vector<TensorPtr>& slot : slots_) slot = {shared(stack(slot, axis))};
  inverses_.emplace_back([axis](Slots& slots) {
    for (std::vector<TensorPtr>& slot : slots) {
      const TensorPtr whole = std::exchange(slot, {})[0];
      for (std::int64_t i = 0; i < whole->shape[resolve_axis(*whole, axis)]; ++i)
        slot.push_back(shared(select_index(*whole, axis, i)));
    }
  });
}

void Fusion::join(std::int64_t axis) {
  inverses_.emplace_back([axis, parts = slots_](Slots& slots) {
    const TensorPtr whole = std::exchange(slots, parts)[0][0];
    const std::size_t at = resolve_axis(*whole, axis);
    std::int64_t end = 0;
    for (std::vector<TensorPtr>& slot : slots) {
      for (TensorPtr& part : slot) {
        const std::int64_t begin = std::exchange(end, end + part->shape[at]);
        part = shared(slice(*whole, axis, begin, end));
      }
    }
    if (end != whole->shape[at]) fail(ErrorKind::mismatch, "its shape has changed");
  });
  slots_ = {{shared(concatenate(all_in(slots_), axis))}};
}

void Fusion::cut(std::int64_t axis, const Shape& sizes) {
  const TensorPtr whole = std::exchange(slots_, {})[0][0];
  std::int64_t end = 0;
  for (const std::int64_t size : sizes) {
    const std::int64_t begin = std::exchange(end, end + size);
    slots_.push_back({shared(slice(*whole, axis, begin, end))});
  }
  if (end != whole->shape[resolve_axis(*whole, axis)])
    fail(ErrorKind::mismatch, "it does not fall into {} parts", sizes.size());
  inverses_.emplace_back(
      [axis](Slots& slots) { slots = {{shared(concatenate(all_in(slots), axis))}}; });
}

void Fusion::change(std::size_t slot, const View& forward, View backward) {
  slots_[slot][0] = shared(forward(*slots_[slot][0]));
  inverses_.emplace_back([slot, backward = std::move(backward)](Slots& slots) {
    slots[slot][0] = shared(backward(*slots[slot][0]));
  });
}

}  // namespace statedict::detail
