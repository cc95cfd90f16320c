#include "formats/pytorch/shortcut.hpp"

#include <utility>

#include "tensor/dtype.hpp"

namespace statedict::detail {
namespace {

// The persistent id ("storage", class, key, device, size).
std::optional<StorageId> scan_storage(PickleScanner& in) {
  if (!in.take(Opcode::mark) || in.text() != "storage") return std::nullopt;
  const Global* const type = in.global();
  const std::optional<std::string_view> key = type != nullptr ? in.text() : std::nullopt;
  const std::int64_t size = key && in.text() ? in.count() : -1;
  if (size < 0 || !in.take(Opcode::tuple) || !in.take(Opcode::binpersid)) return std::nullopt;
  return storage_id(*key, type->name, static_cast<std::uint64_t>(size));
}

// It requires no grad, and has no backward hooks.
bool scan_autograd(PickleScanner& in) {
  if (!in.take(Opcode::newfalse)) return false;
  const Global* const hooks = in.global();
  Dims arguments;
  return hooks != nullptr && hooks->name == std::string_view("collections.OrderedDict") &&
         in.counts(arguments) && arguments.empty() && in.take(Opcode::reduce);
}

}  // namespace

// (storage, offset, shape, strides, requires_grad, hooks), and in version 3 the dtype.
std::optional<Value> scan_tensor(Lowering& lowering, const Global& function, PickleScanner& call) {
  const std::string_view name = function.name;
  const bool has_dtype = name == "torch._utils._rebuild_tensor_v3";
  if ((!has_dtype && name != "torch._utils._rebuild_tensor_v2") || !call.take(Opcode::mark)) {
    return std::nullopt;
  }
  const std::optional<StorageId> storage = scan_storage(call);
  if (!storage || storage->type == nullptr || storage->type->quantized) return std::nullopt;
  const std::int64_t offset = call.count();
  StorageView view{storage->type->dtype, static_cast<std::uint64_t>(offset)};
  if (offset < 0 || !call.counts(view.shape) || !call.counts(view.strides) ||
      !scan_autograd(call)) {
    return std::nullopt;
  }
  if (has_dtype) {
    const Global* const given = call.global();
    const auto dtype = given != nullptr ? parse_torch_dtype(given->name) : std::nullopt;
    if (!dtype) return std::nullopt;
    view.dtype = *dtype;
  }
  if (!call.take(Opcode::tuple) || !call.take(Opcode::reduce)) return std::nullopt;
  LazyTensor tensor = lowering.view(*storage, std::move(view));
  if (tensor.failure) return std::nullopt;
  return lowering.node(std::move(tensor));
}

}  // namespace statedict::detail
