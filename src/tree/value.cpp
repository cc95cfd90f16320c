#include "tree/value.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/name_index.hpp"

namespace statedict::detail {
namespace {

constexpr std::uint64_t kExpansionFactor = 1000;

// Pickle gives a value from 2^63 to 2^64 - 1 a ninth byte, of zero, for its sign.
std::optional<std::uint64_t> as_unsigned(const Value& number) {
  if (const auto* flag = number.get<bool>()) return *flag;
  if (const auto* small = number.get<std::int64_t>(); small != nullptr && *small >= 0)
    return *small;
  const auto* big = number.get<BigInteger>();
  if (big == nullptr || big->bytes.size() != 9 || big->bytes.back() != 0) return std::nullopt;
  std::uint64_t value = 0;
  std::memcpy(&value, big->bytes.data(), sizeof value);
  return value;
}

std::int64_t as_signed(const Value& number) {
  return number.is<bool>() ? std::int64_t{*number.get<bool>()} : *number.get<std::int64_t>();
}

double as_double(const Value& number) {
  if (const auto* real = number.get<double>()) return *real;
  const auto* big = number.get<BigInteger>();
  if (big == nullptr) return static_cast<double>(as_signed(number));
  double value = !big->bytes.empty() && (big->bytes.back() & 0x80) != 0 ? -1 : 0;
  // A list may name one huge integer many times, so stop once nothing can change the result.
  for (auto byte = big->bytes.rbegin(); byte != big->bytes.rend() && !std::isinf(value); ++byte) {
    value = value * 256 + static_cast<unsigned char>(*byte);
  }
  return value;
}

using Numbers = std::span<const Value* const>;

template <class T, class Convert>
TensorPtr pack(Numbers numbers, Shape shape, Convert convert) {
  Tensor tensor(dtype_of<T>, std::move(shape));
  std::ranges::transform(numbers, tensor.values<T>().begin(),
                         [&](const Value* number) { return static_cast<T>(convert(*number)); });
  return std::make_shared<LazyTensor>(lazy_tensor(TensorView(std::move(tensor))));
}

TensorPtr pack(Numbers numbers, const Shape& shape) {
  const auto all = [&](auto test) { return std::ranges::all_of(numbers, test); };
  if (all([](const Value* n) { return n->is<bool>(); })) {
    return pack<bool>(numbers, shape, as_signed);
  }
  if (all([](const Value* n) { return n->is<bool>() || n->is<std::int64_t>(); })) {
    return pack<std::int64_t>(numbers, shape, as_signed);
  }
  if (all([](const Value* n) { return as_unsigned(*n).has_value(); })) {
    return pack<std::uint64_t>(numbers, shape, [](const Value& n) { return *as_unsigned(n); });
  }
  return pack<double>(numbers, shape, as_double);
}

}  // namespace

std::shared_ptr<Tree> Tree::derived_from(const std::shared_ptr<const Tree>& other) {
  auto tree = std::make_shared<Tree>();
  tree->format = other->format;
  tree->name = other->name;
  tree->limits = other->limits;
  tree->take_origin(*other);
  tree->callables = other->callables;
  tree->notes = other->notes;
  tree->keep_alive(other);
  return tree;
}

TensorPtr Tree::share(LazyTensor&& tensor) {
  if (tensor.failure && !tensor.failed_in) tensor.failed_in = name;
  const Source* const file =
      tensor.pieces.size() == 1 ? tensor.pieces[0].storage->source() : nullptr;
  if (file == nullptr) {
    reserve_more(objects_, 1);
    return objects_.emplace_back(std::make_shared<LazyTensor>(std::move(tensor)));
  }
  if (file != last_file_) stored_.push_back(std::make_shared<Table<LazyTensor>>());
  last_file_ = file;
  return add_shared_row(stored_.back(), std::move(tensor));
}

void Tree::take_origin(const Tree& other) {
  take_metadata(other);
  model = other.model;
}

void Tree::take_metadata(const Tree& other) {
  metadata = other.metadata;
  typed_metadata = other.typed_metadata;
  has_set_metadata = other.has_set_metadata;
}

void Tree::add_note(std::string note) {
  constexpr std::size_t kMostNotes = 100;
  if (notes.size() > kMostNotes || std::ranges::count(notes, note) > 0) return;
  notes.push_back(notes.size() < kMostNotes ? std::move(note) : "further notes are left out");
}

void Tree::drop_repeated_metadata() {
  NameIndex seen(metadata.size());
  std::vector<std::pair<std::string, std::string>> kept;
  for (const auto& pair : metadata) {
    if (!seen.insert(pair.first, 0)) kept.push_back(pair);
  }
  metadata = std::move(kept);
}

void Tree::graft(std::shared_ptr<const Tree> other) {
  for (const auto member : {&Limits::depth, &Limits::names, &Limits::name_bytes, &Limits::visits}) {
    limits.*member = std::max(limits.*member, other->limits.*member);
  }
  for (const std::string& note : other->notes) add_note(note);
  keep_alive(std::move(other));
}

std::uint64_t Tree::expansion_limit(std::uint64_t stored_bytes) const {
  return std::max(limits.expanded_bytes, checked_multiply(stored_bytes, kExpansionFactor)
                                             .value_or(std::numeric_limits<std::uint64_t>::max()));
}

void Tree::limit_expansion(std::uint64_t stored_bytes) {
  const std::uint64_t limit = expansion_limit(stored_bytes);
  const auto bound = [limit](LazyTensor& tensor) { tensor.expansion_limit = limit; };
  for (const auto& table : stored_) table->for_each(bound);
  for (const auto& tensor : objects_) bound(*tensor);
}

const Value* find_item(const Value* dict, std::string_view key) {
  const Dict* const items = dict == nullptr ? nullptr : dict->get<Dict>();
  if (items == nullptr) return nullptr;
  for (const auto& [name, value] : items->items) {
    const auto* text = name->get<String>();
    if (text != nullptr && *text == key) return value;
  }
  return nullptr;
}

std::optional<std::string_view> text_or_bytes(const Value& value) {
  if (const auto* text = value.get<String>()) return *text;
  if (const auto* bytes = value.get<Bytes>()) return bytes->data;
  return std::nullopt;
}

bool is_number(const Value& value) {
  return value.is<bool>() || value.is<std::int64_t>() || value.is<double>() ||
         value.is<BigInteger>();
}

bool is_number_list(const Value& value) {
  const auto* list = value.get<Sequence>();
  return list != nullptr &&
         std::ranges::all_of(list->items, [](const Value* item) { return is_number(*item); });
}

TensorPtr as_tensor(const Value& value) {
  if (const auto* node = value.get<TensorValue>()) return node->tensor;
  if (is_number(value)) {
    const Value* const number = &value;
    return pack({&number, 1}, {});
  }
  if (!is_number_list(value)) return nullptr;
  const std::vector<const Value*>& items = value.get<Sequence>()->items;
  return pack(items, {static_cast<std::int64_t>(items.size())});
}

}  // namespace statedict::detail
