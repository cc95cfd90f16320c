// What a quantization scheme works with: the model's settings, and its tensors by name.
#pragma once

#include <functional>
#include <optional>

#include "base/name_index.hpp"
#include "items/items.hpp"

namespace statedict::detail::quantized {

/// A JSON object, or nothing. Its getters throw `ErrorKind::unsupported` for a value of another
/// type, and for one that is absent if there is no fallback. Null counts as absent.
class Settings {
 public:
  explicit Settings(const Value* value = nullptr) : value_(value) {}

  [[nodiscard]] bool is_set() const { return value_ != nullptr && !value_->is<None>(); }
  [[nodiscard]] const Value* value() const { return value_; }
  [[nodiscard]] Settings operator[](std::string_view key) const {
    return Settings(find_item(value_, key));
  }
  /// Of an object or an array.
  [[nodiscard]] std::vector<Settings> elements() const;

  [[nodiscard]] std::int64_t integer(std::string_view key,
                                     std::optional<std::int64_t> fallback = {}) const;
  /// In lower case.
  [[nodiscard]] std::string word(std::string_view key, std::string_view fallback = {}) const;
  [[nodiscard]] bool flag(std::string_view key, bool fallback = false) const;
  /// Such as a shape. Empty if it is absent.
  [[nodiscard]] Dims integers(std::string_view key) const;

 private:
  const Value* value_;
};

/// The tensors of one scheme, in which it replaces parts by weights.
class Model {
 public:
  /// It sees the `items` whose `Coding::scheme` is `scheme`.
  Model(const Items& items, std::uint8_t scheme);

  /// Calls `visit` with what is before `suffix` in each tensor's name that ends in it, unless that
  /// tensor has been taken. Its errors get that stem.
  void for_each(std::string_view suffix, const std::function<void(const std::string& stem)>& visit);

  /// Null if there is none, or if it has been taken.
  [[nodiscard]] const LazyTensor* find(const std::string& name) const;
  /// Takes a part out of the listing. Throws `ErrorKind::corrupt` if it is missing.
  LazyTensor take(const std::string& name);
  std::optional<LazyTensor> take_if_there(const std::string& name);
  /// Lists a weight where the part `in_place_of` was.
  void put(const std::string& in_place_of, std::string name, LazyTensor weight);
  /// Takes out what only concerns activations, with a note.
  void drop(std::string_view suffix);
  /// Throws for a tensor with that suffix that no weight has taken, naming the part that it lacks.
  void expect_none(std::string_view suffix, std::string_view lacking);

  /// The values of a small part, read now.
  [[nodiscard]] Tensor read(const std::string& name, DType dtype);

  /// All the items, with the weights in place of their parts.
  Items finish(std::vector<std::string>& notes);

 private:
  [[nodiscard]] bool sees(const Item& item) const {
    return item.tensor && item.coding.scheme == scheme_;
  }

  const Items& items_;
  std::uint8_t scheme_;
  NameIndex positions_;
  std::vector<bool> is_taken_;
  std::vector<std::optional<Item>> weights_;  // By the position of the part that each replaces.
  std::vector<std::string> dropped_;
};

/// One function for each scheme. A part or a setting that does not fit throws.
void dequantize_gptq(Model& model, const Settings& settings);
void dequantize_awq(Model& model, const Settings& settings);
void dequantize_bitsandbytes(Model& model, const Settings& settings);
void dequantize_fp8(Model& model, const Settings& settings);
void dequantize_modelopt(Model& model, const Settings& settings);
void dequantize_mxfp4(Model& model, const Settings& settings);
void dequantize_compressed_tensors(Model& model, const Settings& settings);
void dequantize_mlx(Model& model, const Settings& settings);

/// Undoes our own `quantize` to int8, which has no settings.
void dequantize_int8(Model& model);

/// Throws `ErrorKind::unsupported` for a value of a setting that we cannot decode.
[[noreturn]] void fail_setting(std::string_view key, std::string_view value);

/// Throws `ErrorKind::mismatch` unless the part has at least, or exactly, that many axes.
const LazyTensor& with_rank(const LazyTensor& part, std::size_t least, std::size_t most = kMaxRank);

/// All the codes in each row of words.
LazyTensor all_codes(const LazyTensor& words, std::int64_t bits);

/// `codes` times one scale for the whole tensor or for each row, whichever `scales` has.
LazyTensor scaled_by_tensor_or_row(const LazyTensor& codes, const LazyTensor& scales,
                                   const std::optional<LazyTensor>& zeros = {});

}  // namespace statedict::detail::quantized
