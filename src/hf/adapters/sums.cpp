#include "hf/adapters/sums.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/codes.hpp"
#include "ops/low_rank.hpp"
#include "ops/weight_norm.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

// A 1 x 1 convolution is a linear layer to some libraries.
Dims without_last_ones(Dims shape) {
  while (shape.size() > 2 && shape.back() == 1) shape.resize(shape.size() - 1);
  return shape;
}

LazyTensor merged_experts(const LazyTensor& weight, const LoraLayer& layer, double scale,
                          bool transposed) {
  const std::int64_t experts = layer.down->shape[0];
  if (weight.shape.size() != 3 || weight.shape[0] != experts || experts == 0)
    fail(ErrorKind::mismatch, "it is {}, and the adapter is for {} experts",
         shape_text(weight.shape), experts);
  std::vector<TensorPtr> sums;
  for (std::int64_t i = 0; i < experts; ++i) {
    const LoraLayer own{
        shared(select_index(*layer.down, 0, i)), shared(select_index(*layer.up, 0, i)), {}, {}};
    sums.push_back(shared(merged_weight(select_index(weight, 0, i), own, scale, transposed)));
  }
  return stack(sums, 0);
}

}  // namespace

LazyTensor merged_weight(const LazyTensor& weight, const LoraLayer& layer, double scale,
                         bool transposed) {
  ReadBudget().admit({}, weight);
  if (!is_floating(weight.dtype))
    fail(ErrorKind::mismatch, "it is {}; dequantize the model (--dequantize)",
         to_string(weight.dtype));
  if (element_size(weight.dtype) == 1)
    fail(ErrorKind::mismatch,
         "it is {}, which would lose the change; widen it first (--cast '' bfloat16)",
         to_string(weight.dtype));
  if (layer.is_stacked) return merged_experts(weight, layer, scale, transposed);
  const std::int64_t rank = layer.down->shape[0];
  const std::int64_t outputs = layer.up->shape[0];
  Dims shape = layer.down->shape;
  shape[0] = outputs;
  if (transposed) std::swap(shape[0], shape[1]);
  if (without_last_ones(shape) != without_last_ones(weight.shape))
    fail(ErrorKind::mismatch, "it is {}, and the adapter is for {}; is this its base model?",
         shape_text(weight.shape), shape_text(shape));
  const LazyTensor up = reshape(*layer.up, {outputs, rank});
  const LazyTensor down = reshape(*layer.down, {rank, layer.down->numel() / rank});
  LazyTensor sum = transposed
                       ? add_low_rank(weight, transpose(down, 0, 1), transpose(up, 0, 1), scale)
                       : add_low_rank(weight, up, down, scale);
  if (layer.magnitude) {
    Shape along_outputs(weight.shape.size(), 1);
    along_outputs[transposed ? 1 : 0] = outputs;
    sum = folded_weight_norm(shared(reshape(*layer.magnitude, along_outputs)), shared(sum));
  }
  return rounded_by_default(sum, weight.dtype);
}

LazyTensor merged_bias(const LazyTensor& bias, const LoraLayer& layer, double scale) {
  if (bias.shape != layer.bias->shape || !is_floating(bias.dtype))
    fail(ErrorKind::mismatch, "its bias does not fit that of lora_B");
  return rounded_by_default(
      add_low_rank(bias, float_tensor({1}), reshape(*layer.bias, {1, layer.bias->numel()}), scale),
      bias.dtype);
}

// A is [experts * rank, inputs], and B is [outputs, rank * experts].
LoraLayer for_each_expert(const LoraLayer& layer, std::int64_t experts) {
  return {
      .down = shared(reshape(*layer.down, {experts, -1, layer.down->shape[1]})),
      .up = shared(permute(reshape(*layer.up, {layer.up->shape[0], -1, experts}), Shape{2, 0, 1})),
      .bias = {},
      .magnitude = {},
      .is_stacked = true};
}

LazyTensor with_token_rows(const LazyTensor& weight, const TokenRows& tokens) {
  const Dims& indices = tokens.indices;
  if (weight.shape.size() != 2 || tokens.rows->shape != Dims{std::ssize(indices), weight.shape[1]})
    fail(ErrorKind::mismatch, "it is {}, and the rows of {} are {}", shape_text(weight.shape),
         count_text(indices.size(), "token"), shape_text(tokens.rows->shape));
  std::map<std::int64_t, std::int64_t> rows;
  for (std::int64_t row = 0; row < std::ssize(indices); ++row) {
    if (indices[row] < 0 || indices[row] >= weight.shape[0])
      fail(ErrorKind::mismatch,
           "it has {} rows, and the adapter trains token {}; have PEFT save it with "
           "save_embedding_layers",
           weight.shape[0], indices[row]);
    rows[indices[row]] = row;
  }
  const TensorPtr values = in_place_of(weight, tokens.rows);
  std::vector<TensorPtr> parts;
  std::int64_t next = 0;
  for (const auto& [token, row] : rows) {
    parts.push_back(shared(slice(weight, 0, std::exchange(next, token + 1), token)));
    parts.push_back(shared(slice(*values, 0, row, row + 1)));
  }
  parts.push_back(shared(slice(weight, 0, next, weight.shape[0])));
  return concatenate(parts, 0);
}

TensorPtr in_place_of(const LazyTensor& old, const TensorPtr& values) {
  const bool is_rounded =
      is_floating(old.dtype) && element_size(old.dtype) > 1 && is_floating(values->dtype);
  return is_rounded ? shared(rounded_by_default(*values, old.dtype)) : values;
}

}  // namespace statedict::detail
