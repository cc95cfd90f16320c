#include "formats/pytorch/tensors.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "pickle/builtins.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

// Longer tuples are not copied, since a pickle can pass the same one any number of times.
constexpr std::size_t kLongestTuple = 4 * kMaxRank;

Value unreadable(Lowering& lowering, std::optional<DType> dtype, std::optional<Dims> shape,
                 ErrorKind kind, const std::string& reason) {
  return lowering.node(unreadable_tensor(dtype.value_or(DType::bits8),
                                         std::move(shape).value_or(Dims{}), kind, reason));
}

// Returns the first flag that we do not know, which may change what the bytes mean.
const Value* read_flags(const Value& metadata, StorageView& view) {
  if (metadata.is<None>()) return nullptr;
  const auto* flags = metadata.get<Dict>();
  if (flags == nullptr) return &metadata;
  for (const auto& [key, value] : flags->items) {
    const auto* name = key->get<String>();
    const auto* set = value->get<bool>();
    if (name == nullptr || set == nullptr || (*name != "conj" && *name != "neg")) return key;
    (*name == "conj" ? view.conjugated : view.negated) = *set;
  }
  view.conjugated = view.conjugated && is_complex(view.dtype);
  return nullptr;
}

// `fields` start with storage, offset, shape and strides. `dtype` and `metadata` may be null.
Value strided(const Object& call, Arguments fields, const Value* dtype, const Value* metadata,
              Lowering& lowering) {
  if (fields.size() < 4) return malformed(call, lowering);
  const StorageId* const storage = lowering.use_storage(*fields[0]);
  const std::optional<std::uint64_t> offset = as_count(*fields[1]);
  std::optional<Dims> shape = as_shape(*fields[2]);
  std::optional<Dims> strides = as_shape(*fields[3]);
  if (!offset || !shape || !strides) return malformed(call, lowering);
  if (storage == nullptr) {
    return unreadable(lowering, {}, shape, ErrorKind::unsupported,
                      "its storage is not in the file; it is " + repr(*fields[0], 80));
  }
  StorageView view{storage->type != nullptr ? storage->type->dtype : DType::bits8, *offset,
                   *std::move(shape), *std::move(strides)};
  if (dtype != nullptr) {
    const std::optional<DType> known = as_dtype(*dtype);
    if (!known) {
      return unreadable(lowering, {}, view.shape, ErrorKind::unsupported,
                        fmt::format("its dtype {} is not known", repr(*dtype, 80)));
    }
    view.dtype = *known;
  } else if (storage->type != nullptr && storage->type->quantized) {
    return malformed(call, lowering);
  }
  if (const Value* const flag = metadata == nullptr ? nullptr : read_flags(*metadata, view)) {
    return unreadable(lowering, view.dtype, view.shape, ErrorKind::unsupported,
                      fmt::format("it has the flag {}, which is not known", repr(*flag, 80)));
  }
  return lowering.node(lowering.view(*storage, std::move(view)));
}

const Value* optional_argument(const Object& call, std::size_t index) {
  return index < call.arguments.size() ? call.arguments[index] : nullptr;
}

bool is_true(const Object& call, std::size_t index) {
  const Value* const flag = optional_argument(call, index);
  return flag != nullptr && flag->is<bool>() && *flag->get<bool>();
}

Value with_grad(Value tensor, const Object& call) {
  if (is_true(call, 4)) tensor.python_type = PythonType::requires_grad;
  return tensor;
}

// Slots come as the second of a pair.
const Value* attributes_in(const Value* state) {
  const Arguments pair = items_of(state);
  if (pair.size() == 2) state = pair[pair[1]->is<Dict>() ? 1 : 0];
  return state != nullptr && state->is<Dict>() ? state : nullptr;
}

// (storage, offset, shape, strides[, requires_grad, hooks[, flags]])
Value tensor_v2(const Object& call, Lowering& lowering) {
  if (call.arguments.size() > 7) return malformed(call, lowering);
  return with_grad(strided(call, call.arguments, nullptr, optional_argument(call, 6), lowering),
                   call);
}

// (storage, offset, shape, strides, requires_grad, hooks, dtype[, flags])
Value tensor_v3(const Object& call, Lowering& lowering) {
  if (call.arguments.size() != 7 && call.arguments.size() != 8) return malformed(call, lowering);
  return with_grad(
      strided(call, call.arguments, call.arguments[6], optional_argument(call, 7), lowering), call);
}

Value same_tensor(const Value* data, const Object& call, Lowering& lowering) {
  if (data == nullptr) return malformed(call, lowering);
  if (const auto* tensor = data->get<TensorValue>()) return {*tensor};
  return unreadable(lowering, {}, {}, ErrorKind::unsupported,
                    "its values are kept as " + repr(*data, 80) + ", which is not known");
}

Value first_argument(const Object& call, Lowering& lowering) {
  return same_tensor(optional_argument(call, 0), call, lowering);
}

// (tensor, requires_grad, hooks[, attributes])
Value parameter(const Object& call, Lowering& lowering) {
  Value value = first_argument(call, lowering);
  value.python_type = is_true(call, 1) ? PythonType::parameter : PythonType::frozen_parameter;
  if (const Value* const attributes = attributes_in(optional_argument(call, 3))) {
    value.get<TensorValue>()->attributes = attributes;
  }
  return value;
}

// Before PyTorch 0.4, objects were made empty and then given a state: a tensor its storage, offset,
// shape and strides, and a variable or parameter five fields that start with its tensor.
Value stateful_tensor(const Object& call, Lowering& lowering) {
  const Arguments state = items_of(call.state);
  if (state.size() == 5) return same_tensor(state[0], call, lowering);
  if (state.size() != 4) return first_argument(call, lowering);
  if (!state[0]->is<None>()) return strided(call, state, nullptr, nullptr, lowering);
  return lowering.node(empty_tensor_of(call.class_name));
}

// (tensor, dtype, device, requires_grad)
Value device_tensor(const Object& call, Lowering& lowering) {
  if (call.arguments.size() < 2) return malformed(call, lowering);
  Value data = first_argument(call, lowering);
  const LazyTensor& tensor = *data.get<TensorValue>()->tensor;
  const std::optional<DType> dtype = as_dtype(*call.arguments[1]);
  if (tensor.failure || dtype == tensor.dtype) return data;
  if (!stored_tensor(data)) return malformed(call, lowering);
  if (!dtype || !is_convertible(tensor.dtype, *dtype)) {
    return unreadable(lowering, dtype, tensor.shape, ErrorKind::unsupported,
                      fmt::format("it is stored as {}, which cannot become {}",
                                  to_string(tensor.dtype), repr(*call.arguments[1], 80)));
  }
  return lowering.node(cast(tensor, *dtype));
}

// (dtype, shape, strides, requires_grad)
Value meta_tensor(const Object& call, Lowering& lowering) {
  if (call.arguments.size() < 2) return malformed(call, lowering);
  return unreadable(lowering, as_dtype(*call.arguments[0]), as_shape(*call.arguments[1]),
                    ErrorKind::unsupported,
                    "it was on the meta device when it was saved, so the file has no values for "
                    "it; was the model offloaded or never initialized?");
}

Value uninitialized(const Object& /*call*/, Lowering& lowering) {
  return unreadable(lowering, DType::float32, {}, ErrorKind::unsupported,
                    "it belongs to a lazy module that had not run yet, so it has no values");
}

// (class, dtype, shape, ...)
Value wrapper_subclass(const Object& call, Lowering& lowering) {
  if (call.arguments.size() < 3) return malformed(call, lowering);
  const std::string type = repr(*call.arguments[0], 120);
  const bool is_shard = type.ends_with(".DTensor") || type.ends_with(".ShardedTensor");
  return unreadable(
      lowering, as_dtype(*call.arguments[1]), as_shape(*call.arguments[2]), ErrorKind::unsupported,
      fmt::format("it is a {}, {}", type,
                  is_shard ? "of which this file has only one rank's shard; open the folder with "
                             "the files of all "
                             "ranks, or save with torch.distributed.checkpoint"
                           : "whose values only that class can work out; save a plain tensor in "
                             "Python"));
}

// (function, class, the function's arguments, attributes)
Value subclass(const Object& call, Lowering& lowering) {
  if (call.arguments.size() != 4) return malformed(call, lowering);
  const auto* function = call.arguments[0]->get<Global>();
  const Arguments arguments = items_of(call.arguments[2]);
  if (function == nullptr || function->name.size() > kLongestTuple ||
      arguments.size() > kLongestTuple ||
      function->name.find("._rebuild_from_type") != std::string::npos) {
    return malformed(call, lowering);
  }
  const Object inner{function->name, {arguments.begin(), arguments.end()}};
  std::optional<Value> lowered = lower_object(inner, lowering);
  if (!lowered || !lowered->is<TensorValue>()) return *lower_unknown_tensor(call, lowering);
  // A wrapper keeps its inner tensors in its attributes.
  lowered->get<TensorValue>()->attributes = attributes_in(call.arguments[3]);
  if (const Arguments state = items_of(call.arguments[3]);
      state.size() == 5 && repr(*call.arguments[1], 120).ends_with(".ShardedTensor")) {
    Tree& tree = lowering.tree();
    lowered->get<TensorValue>()->attributes =
        tree.add(Dict{{{tree.add(std::string("_local_shards")), state[0]},
                       {tree.add(std::string("_group")), state[2]}}});
  }
  return *std::move(lowered);
}

struct Rule {
  std::string_view class_name;
  Value (*lower)(const Object& call, Lowering& lowering);
};

constexpr auto kRules = std::to_array<Rule>({
    {"torch._utils._rebuild_tensor_v2", tensor_v2},
    {"torch._utils._rebuild_tensor_v3", tensor_v3},
    {"torch._utils._rebuild_tensor", tensor_v2},
    {"torch._utils._rebuild_parameter", parameter},
    {"torch._utils._rebuild_parameter_with_state", parameter},
    {"torch._utils._rebuild_device_tensor_from_cpu_tensor", device_tensor},
    {"torch._utils._rebuild_device_tensor_from_numpy", device_tensor},
    {"torch._utils._rebuild_xla_tensor", device_tensor},
    {"torch._utils._rebuild_mlc_tensor", device_tensor},
    {"torch._utils._rebuild_meta_tensor_no_storage", meta_tensor},
    {"torch._utils._rebuild_wrapper_subclass", wrapper_subclass},
    {"torch._tensor._rebuild_from_type_v2", subclass},
    {"torch._tensor._rebuild_from_type", subclass},
    {"torch.tensor._rebuild_from_type", subclass},
    {"torch.nn.parameter.Parameter", stateful_tensor},
    {"torch.autograd.variable.Variable", stateful_tensor},
    {"torch._tensor.Tensor", stateful_tensor},
    {"torch.tensor.Tensor", stateful_tensor},
    {"torch.nn.parameter.UninitializedParameter", uninitialized},
    {"torch.nn.parameter.UninitializedBuffer", uninitialized},
});

// torch.Tensor, torch.FloatTensor, torch.cuda.HalfTensor and so on.
bool is_tensor_class(std::string_view name) {
  if (name.size() > kLongestTuple || !name.ends_with("Tensor")) return false;
  const std::string_view module = name.substr(0, name.rfind('.'));
  return module == "torch" || module == "torch.cuda";
}

}  // namespace

std::optional<Value> lower_tensor(const Object& object, Lowering& lowering) {
  const auto* const rule = std::ranges::find(kRules, object.class_name, &Rule::class_name);
  if (rule != kRules.end()) return rule->lower(object, lowering);
  if (is_tensor_class(object.class_name)) return stateful_tensor(object, lowering);
  return std::nullopt;
}

std::optional<Value> lower_unknown_tensor(const Object& object, Lowering& lowering) {
  // Other libraries name theirs after PyTorch's, but they rebuild other things too.
  const std::string_view name = object.class_name;
  const std::size_t function = name.find("._rebuild");
  const bool makes_tensor =
      function != std::string_view::npos &&
      (name.starts_with("torch") || name.find("tensor", function) != std::string_view::npos);
  if (!makes_tensor && !name.starts_with("torch.sparse.")) return std::nullopt;
  const Value* const third = optional_argument(object, 2);
  return unreadable(
      lowering, {}, third == nullptr ? std::nullopt : as_shape(*third), ErrorKind::unsupported,
      fmt::format("it is made by {}, which is not known; save a plain tensor in Python",
                  printable(name)));
}

Value malformed(const Object& call, Lowering& lowering) {
  return unreadable(
      lowering, {}, {}, ErrorKind::corrupt,
      fmt::format("{} has arguments that PyTorch never gives it", printable(call.class_name)));
}

LazyTensor empty_tensor_of(std::string_view class_name) {
  // The class is named like its storage's.
  const std::string_view stem =
      class_name.substr(0, std::min(class_name.rfind("Tensor"), kLongestTuple));
  const StorageType* const type = find_storage_type(std::string(stem) + "Storage");
  return {.dtype = type != nullptr ? type->dtype : DType::float32, .shape = {0}};
}

TensorPtr stored_tensor(const Value& value) {
  const auto* node = value.get<TensorValue>();
  if (node == nullptr || node->parts != nullptr || node->tensor->failure) return nullptr;
  const auto is_stored = [&](const Piece& piece) {
    return piece.dtype == node->tensor->dtype && piece.storage->is_stored();
  };
  return std::ranges::all_of(node->tensor->pieces, is_stored) ? node->tensor : nullptr;
}

const Value* number_tensor(const Value& number, DType dtype, Tree& tree) {
  return tree.add(cast(*as_tensor(number), dtype));
}

std::optional<Dims> as_shape(const Value& value) {
  const auto* tuple = value.get<Sequence>();
  if (tuple == nullptr || tuple->items.size() > kLongestTuple) return std::nullopt;
  Dims shape;
  shape.reserve(tuple->items.size());
  for (const Value* item : tuple->items) {
    const auto* extent = item->get<std::int64_t>();
    if (extent == nullptr) return std::nullopt;
    shape.push_back(*extent);
  }
  return shape;
}

std::optional<DType> as_dtype(const Value& value) {
  const auto* global = value.get<Global>();
  return global == nullptr ? std::nullopt : parse_torch_dtype(global->name);
}

}  // namespace statedict::detail
