// GPTQ, AWQ and AutoRound, which packs as one of those two. They keep a layer as [inputs, outputs],
// so the weight is the transpose.
#include <cstring>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "hf/module_patterns.hpp"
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

struct GptqLayer {
  std::int64_t bits;   // If it is 0, the shapes tell both of these, given the inputs' count.
  std::int64_t group;  // -1 stands for one group.
  bool has_lowered_zeros;
  bool is_reordered = false;
};

std::int64_t columns_of(std::int64_t group, const LazyTensor& codes) {
  return group == -1 ? std::max<std::int64_t>(codes.shape[1], 1) : group;
}

void take_gptq_layer(Model& model, const std::string& layer, const GptqLayer& form) {
  const bool varies = form.bits == 0;
  const LazyTensor words = turned(model.take(layer + "qweight"));
  ScaledParts parts{.codes = {}, .scales = turned(model.take(layer + "scales"))};
  LazyTensor zeros = model.take(layer + "qzeros");
  parts.groups = varies || form.is_reordered ? model.take(layer + "g_idx")
                                             : model.take_if_there(layer + "g_idx");
  const std::int64_t inputs = parts.groups ? parts.groups->numel() : 0;
  const std::int64_t bits =
      varies && inputs > 0 ? words.shape[1] * word_bits(words) / inputs : form.bits;
  if (bits != 2 && bits != 3 && bits != 4 && bits != 8) fail_setting("bits", std::to_string(bits));
  if (word_bits(zeros) > 64) fail(ErrorKind::mismatch, "its zeros are no words");
  parts.codes =
      parts.groups ? unpack_codes(words, static_cast<int>(bits), inputs) : all_codes(words, bits);
  parts.has_small_codes = bits <= 4;
  const std::int64_t groups = std::max<std::int64_t>(parts.scales.shape[1], 1);
  parts.block_columns =
      varies ? (inputs + groups - 1) / groups : columns_of(form.group, parts.codes);
  // Codes of three bits cross words, and each has its own one added.
  if (form.has_lowered_zeros && bits != 3) zeros = with_ones_added(zeros, bits);
  parts.zeros = turned(unpack_codes(zeros, static_cast<int>(bits), words.shape[0]));
  if (form.has_lowered_zeros && bits == 3)
    parts.zeros = look_up(*parts.zeros, float_tensor({1, 2, 3, 4, 5, 6, 7, 0}));
  model.put_linear(layer + "qweight", layer + "weight", apply_scales(parts));
}

void take_awq_layer(Model& model, const std::string& layer, std::int64_t bits, std::int64_t group) {
  if (bits != 4) fail_setting("bits", std::to_string(bits));
  ScaledParts parts{awq_codes(model.take(layer + "qweight")), turned(model.take(layer + "scales"))};
  parts.block_columns = columns_of(group, parts.codes);
  parts.zeros = awq_codes(model.take(layer + "qzeros"));
  model.put_linear(layer + "qweight", layer + "weight", apply_scales(parts));
}

// Where no weight comes before a layer's input, AWQ divides the activation itself.
void fold_activation_scales(Model& model) {
  model.for_each(".scales", [&](const std::string& activation) {
    const std::string block = activation.substr(0, activation.rfind('.') + 1);
    const LazyTensor factors = reciprocal(model.take(activation + ".scales"));
    for (const char* next : {"dense_4h_to_h", "c_proj", "down_proj", "fc_out", "fc2"}) {
      if (is_among_words(activation.substr(block.size()), "act gelu_impl activation_fn") &&
          model.scale_inputs(block + next + ".weight", factors))
        return;
    }
    fail(ErrorKind::corrupt, "it belongs to {}.qweight, which is missing", printable(activation));
  });
}

// How a model was calibrated, and which kernel is to run it.
constexpr std::string_view kCalibration =
    "quant_method bits group_size sym desc_act backend format checkpoint_format pack_dtype meta "
    "lm_head dataset tokenizer damp_percent true_sequential static_groups act_group_aware "
    "model_seqlen batch_size pad_token_id max_input_length cache_block_outputs "
    "block_name_to_quantize "
    "module_name_preceding_first_block modules_in_block_to_quantize modules_to_not_convert "
    "model_name_or_path model_file_base_name use_cuda_fp16 use_exllama disable_exllama "
    "exllama_config method provider hyb_act ";
constexpr std::string_view kAutoRoundTuning =
    "autoround_version data_type iters lr minmax_lr nsamples n_samples seqlen amp scale_dtype "
    "enable_minmax_tuning enable_quanted_input use_quant_input enable_norm_bias_tuning train_bs "
    "gradient_accumulate_steps low_gpu_mem_usage quant_block_list to_quant_block_names "
    "enable_alg_ext disable_opt_rtn act_bits act_group_size act_sym act_dynamic act_data_type ";

}  // namespace

void dequantize_gptq(Model& model, const Settings& settings) {
  const std::string format = settings.word("checkpoint_format", settings.word("format", "gptq"));
  if (format != "gptq" && format != "gptq_v2") fail_setting("checkpoint_format", format);
  expect_known(settings, fmt::format("{}{}dynamic", kCalibration, kAutoRoundTuning));
  const bool varies = settings["dynamic"].is_true();  // Some layers have other settings.
  model.for_each("qweight", [&](const std::string& layer) {
    take_gptq_layer(
        model, layer,
        {varies ? 0 : settings.integer("bits"), varies ? 0 : settings.integer("group_size"),
         format == "gptq", settings.flag("desc_act")});
  });
  expect_no_strays(model);
}

void dequantize_awq(Model& model, const Settings& settings) {
  const std::string version = settings.word("version", settings.word("format", "gemm"));
  if (version != "gemm") fail_setting("version", version);
  if (settings.word("backend") == "llm-awq") fail_setting("backend", "llm-awq");
  expect_known(
      settings,
      fmt::format(
          "{}{}version zero_point w_bit q_group_size do_fuse fuse_max_seq_len modules_to_fuse",
          kCalibration, kAutoRoundTuning));
  model.for_each("qweight", [&](const std::string& layer) {
    take_awq_layer(
        model, layer, settings.integer(settings["w_bit"].is_set() ? "w_bit" : "bits"),
        settings.integer(settings["q_group_size"].is_set() ? "q_group_size" : "group_size"));
  });
  fold_activation_scales(model);
  expect_no_strays(model);
}

void dequantize_auto_round(Model& model, const Settings& settings) {
  const std::string packing =
      settings.word("packing_format", settings.word("backend", "auto_round:auto_gptq"));
  if (!is_among_words(packing,
                      "auto_round auto_round:auto_gptq auto_round:gptqmodel auto_round:auto_awq"))
    fail_setting("packing_format", packing);
  expect_known(settings,
               fmt::format("{}{}packing_format extra_config", kCalibration, kAutoRoundTuning));
  const ModulePatterns extras(settings["extra_config"].value());
  model.for_each(".qweight", [&](const std::string& layer) {
    const Settings own(extras.find(layer));
    expect_known(own, fmt::format("{}bits group_size sym", kAutoRoundTuning));
    if (const std::string type = own.word("data_type", settings.word("data_type", "int"));
        type != "int")
      fail_setting("data_type", type);
    const std::int64_t bits = own.integer("bits", settings.integer("bits"));
    const std::int64_t group = own.integer("group_size", settings.integer("group_size"));
    if (packing.ends_with("awq")) return take_awq_layer(model, layer + '.', bits, group);
    take_gptq_layer(model, layer + '.', {bits, group, packing.ends_with("auto_gptq")});
  });
  expect_no_strays(model);
}

}  // namespace statedict::detail::quantized
