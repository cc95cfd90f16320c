// What an adapter makes of one weight. Each throws `ErrorKind::mismatch` if it does not fit.
#pragma once

#include "hf/adapters/adapter.hpp"

namespace statedict::detail {

/// With `transposed`, the weight, or that of each expert, is [inputs, outputs].
LazyTensor merged_weight(const LazyTensor& weight, const LoraLayer& layer, double scale,
                         bool transposed);
LazyTensor merged_bias(const LazyTensor& bias, const LoraLayer& layer, double scale);

/// One of `Adapter::parameters` as a layer with factors for each of so many experts.
LoraLayer for_each_expert(const LoraLayer& layer, std::int64_t experts);

LazyTensor with_token_rows(const LazyTensor& weight, const TokenRows& tokens);

/// `values` in the type of the weight that they replace.
TensorPtr in_place_of(const LazyTensor& old, const TensorPtr& values);

}  // namespace statedict::detail
