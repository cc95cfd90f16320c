#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/numpy/array.hpp"
#include "formats/pytorch/objects.hpp"
#include "formats/pytorch/tensors.hpp"
#include "io/bytes.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

// What `name` is called within NumPy, whose `core` became `_core` in version 2.
std::string_view numpy_name(std::string_view name) {
  for (const std::string_view module : {"numpy.core.", "numpy._core.", "numpy."}) {
    if (name.starts_with(module)) return name.substr(module.size());
  }
  return {};
}

// ("f4", align, copy), with the state (version, byte order, ...).
std::optional<Value> descriptor(const Object& dtype) {
  constexpr std::size_t kLongest = 16;
  const auto state = items_of(dtype.state);
  if (dtype.arguments.empty() || state.size() < 2) return std::nullopt;
  const auto* code = dtype.arguments[0]->get<std::string>();
  const auto* order = state[1]->get<std::string>();
  if (code == nullptr || order == nullptr || code->size() > kLongest || order->size() != 1) {
    return std::nullopt;
  }
  const std::optional<NumpyType> type = parse_numpy_type(*order + *code);
  // The rest of the state tells a record's fields or a date's unit.
  if (!type || (!type->dtype && !type->is_text() && type->kind != 'O')) return std::nullopt;
  return Value{*order + *code};
}

std::optional<NumpyType> as_type(const Value& value) {
  const auto* text = value.get<std::string>();
  return text == nullptr ? std::nullopt : parse_numpy_type(*text);
}

std::string_view text_of(const Source& bytes) { return as_text({bytes.address(), bytes.size()}); }

// (dtype, bytes)
std::optional<Value> scalar(const Object& call, Lowering& lowering) {
  if (call.arguments.size() != 2) return std::nullopt;
  const std::optional<NumpyType> type = as_type(*call.arguments[0]);
  if (!type || (!type->dtype && !type->is_text())) return std::nullopt;
  const SourcePtr bytes = lowering.payload(*call.arguments[1]);
  if (!bytes || bytes->size() != type->size) return std::nullopt;
  charge_copy(lowering.tree(), bytes->size());
  return numpy_scalar(*type, text_of(*bytes), lowering.tree());
}

std::optional<Value> array(const Value& dtype, const Value& extents, bool fortran_order,
                           const Value& data, Lowering& lowering) {
  const std::optional<NumpyType> type = as_type(dtype);
  const std::optional<Shape> shape = as_shape(extents);
  if (!type || !shape) return std::nullopt;
  if (type->kind == 'O') {
    // The items are listed in C's order, whatever the array's.
    const auto items = items_of(&data);
    if (checked_numel(*shape) != std::ssize(items)) return std::nullopt;
    return nested_lists(*shape, numpy_strides(*shape, false), lowering.tree(),
                        [&](std::int64_t index) { return lowering.copy(*items[index]); });
  }
  const SourcePtr bytes = type->dtype || type->is_text() ? lowering.payload(data) : nullptr;
  if (!bytes) return std::nullopt;
  const Shape strides = numpy_strides(*shape, fortran_order);
  if (!type->dtype) return text_array(*type, *shape, strides, text_of(*bytes), lowering.tree());
  LazyTensor tensor = strided_tensor(memory_storage(bytes->map(), bytes->size()), *type->dtype,
                                     *shape, strides, 0, {.big_endian = type->big_endian});
  if (!tensor.failure && tensor.nbytes() != bytes->size()) {
    tensor = unreadable_tensor(
        tensor.dtype, *shape, ErrorKind::corrupt,
        fmt::format("its {} bytes do not suit its shape {}", bytes->size(), shape_text(*shape)));
  }
  return lowering.node(std::move(tensor));
}

// The state is ([version,] shape, dtype, fortran_order, data). A masked array's goes on, and it
// stays an object.
std::optional<Value> reconstructed(const Object& call, Lowering& lowering) {
  auto state = items_of(call.state);
  if (state.size() != 4 && state.size() != 5) return std::nullopt;
  state = state.last(4);
  const bool* const flag = state[2]->get<bool>();
  const bool fortran_order = flag != nullptr ? *flag : as_count(*state[2]) != 0;
  return array(*state[1], *state[0], fortran_order, *state[3], lowering);
}

// Protocol 5: (bytes, dtype, shape, "C" or "F"), or (bytes, dtype, shape, "K", order of the axes).
std::optional<Value> from_buffer(const Object& call, Lowering& lowering) {
  const auto& arguments = call.arguments;
  const auto* order = arguments.size() < 4 ? nullptr : arguments[3]->get<std::string>();
  if (order == nullptr) return std::nullopt;
  std::optional<Value> value =
      array(*arguments[1], *arguments[2], *order == "F", *arguments[0], lowering);
  if (!value || *order != "K" || arguments.size() < 5 || arguments[4]->is<None>()) return value;
  const TensorPtr stored = stored_tensor(*value);
  const std::optional<Shape> axes = as_shape(*arguments[4]);
  if (!stored || !axes) return std::nullopt;
  Shape identity(stored->shape.size());
  std::iota(identity.begin(), identity.end(), 0);
  if (!std::ranges::is_permutation(*axes, identity)) return malformed(call, lowering);
  return lowering.node(permute(*stored, *axes));
}

}  // namespace

std::optional<Value> lower_numpy(const Object& object, Lowering& lowering) {
  const std::string_view name = numpy_name(object.class_name);
  if (name == "dtype") return descriptor(object);
  if (name == "multiarray.scalar") return scalar(object, lowering);
  if (name == "multiarray._reconstruct") return reconstructed(object, lowering);
  if (name == "numeric._frombuffer") return from_buffer(object, lowering);
  return std::nullopt;
}

}  // namespace statedict::detail
