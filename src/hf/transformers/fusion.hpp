// Stacks, joins, cuts and reorders weights as one of transformers' conversions says, and undoes
// that.
#pragma once

#include <functional>
#include <span>

#include "hf/config.hpp"

namespace statedict::detail {

/// The shape of the model's weight of that name, or the first of its extents. Empty if unknown.
using ShapeOf = std::function<Dims(const std::string& name)>;

class Fusion {
 public:
  /// The tensors that match each of a conversion's patterns, or that each of its names gets.
  using Slots = std::vector<std::vector<TensorPtr>>;

  /// Makes a tensor for each of the `names`. Throws `Error` for a step that it does not know.
  Fusion(Slots inputs, std::span<const Settings> steps, std::span<const std::string> names,
         const ModelConfig* config, const ShapeOf& shape_of);

  [[nodiscard]] const TensorPtr& output(std::size_t index) const { return slots_[index][0]; }
  /// The inputs that would give these outputs.
  [[nodiscard]] Slots undo(Slots outputs) const;

 private:
  void stack_each(std::int64_t axis);
  void join(std::int64_t axis);
  void cut(std::int64_t axis, const Shape& sizes);
  using View = std::function<LazyTensor(const LazyTensor&)>;
  void change(std::size_t slot, const View& forward, View backward);

  Slots slots_;
  std::vector<std::function<void(Slots&)>> inverses_;
};

}  // namespace statedict::detail
