// What a quantization scheme works with: the model's settings, and its tensors by name.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "base/name_index.hpp"
#include "hf/settings.hpp"
#include "items/items.hpp"

namespace statedict::detail::quantized {

/// The tensors of one scheme, in which it replaces parts by weights.
class Model {
 public:
  /// It sees the `items` whose `Coding::scheme` is `scheme`.
  Model(const Items& items, std::uint8_t scheme, Tree& tree, std::string model_type = {});

  /// The file's header, from which a scheme removes what describes its parts.
  [[nodiscard]] Tree& tree() const { return tree_; }

  /// Calls `visit` with what is before `suffix` in each tensor's name that ends in it, unless that
  /// tensor has been taken. Its errors get that stem.
  void for_each(std::string_view suffix, const std::function<void(const std::string& stem)>& visit);

  /// Null if there is none, or if it has been taken.
  [[nodiscard]] const LazyTensor* find(const std::string& name) const;
  /// Takes a part out of the listing. Throws `ErrorKind::corrupt` if it is missing.
  LazyTensor take(const std::string& name);
  std::optional<LazyTensor> take_if_there(const std::string& name);
  /// The same for a part that several weights may share.
  LazyTensor take_shared(const std::string& name);
  /// Lists a weight where the part `in_place_of` was. Unless the scheme `is_own`, `finish` then
  /// refuses any tensor beside it that may change its meaning.
  void put(const std::string& in_place_of, std::string name, LazyTensor weight,
           bool is_own = false);
  /// The same for a scheme that stores every layer as [outputs, inputs], even GPT-2's.
  void put_linear(const std::string& in_place_of, std::string name, const LazyTensor& weight);
  /// Multiplies each input's column of a weight, put or stored, by its factor. False if there is no
  /// such weight.
  bool scale_inputs(const std::string& name, const LazyTensor& factors);
  /// Takes out what only concerns activations, with a note.
  void drop(std::string_view suffix);
  /// Throws for a tensor with that suffix that no weight has taken, naming the part that it lacks.
  void expect_none(std::string_view suffix, std::string_view lacking);

  /// The values of a small part, read now.
  [[nodiscard]] Tensor read(const std::string& name, DType dtype);

  /// All the items, with the weights in place of their parts.
  Items finish();

 private:
  [[nodiscard]] bool sees(const Item& item) const {
    return item.tensor && item.coding.scheme == scheme_;
  }

  void expect_nothing_beside_weights() const;

  const Items& items_;
  std::uint8_t scheme_;
  Tree& tree_;
  std::string model_type_;
  std::map<std::string, std::size_t, std::less<>> foreign_weights_;  // Their positions.
  NameIndex positions_;
  std::vector<bool> is_taken_;
  std::vector<std::optional<Item>> weights_;  // By the position of the part that each replaces.
  std::vector<std::string> dropped_;
};

/// One function for each scheme. A part or a setting that does not fit throws.
void dequantize_gptq(Model& model, const Settings& settings);
void dequantize_awq(Model& model, const Settings& settings);
void dequantize_auto_round(Model& model, const Settings& settings);
void dequantize_bitsandbytes(Model& model, const Settings& settings);
void dequantize_fp8(Model& model, const Settings& settings);
void dequantize_modelopt(Model& model, const Settings& settings);
void dequantize_mxfp4(Model& model, const Settings& settings);
void dequantize_compressed_tensors(Model& model, const Settings& settings);
void dequantize_mlx(Model& model, const Settings& settings);
void dequantize_torchao(Model& model, const Settings& settings);
void dequantize_onnx(Model& model, const Settings& settings);

/// Without settings, these take the float codes whose scales can mean only one thing.
void dequantize_plain_fp8(Model& model);
void dequantize_gguf_scales(Model& model);

/// Undoes our own `quantize` to int8, which has no settings.
void dequantize_int8(Model& model);

/// Throws for a part that may no longer fit the others.
[[noreturn]] void fail_moved(std::string_view name);

/// Throws `ErrorKind::unsupported` for a value of a setting that we cannot decode.
[[noreturn]] void fail_setting(std::string_view key, std::string_view value);

/// The same for a setting that is switched on, and is none of the words in `known`.
void expect_known(const Settings& settings, std::string_view known);

/// Throws `ErrorKind::mismatch` unless the part has at least, or exactly, that many axes.
const LazyTensor& with_rank(const LazyTensor& part, std::size_t least, std::size_t most = kMaxRank);

/// All the codes in each row of words.
LazyTensor all_codes(const LazyTensor& words, std::int64_t bits);

/// `codes` times one scale for the whole tensor, each expert, each row or each column, whichever
/// the shape of `scales` says.
LazyTensor scaled_by_shape(const LazyTensor& codes, const LazyTensor& scales);

}  // namespace statedict::detail::quantized
