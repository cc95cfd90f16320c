#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/numpy/array.hpp"
#include "formats/pytorch/joblib.hpp"
#include "formats/pytorch/objects.hpp"
#include "formats/pytorch/tensors.hpp"
#include "io/bytes.hpp"
#include "pickle/python_types.hpp"
#include "tensor/dtype.hpp"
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

constexpr std::string_view kReconstruct = "multiarray._reconstruct";

// JAX and dill call a function of their own with NumPy's function, its arguments and the state.
bool wraps_reconstruct(const Object& call) {
  const auto* function = call.arguments.size() >= 3 ? call.arguments[0]->get<Global>() : nullptr;
  return function != nullptr && numpy_name(function->name) == kReconstruct;
}

// The descriptor of a dtype that ml_dtypes adds to NumPy is this and its name.
constexpr std::string_view kAddedType = "ml_dtypes.";

std::optional<NumpyType> parse_type(std::string_view descriptor) {
  if (!descriptor.starts_with(kAddedType)) return parse_numpy_type(descriptor);
  descriptor.remove_prefix(kAddedType.size());
  const std::optional<DType> dtype = parse_dtype(descriptor);
  if (!dtype || !is_floating(*dtype) || to_string(*dtype) != descriptor) return std::nullopt;
  return NumpyType{'f', element_size(*dtype), false, dtype};
}

// ("f4" or a class, align, copy), with the state (version, byte order, ...).
std::optional<std::string> descriptor_of(const Object& dtype) {
  constexpr std::size_t kLongest = 64;
  const auto state = items_of(dtype.state);
  if (dtype.arguments.empty() || state.size() < 2) return std::nullopt;
  const auto* order = state[1]->get<String>();
  if (order == nullptr || order->size() != 1) return std::nullopt;
  // Older releases of JAX and TensorFlow kept these classes in modules of their own.
  if (const auto* type = dtype.arguments[0]->get<Global>(); type && type->name.size() <= kLongest) {
    if (*order == ">") return std::nullopt;
    return std::string(kAddedType) + type->name.substr(type->name.rfind('.') + 1);
  }
  const auto* code = dtype.arguments[0]->get<String>();
  if (code == nullptr || code->size() > kLongest) return std::nullopt;
  return std::string(*order).append(*code);
}

std::optional<Value> descriptor(const Object& dtype) {
  const std::optional<NumpyType> type = pickled_numpy_type(dtype);
  // The rest of the state tells a record's fields or a date's unit.
  if (!type || (!type->dtype && !type->is_text() && type->kind != 'O')) return std::nullopt;
  return Value{String(descriptor_of(dtype).value_or(""))};
}

std::optional<NumpyType> as_type(const Value& value) {
  const auto* text = value.get<String>();
  return text == nullptr ? std::nullopt : parse_type(*text);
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
  Value value = numpy_scalar(*type, text_of(*bytes), lowering.tree());
  if (type->dtype && lowering.is_pytorch_file()) {
    value.python_type = parse_python_type(fmt::format("numpy:{}", to_string(*type->dtype)));
  }
  return value;
}

// The state is ([version,] shape, dtype, fortran_order, data). A masked array's goes on, and it
// stays an object.
std::optional<Value> reconstructed(const Value* fields, Lowering& lowering) {
  auto state = items_of(fields);
  if (state.size() != 4 && state.size() != 5) return std::nullopt;
  state = state.last(4);
  const bool* const flag = state[2]->get<bool>();
  const bool fortran_order = flag != nullptr ? *flag : as_count(*state[2]) != 0;
  return lower_array(*state[1], *state[0], fortran_order, *state[3], lowering);
}

// Protocol 5: (bytes, dtype, shape, "C" or "F"), or (bytes, dtype, shape, "K", order of the axes).
std::optional<Value> from_buffer(const Object& call, Lowering& lowering) {
  const auto& arguments = call.arguments;
  const auto* order = arguments.size() < 4 ? nullptr : arguments[3]->get<String>();
  if (order == nullptr) return std::nullopt;
  std::optional<Value> value =
      lower_array(*arguments[1], *arguments[2], *order == "F", *arguments[0], lowering);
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

std::optional<NumpyType> pickled_numpy_type(const Object& dtype) {
  const std::optional<std::string> text = descriptor_of(dtype);
  return text ? parse_type(*text) : std::nullopt;
}

std::optional<Value> lower_array(const Value& dtype, const Value& extents, bool fortran_order,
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

bool is_numpy_array(const Object& object) {
  const std::string_view name = numpy_name(object.class_name);
  return name == kReconstruct || name == "numeric._frombuffer" ||
         name == "ma.core._mareconstruct" || wraps_reconstruct(object) || is_joblib_wrapper(object);
}

std::optional<Value> lower_numpy(const Object& object, Lowering& lowering) {
  const std::string_view name = numpy_name(object.class_name);
  if (name == "dtype") return descriptor(object);
  if (name == "multiarray.scalar") return scalar(object, lowering);
  if (name != kReconstruct && name != "numeric._frombuffer") {
    return wraps_reconstruct(object) ? reconstructed(object.arguments[2], lowering) : std::nullopt;
  }
  std::optional<Value> array =
      name == kReconstruct ? reconstructed(object.state, lowering) : from_buffer(object, lowering);
  if (array && array->is<TensorValue>() && lowering.is_pytorch_file()) {
    array->python_type = PythonType::ndarray;
  }
  return array;
}

}  // namespace statedict::detail
