#include "hf/quantized/model.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/codes.hpp"
#include "ops/scaled.hpp"
#include "tensor/views.hpp"
#include "transfer/read.hpp"
#include "tree/repr.hpp"

namespace statedict::detail::quantized {

Model::Model(const Items& items, std::uint8_t scheme, Tree& tree, std::string model_type)
    : items_(items),
      scheme_(scheme),
      tree_(tree),
      model_type_(std::move(model_type)),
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

void fail_moved(std::string_view name) {
  fail(ErrorKind::invalid_argument, "a step has rearranged {}; dequantize before that step",
       printable(name));
}

LazyTensor Model::take(const std::string& name) {
  const LazyTensor* const part = find(name);
  if (part == nullptr) fail(ErrorKind::corrupt, "its part {} is missing", printable(name));
  if (part->failure) rethrow_in(printable(name), *part->failure);
  const std::size_t position = positions_.find(name).value();
  if (items_[position].coding.is_moved) fail_moved(name);
  is_taken_[position] = true;
  return *part;
}

std::optional<LazyTensor> Model::take_if_there(const std::string& name) {
  return find(name) != nullptr ? std::optional(take(name)) : std::nullopt;
}

LazyTensor Model::take_shared(const std::string& name) {
  if (const std::optional<std::size_t> position = positions_.find(name))
    is_taken_[*position] = false;
  return take(name);
}

void Model::put(const std::string& in_place_of, std::string name, LazyTensor weight, bool is_own) {
  const std::size_t position = positions_.find(in_place_of).value();
  if (!is_own) foreign_weights_[name] = position;
  Item& item = weights_[position].emplace(items_[position]);
  item.rename(std::move(name));
  item.tensor = shared(std::move(weight));
  item.transformed = true;
  item.coding = {};
}

void Model::put_linear(const std::string& in_place_of, std::string name, const LazyTensor& weight) {
  const std::string_view layer = std::string_view(name).substr(0, name.rfind('.'));
  const bool may_be_turned =
      is_among_words(layer.substr(layer.rfind('.') + 1), "c_attn c_fc c_proj q_attn");
  if (may_be_turned && model_type_.empty()) {
    fail(ErrorKind::unsupported,
         "only the model_type in its config.json tells whether it is transposed, as in GPT-2");
  }
  const bool is_turned =
      may_be_turned &&
      is_among_words(model_type_, "gpt2 openai-gpt imagegpt decision_transformer clvp");
  put(in_place_of, std::move(name), is_turned ? transpose(weight, 0, 1) : weight);
}

bool Model::scale_inputs(const std::string& name, const LazyTensor& factors) {
  if (!foreign_weights_.contains(name)) {
    if (find(name) == nullptr) return false;
    put(name, name, take(name));
  }
  TensorPtr& weight = weights_[foreign_weights_.at(name)].value().tensor;
  weight = shared(
      apply_broadcast_scales(with_rank(*weight, 2, 2), reshape(factors, {1, weight->shape[1]})));
  return true;
}

void Model::drop(std::string_view suffix) {
  for_each(suffix, [&](const std::string& stem) {
    // A model may have a vector of its own that is called so.
    const std::string name = stem + std::string(suffix);
    const bool is_of_attention = is_among_words(suffix, ".q_scale .k_scale .v_scale");
    if (!is_of_attention || find(name)->shape.size() != 1 || find(name)->numel() == 1)
      take(dropped_.emplace_back(name));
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

// A layer has a weight and biases. Anything else of it is likely to be a further part of the
// weight.
void Model::expect_nothing_beside_weights() const {
  if (foreign_weights_.empty()) return;
  for (std::size_t i = 0; i < items_.size(); ++i) {
    const std::string_view name = items_[i].name;
    const std::size_t own = name.rfind('.') + 1;
    const std::string_view last = name.substr(own);
    if (is_taken_[i] || !sees(items_[i]) || !items_[i].selected || last.ends_with("bias") ||
        last == "tid2eid")
      continue;
    std::vector<std::string> owners = {fmt::format("{}weight", name.substr(0, own))};
    if (const std::size_t at = name.rfind("_quantizer."); at != std::string_view::npos)
      owners.push_back(fmt::format("{}weight", name.substr(0, name.rfind('.', at) + 1)));
    for (std::size_t end = name.size(); end > own - (own > 0 ? 1 : 0);) {
      end = name.find_last_of("._", end - 1);
      if (end == std::string_view::npos || end == 0) break;
      owners.emplace_back(name.substr(0, end));
    }
    for (const std::string& owner : owners) {
      if (!foreign_weights_.contains(owner)) continue;
      fail(ErrorKind::unsupported,
           "{} lies beside the quantized {}, and statedict does not know what it does to that "
           "weight",
           printable(name), printable(owner));
    }
  }
}

Items Model::finish() {
  expect_nothing_beside_weights();
  if (!dropped_.empty()) {
    tree_.add_note(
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

void expect_known(const Settings& settings, std::string_view known) {
  const std::optional<Settings> unknown = settings.unknown(known);
  if (!unknown) return;
  fail(ErrorKind::unsupported,
       "its quantization has the setting {} = {}, which statedict does not know; if that leaves "
       "the weights as they are, remove it from the config",
       printable(unknown->name()), repr(*unknown->value(), 60));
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

LazyTensor scaled_by_shape(const LazyTensor& codes, const LazyTensor& scales) {
  // Scales of a lower rank are for the first axes: the experts, and then the rows.
  Dims shape = scales.shape;
  while (shape.size() < codes.shape.size()) shape.push_back(1);
  const auto fits = [](std::int64_t own, std::int64_t whole) { return own == 1 || own == whole; };
  if (scales.numel() != 1 && !std::ranges::equal(shape, codes.shape, fits)) {
    fail(ErrorKind::unsupported,
         "its scales have the shape {}, and the settings give no size of a block of {}",
         shape_text(scales.shape), shape_text(codes.shape));
  }
  return apply_broadcast_scales(codes, reshape(scales, shape));
}

}  // namespace statedict::detail::quantized
