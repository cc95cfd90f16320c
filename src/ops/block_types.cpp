#include "ops/block_types.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/block_encoders.hpp"
#include "ops/kernels/block_decoders.hpp"
#include "tensor/derived.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

template <std::uint8_t... kOffsets>
constexpr std::array<std::uint8_t, sizeof...(kOffsets)> kHalvesAt = {kOffsets...};

// Types with wider integer fields have no `halves`: writers disagree on whether to swap those.
constexpr auto kBlockTypes = std::to_array<BlockType>({
    {"Q4_0", 2, 32, 18, kHalvesAt<0>},
    {"Q4_1", 3, 32, 20, kHalvesAt<0, 2>},
    {"Q5_0", 6, 32, 22, {}},
    {"Q5_1", 7, 32, 24, {}},
    {"Q8_0", 8, 32, 34, kHalvesAt<0>},
    {"Q8_1", 9, 32, 36, kHalvesAt<0, 2>},
    {"Q2_K", 10, 256, 84, kHalvesAt<80, 82>},
    {"Q3_K", 11, 256, 110, {}},
    {"Q4_K", 12, 256, 144, kHalvesAt<0, 2>},
    {"Q5_K", 13, 256, 176, kHalvesAt<0, 2>},
    {"Q6_K", 14, 256, 210, kHalvesAt<208>},
    {"Q8_K", 15, 256, 292, {}},
    {"IQ2_XXS", 16, 256, 66, {}},
    {"IQ2_XS", 17, 256, 74, {}},
    {"IQ3_XXS", 18, 256, 98, {}},
    {"IQ1_S", 19, 256, 50, {}},
    {"IQ4_NL", 20, 32, 18, kHalvesAt<0>},
    {"IQ3_S", 21, 256, 110, {}},
    {"IQ2_S", 22, 256, 82, {}},
    {"IQ4_XS", 23, 256, 136, {}},
    {"IQ1_M", 29, 256, 56, {}},
    {"TQ1_0", 34, 256, 54, kHalvesAt<52>},
    {"TQ2_0", 35, 256, 66, kHalvesAt<64>},
    {"MXFP4", 39, 32, 17, kHalvesAt<>},
    {"NVFP4", 40, 64, 36, kHalvesAt<>},
    {"Q1_0", 41, 128, 18, kHalvesAt<0>},
    {"Q2_0", 42, 64, 18, kHalvesAt<0>},
});

}  // namespace

const BlockType* find_block_type(std::uint32_t id) {
  const auto* const found = std::ranges::find(kBlockTypes, id, &BlockType::id);
  return found != kBlockTypes.end() ? found : nullptr;
}

const BlockType* find_block_type(std::string_view name) {
  const auto* const found = std::ranges::find(
      kBlockTypes, lower_case(name), [](const BlockType& type) { return lower_case(type.name); });
  return found != kBlockTypes.end() ? found : nullptr;
}

bool can_quantize_to(const BlockType& type) { return block_encoder(type.name) != nullptr; }

std::string quantizable_types_text() {
  std::vector<std::string> names;
  for (const BlockType& type : kBlockTypes) {
    if (can_quantize_to(type)) names.emplace_back(type.name);
  }
  return list_text(names, names.size());
}

LazyTensor dequantize_blocks(BlockForm form, const LazyTensor& blocks, Dims shape) {
  const BlockType& type = *form.type;
  const auto kernel = [&type](KernelInputs& in, std::int64_t first, std::int64_t count, void* out) {
    const std::int64_t wanted = count / type.values;
    const auto bytes =
        in.read<std::uint8_t>(0, first / type.values * type.bytes, wanted * type.bytes);
    decode_blocks(type, bytes.data(), wanted, static_cast<float*>(out));
  };
  return derived_tensor(DType::float32, std::move(shape),
                        {.recipe = fmt::format("decode {}", type.name),
                         .inputs = {shared(reshape(blocks, {-1}))},
                         .kernel = kernel,
                         .granule = type.values,
                         .blocks = form});
}

LazyTensor swap_halves(const BlockType& type, TensorPtr blocks) {
  const auto kernel = [&type](KernelInputs& in, std::int64_t first, std::int64_t count, void* out) {
    in.read_into(0, first, count, DType::uint8, out);
    for (auto* block = static_cast<std::byte*>(out); count > 0; count -= type.bytes) {
      for (const std::uint8_t at : type.halves.value()) std::swap(block[at], block[at + 1]);
      block += type.bytes;
    }
  };
  Dims shape = blocks->shape;
  return derived_tensor(
      DType::uint8, std::move(shape),
      {fmt::format("swap {}", type.name), {std::move(blocks)}, kernel, type.bytes});
}

LazyTensor quantize_blocks(const BlockType& type, const TensorPtr& tensor, Importance importance) {
  ReadBudget().admit({}, *tensor);
  if (!is_floating(tensor->dtype) || tensor->shape.empty() ||
      tensor->shape.back() % type.values != 0) {
    fail(ErrorKind::mismatch, "{} needs floats in rows of a multiple of {}, and it is {} {}",
         type.name, type.values, to_string(tensor->dtype), shape_text(tensor->shape));
  }
  std::string recipe = importance ? "" : fmt::format("encode {}", type.name);
  const auto kernel = [&type, encode = block_encoder(type.name, importance != nullptr),
                       importance = std::move(importance)](KernelInputs& in, std::int64_t first,
                                                           std::int64_t count, void* out) {
    constexpr std::int64_t kValuesAtOnce = 32768;
    const std::int64_t at_once = kValuesAtOnce / type.values;
    auto* const values = static_cast<float*>(in.borrow(kValuesAtOnce * sizeof(float)));
    auto* const weights =
        importance ? static_cast<float*>(in.borrow(kValuesAtOnce * sizeof(float))) : nullptr;
    auto* block = static_cast<std::uint8_t*>(out);
    const std::int64_t end = (first + count) / type.bytes;
    for (std::int64_t next = first / type.bytes; next < end; next += at_once) {
      const std::int64_t step = std::min(at_once, end - next);
      in.read_into(0, next * type.values, step * type.values, DType::float32, values);
      for (std::int64_t i = 0; weights != nullptr && i < step; ++i) {
        const std::int64_t at = (next + i) * type.values;
        const std::int64_t width = in[0].shape.back();
        const std::int64_t matrix = at / (in[0].numel() / (std::ssize(*importance) / width));
        std::copy_n(&(*importance)[matrix * width + at % width], type.values,
                    weights + i * type.values);
      }
      encode(values, weights, step, block);
      block += step * type.bytes;
    }
  };
  const LazyTensor blocks = derived_tensor(
      DType::uint8, {tensor->numel() / type.values * type.bytes},
      {std::move(recipe), {shared(cast(*tensor, DType::float32))}, kernel, type.bytes});
  return dequantize_blocks({&type, true}, blocks, tensor->shape);
}

}  // namespace statedict::detail
