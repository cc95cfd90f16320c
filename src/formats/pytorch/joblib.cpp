#include "formats/pytorch/joblib.hpp"

#include "formats/pytorch/objects.hpp"
#include "formats/pytorch/tensors.hpp"

namespace statedict::detail {
namespace {

// The fields of a `numpy.dtype`'s state.
constexpr std::size_t kItemSizeField = 5;
constexpr std::size_t kFlagsField = 7;

std::optional<std::uint64_t> dtype_field(const Object& dtype, std::size_t index) {
  const auto state = items_of(dtype.state);
  return index < state.size() ? as_count(*state[index]) : std::nullopt;
}

bool is_fortran(const Object& wrapper) {
  const Value* const order = find_item(wrapper.state, "order");
  return order != nullptr && order->is<String>() && *order->get<String>() == "F";
}

const Value* read_inner_pickle(const JoblibStream& stream) {
  const std::uint64_t offset = stream.input.offset();
  const Unpickled inner = unpickle(*stream.file, offset, stream.tree);
  stream.input.skip(inner.end - offset);
  stream.inner_objects.insert(stream.inner_objects.end(), inner.objects.begin(),
                              inner.objects.end());
  return inner.root;
}

}  // namespace

bool is_joblib_wrapper(const Object& object) {
  return object.class_name.ends_with("joblib.numpy_pickle.NumpyArrayWrapper");
}

void read_joblib_array(Object& object, const JoblibStream& stream) {
  constexpr std::size_t kMostAttributes = 16;
  if (!is_joblib_wrapper(object)) return;
  const auto* attributes = object.state->get<Dict>();
  const bool is_sound = attributes != nullptr && attributes->items.size() <= kMostAttributes;
  const Value* const extents = is_sound ? find_item(object.state, "shape") : nullptr;
  const Value* const dtype = is_sound ? find_item(object.state, "dtype") : nullptr;
  const std::optional<Dims> shape = extents != nullptr ? as_shape(*extents) : std::nullopt;
  if (!shape || !checked_numel(*shape) || dtype == nullptr || !dtype->is<Object>()) {
    fail_pickle("an array of joblib's lacks its shape or dtype");
  }
  const Object& raw = *dtype->get<Object>();
  const std::optional<NumpyType> type = pickled_numpy_type(raw);
  constexpr std::uint64_t kHasObjects = 1;
  if ((type && type->kind == 'O') ||
      (dtype_field(raw, kFlagsField).value_or(0) & kHasObjects) != 0) {
    object.elements = {read_inner_pickle(stream)};
    return;
  }

  const Value* const alignment = find_item(object.state, "numpy_array_alignment_bytes");
  if (alignment != nullptr && !alignment->is<None>()) {
    stream.input.take(stream.input.number<std::uint8_t>());
  }
  const std::optional<std::uint64_t> bytes =
      checked_multiply(static_cast<std::uint64_t>(numel(*shape)),
                       type ? type->size : dtype_field(raw, kItemSizeField).value_or(0));
  if (!bytes) fail_pickle("an array of joblib's is too large");
  if (!type || !type->dtype) {
    object.elements = {stream.tree.add(Bytes{std::string(stream.input.take(*bytes))})};
    return;
  }
  const std::uint64_t offset = stream.input.offset();
  stream.input.skip(*bytes);
  object.elements = {stream.tree.add(strided_tensor(
      std::make_shared<SourceStorage>(stream.file, offset, *bytes), *type->dtype, *shape,
      numpy_strides(*shape, is_fortran(object)), 0, {.big_endian = type->big_endian}))};
}

std::optional<Value> lower_joblib_array(const Object& object, Lowering& lowering) {
  if (!is_joblib_wrapper(object) || object.elements.size() != 1) return std::nullopt;
  const Value& data = *object.elements[0];
  if (!data.is<Bytes>()) return lowering.copy(data);
  const Value* const dtype = find_item(object.state, "dtype");
  const Value* const shape = find_item(object.state, "shape");
  if (dtype == nullptr || shape == nullptr) return std::nullopt;
  return lower_array(*dtype, *shape, is_fortran(object), data, lowering);
}

}  // namespace statedict::detail
