// GPTQ and AWQ. Both keep a layer as [inputs, outputs], so the weight is the transpose.
#include <cstring>

#include "base/fail.hpp"
#include "hf/quantized/model.hpp"
#include "ops/codes.hpp"
#include "ops/scaled.hpp"
#include "tensor/derived.hpp"
#include "tensor/views.hpp"

namespace statedict::detail::quantized {
namespace {

LazyTensor turned(const LazyTensor& matrix) { return transpose(with_rank(matrix, 2, 2), 0, 1); }

std::int64_t word_bits(const LazyTensor& words) {
  return 8 * static_cast<std::int64_t>(element_size(words.dtype));
}

// -1 stands for one group.
std::int64_t group_size(const Settings& settings, std::int64_t inputs) {
  const std::int64_t size = settings.integer(
      settings["group_size"].is_set() || !settings["q_group_size"].is_set() ? "group_size"
                                                                            : "q_group_size");
  return size == -1 ? std::max<std::int64_t>(inputs, 1) : size;
}

// The first version stores each zero less one. It subtracts from whole words, so a zero of 0
// borrows from its neighbour, and only adding to whole words undoes that.
LazyTensor with_ones_added(const LazyTensor& words, std::int64_t bits) {
  const auto kernel = [bits](KernelInputs& in, std::int64_t first, std::int64_t count, void* out) {
    const std::size_t size = element_size(in[0].dtype);
    in.read_into(0, first, count, in[0].dtype, out);
    const std::uint64_t ones = ~std::uint64_t{0} / ((1U << bits) - 1);
    for (auto* at = static_cast<std::byte*>(out); count > 0; --count, at += size) {
      std::uint64_t word = 0;
      std::memcpy(&word, at, size);
      word += ones;
      std::memcpy(at, &word, size);
    }
  };
  return derived_tensor(
      words.dtype, words.shape,
      {fmt::format("add ones {}", bits), {std::make_shared<LazyTensor>(words)}, kernel});
}

// AWQ's nibbles hold the outputs 0, 2, 4, 6, 1, 3, 5, 7.
LazyTensor awq_codes(const LazyTensor& words) {
  if (word_bits(with_rank(words, 2, 2)) != 32)
    fail(ErrorKind::mismatch, "its words are not of 32 bits");
  const std::int64_t inputs = words.shape[0];
  const LazyTensor nibbles = reshape(all_codes(words, 4), {inputs, words.shape[1], 2, 4});
  return reshape(permute(nibbles, Shape{1, 3, 2, 0}), {8 * words.shape[1], inputs});
}

void expect_no_strays(Model& model) {
  for (const char* part : {"qzeros", "g_idx"}) model.expect_none(part, "qweight");
}

}  // namespace

void dequantize_gptq(Model& model, const Settings& settings) {
  const std::string format = settings.word("checkpoint_format", settings.word("format", "gptq"));
  if (format != "gptq" && format != "gptq_v2") fail_setting("checkpoint_format", format);
  if (settings.flag("is_marlin_format")) fail_setting("checkpoint_format", "marlin");
  // `dynamic` gives some layers other settings. Their shapes then tell those, given the inputs'
  // count.
  const bool varies = !settings["dynamic"].elements().empty();
  model.for_each("qweight", [&](const std::string& layer) {
    const LazyTensor words = turned(model.take(layer + "qweight"));
    ScaledParts parts{.codes = {}, .scales = turned(model.take(layer + "scales"))};
    LazyTensor zeros = model.take(layer + "qzeros");
    parts.groups = varies || settings.flag("desc_act") ? model.take(layer + "g_idx")
                                                       : model.take_if_there(layer + "g_idx");
    const std::int64_t inputs = parts.groups ? parts.groups->numel() : 0;
    const std::int64_t bits = varies && inputs > 0 ? words.shape[1] * word_bits(words) / inputs
                                                   : settings.integer("bits");
    if (bits != 2 && bits != 3 && bits != 4 && bits != 8)
      fail_setting("bits", std::to_string(bits));
    if (word_bits(zeros) > 64) fail(ErrorKind::mismatch, "its zeros are no words");
    parts.codes =
        parts.groups ? unpack_codes(words, static_cast<int>(bits), inputs) : all_codes(words, bits);
    parts.has_small_codes = bits <= 4;
    const std::int64_t groups = std::max<std::int64_t>(parts.scales.shape[1], 1);
    parts.block_columns =
        varies ? (inputs + groups - 1) / groups : group_size(settings, parts.codes.shape[1]);
    // Codes of three bits cross words, and each has its own one added.
    if (format == "gptq" && bits != 3) zeros = with_ones_added(zeros, bits);
    parts.zeros = turned(unpack_codes(zeros, static_cast<int>(bits), words.shape[0]));
    if (format == "gptq" && bits == 3)
      parts.zeros = look_up(*parts.zeros, float_tensor({1, 2, 3, 4, 5, 6, 7, 0}));
    model.put(layer + "qweight", layer + "weight", apply_scales(parts));
  });
  expect_no_strays(model);
}

void dequantize_awq(Model& model, const Settings& settings) {
  const std::string version = settings.word("version", settings.word("format", "gemm"));
  if (version != "gemm") fail_setting("version", version);
  if (settings.word("backend") == "llm-awq") fail_setting("backend", "llm-awq");
  const std::int64_t bits = settings.integer(settings["w_bit"].is_set() ? "w_bit" : "bits");
  if (bits != 4) fail_setting("bits", std::to_string(bits));
  model.for_each("qweight", [&](const std::string& layer) {
    ScaledParts parts{awq_codes(model.take(layer + "qweight")),
                      turned(model.take(layer + "scales"))};
    parts.block_columns = group_size(settings, parts.codes.shape[1]);
    parts.zeros = awq_codes(model.take(layer + "qzeros"));
    model.put(layer + "qweight", layer + "weight", apply_scales(parts));
  });
  expect_no_strays(model);
}

}  // namespace statedict::detail::quantized
