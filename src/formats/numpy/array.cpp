#include "formats/numpy/array.hpp"

#include <algorithm>
#include <cstring>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/numpy/dtypes.hpp"
#include "io/bytes.hpp"
#include "pickle/input.hpp"
#include "pickle/literals.hpp"
#include "tensor/dtype.hpp"
#include "transfer/kernels.hpp"

namespace statedict::detail {
namespace {

constexpr std::uint64_t kCharacterBytes = 4;

std::string least_first(const NumpyType& type, std::string_view bytes) {
  return type.big_endian ? std::string(bytes.rbegin(), bytes.rend()) : std::string(bytes);
}

double real_value(const NumpyType& type, std::string_view bytes) {
  double value = 0;
  const DType dtype = component_type(type.dtype.value_or(DType::float64));
  convert(least_first(type, bytes).data(), dtype, &value, DType::float64, 1);
  return value;
}

// Elements are padded to one width with zeros.
Value text_value(const NumpyType& type, std::string_view bytes) {
  std::string text(type.kind == 'S' ? bytes : "");
  for (std::size_t at = 0; type.kind == 'U' && at < bytes.size(); at += kCharacterBytes) {
    append_utf8(text, little_endian<std::uint32_t>(least_first(type, bytes.substr(at, 4))));
  }
  text.resize(text.find_last_not_of('\0') + 1);
  return type.kind == 'S' ? Value{Bytes{std::move(text)}} : Value{String(std::move(text))};
}

Value lists_from(std::int64_t first, Extents shape, Extents strides, Tree& tree,
                 const std::function<Value(std::int64_t)>& element) {
  charge_copy(tree, sizeof(Value));
  if (shape.empty()) return element(first);
  Sequence list;
  for (std::int64_t i = 0; i < shape[0]; ++i) {
    Value item =
        lists_from(first + i * strides[0], shape.subspan(1), strides.subspan(1), tree, element);
    list.items.push_back(tree.add(std::move(item)));
  }
  return {std::move(list)};
}

}  // namespace

std::optional<NumpyType> parse_numpy_type(std::string_view descriptor) {
  const bool big_endian = descriptor.starts_with('>');
  if (descriptor.find_first_of("<>|=") == 0) descriptor.remove_prefix(1);
  if (descriptor.starts_with('O')) return NumpyType{.kind = 'O'};
  if (descriptor.size() < 2 || descriptor.size() > 10) return std::nullopt;
  const std::optional<std::uint64_t> size = parse_index(descriptor.substr(1));
  if (!size) return std::nullopt;
  return NumpyType{descriptor[0], *size * (descriptor[0] == 'U' ? kCharacterBytes : 1),
                   big_endian && *size > (descriptor[0] == 'U' ? 0 : 1),
                   parse_numpy_dtype(descriptor)};
}

Shape numpy_strides(Shape shape, bool fortran_order) {
  if (!checked_numel(shape)) return {};
  if (fortran_order) std::ranges::reverse(shape);
  Shape strides = row_major_strides(shape);
  if (fortran_order) std::ranges::reverse(strides);
  return strides;
}

Value numpy_scalar(const NumpyType& type, std::string_view bytes, Tree& tree) {
  if (!type.dtype) return text_value(type, bytes);
  switch (category(*type.dtype)) {
    case Category::boolean:
      return {bytes[0] != 0};
    case Category::integer:
      return binary_integer(least_first(type, bytes).append(type.kind == 'u' ? 1 : 0, '\0'));
    case Category::complex: {
      const std::size_t half = bytes.size() / 2;
      const Value* const real = tree.add(real_value(type, bytes.substr(0, half)));
      const Value* const imaginary = tree.add(real_value(type, bytes.substr(half)));
      return {std::make_unique<Object>(Object{"builtins.complex", {real, imaginary}})};
    }
    default:
      return {real_value(type, bytes)};
  }
}

Value nested_lists(Extents shape, Extents strides, Tree& tree,
                   const std::function<Value(std::int64_t index)>& element) {
  if (shape.size() > kMaxRank || !checked_numel(shape)) {
    fail(ErrorKind::corrupt, "a NumPy array has the shape {}", printable(shape_text(shape)));
  }
  return lists_from(0, shape, strides, tree, element);
}

Value text_array(const NumpyType& type, Extents shape, Extents strides, std::string_view bytes,
                 Tree& tree) {
  const auto count = static_cast<std::uint64_t>(checked_numel(shape).value_or(0));
  if (checked_multiply(count, type.size) != bytes.size()) {
    fail(ErrorKind::corrupt, "a NumPy array of text has {} bytes, which does not suit its shape {}",
         bytes.size(), printable(shape_text(shape)));
  }
  charge_copy(tree, bytes.size());
  return nested_lists(shape, strides, tree, [&](std::int64_t index) {
    return text_value(type, bytes.substr(static_cast<std::size_t>(index) * type.size, type.size));
  });
}

}  // namespace statedict::detail
