#include "hf/quantized/model.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/pytorch/tensors.hpp"
#include "ops/codes.hpp"
#include "ops/scaled.hpp"
#include "tensor/views.hpp"
#include "transfer/read.hpp"
#include "tree/names.hpp"
#include "tree/repr.hpp"

namespace statedict::detail::quantized {
namespace {

template <class T>
T setting(const Settings& settings, std::string_view key, std::optional<T> fallback) {
  const Settings found = settings[key];
  if (found.is_set() && !found.value()->is<T>()) fail_setting(key, repr(*found.value(), 60));
  if (found.is_set()) return *found.value()->get<T>();
  if (!fallback) fail(ErrorKind::unsupported, "the quantization's settings lack {}", key);
  return *fallback;
}

}  // namespace

std::vector<Settings> Settings::elements() const {
  std::vector<Settings> all;
  for (const Child& child : is_set() ? children(*value_) : std::vector<Child>())
    all.emplace_back(child.value);
  return all;
}

std::int64_t Settings::integer(std::string_view key, std::optional<std::int64_t> fallback) const {
  return setting(*this, key, fallback);
}

std::string Settings::word(std::string_view key, std::string_view fallback) const {
  return lower_case(setting(*this, key, std::optional(std::string(fallback))));
}

bool Settings::flag(std::string_view key, bool fallback) const {
  return setting(*this, key, std::optional(fallback));
}

Dims Settings::integers(std::string_view key) const {
  const Settings found = (*this)[key];
  const std::optional<Dims> numbers = found.is_set() ? as_shape(*found.value()) : Dims();
  if (!numbers) fail_setting(key, repr(*found.value(), 60));
  return *numbers;
}

Model::Model(const Items& items, std::uint8_t scheme)
    : items_(items),
      scheme_(scheme),
      positions_(items.size()),
      is_taken_(items.size()),
      weights_(items.size()) {
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (sees(items[i])) positions_.insert(items[i].name, i);
  }
}

void Model::for_each(std::string_view suffix,
                     const std::function<void(const std::string&)>& visit) {
  for (std::size_t i = 0; i < items_.size(); ++i) {
    const std::string_view name = items_[i].name;
    if (is_taken_[i] || !sees(items_[i]) || !name.ends_with(suffix)) continue;
    try {
      visit(std::string(name.substr(0, name.size() - suffix.size())));
    } catch (const Error& error) {
      // Parts that do not fit are the file's fault, and not a model's.
      rethrow_in(printable(name), error.kind() == ErrorKind::mismatch
                                      ? Error(ErrorKind::corrupt, error.what())
                                      : error);
    }
  }
}

const LazyTensor* Model::find(const std::string& name) const {
  const std::optional<std::size_t> position = positions_.find(name);
  if (!position || is_taken_[*position]) return nullptr;
  return items_[*position].tensor.get();
}

LazyTensor Model::take(const std::string& name) {
  const LazyTensor* const part = find(name);
  if (part == nullptr) fail(ErrorKind::corrupt, "its part {} is missing", printable(name));
  if (part->failure) rethrow_in(printable(name), *part->failure);
  const std::size_t position = positions_.find(name).value();
  if (items_[position].coding.is_moved)
    fail(ErrorKind::invalid_argument, "a step has rearranged {}; dequantize before that step",
         printable(name));
  is_taken_[position] = true;
  return *part;
}

std::optional<LazyTensor> Model::take_if_there(const std::string& name) {
  return find(name) != nullptr ? std::optional(take(name)) : std::nullopt;
}

void Model::put(const std::string& in_place_of, std::string name, LazyTensor weight) {
  const std::size_t position = positions_.find(in_place_of).value();
  Item& item = weights_[position].emplace(items_[position]);
  item.rename(std::move(name));
  item.tensor = shared(std::move(weight));
  item.transformed = true;
  item.coding = {};
}

void Model::drop(std::string_view suffix) {
  for_each(suffix, [&](const std::string& stem) {
    take(dropped_.emplace_back(stem + std::string(suffix)));
  });
}

void Model::expect_none(std::string_view suffix, std::string_view lacking) {
  for_each(suffix, [&](const std::string& stem) {
    fail(ErrorKind::corrupt, "it belongs to {}{}, which is missing", printable(stem), lacking);
  });
}

Tensor Model::read(const std::string& name, DType dtype) {
  constexpr std::int64_t kMostValues = 1 << 20;
  const auto part = std::make_shared<LazyTensor>(take(name));
  if (part->numel() > kMostValues) fail(ErrorKind::corrupt, "{} is too large", printable(name));
  return read_tensor(name, part, dtype, {.threads = 1});
}

Items Model::finish(std::vector<std::string>& notes) {
  if (!dropped_.empty()) {
    notes.push_back(
        "these scale only activations, and are left out; open it as stored to reach them: " +
        list_text(dropped_, 4));
  }
  Items result;
  for (std::size_t i = 0; i < items_.size(); ++i) {
    if (std::optional<Item>& weight = weights_[i]) result.push_back(*std::move(weight));
    if (!is_taken_[i]) result.push_back(items_[i]);
  }
  return result;
}

void fail_setting(std::string_view key, std::string_view value) {
  fail(ErrorKind::unsupported, "statedict cannot dequantize a model whose {} is {}", key,
       printable(value));
}

const LazyTensor& with_rank(const LazyTensor& part, std::size_t least, std::size_t most) {
  if (part.shape.size() >= least && part.shape.size() <= most) return part;
  fail(ErrorKind::mismatch, "a part has the shape {}, which is not that of its scheme",
       shape_text(part.shape));
}

LazyTensor all_codes(const LazyTensor& words, std::int64_t bits) {
  if (bits < 1 || bits > 8) fail_setting("number of bits", std::to_string(bits));
  const auto row_bits =
      with_rank(words, 1).shape.back() * 8 * static_cast<std::int64_t>(element_size(words.dtype));
  return unpack_codes(words, static_cast<int>(bits), row_bits / bits);
}

LazyTensor scaled_by_tensor_or_row(const LazyTensor& codes, const LazyTensor& scales,
                                   const std::optional<LazyTensor>& zeros) {
  // Experts are stacked along the first axis, and may have one scale each.
  const std::int64_t count = scales.numel();
  const std::int64_t rows = numel(Extents(with_rank(codes, 2).shape).first(codes.shape.size() - 1));
  if (count != 1 && count != rows && count != codes.shape[0]) {
    fail(ErrorKind::unsupported,
         "its scales have the shape {}, and the settings give no size of a block of {}",
         shape_text(scales.shape), shape_text(codes.shape));
  }
  if (codes.numel() == 0) return cast(codes, DType::float32);
  ScaledParts parts{reshape(codes, {count, -1}), reshape(scales, {count, 1})};
  parts.block_columns = parts.codes.shape[1];
  if (zeros) parts.zeros = reshape(*zeros, {count, 1});
  return reshape(apply_scales(parts), codes.shape);
}

}  // namespace statedict::detail::quantized
