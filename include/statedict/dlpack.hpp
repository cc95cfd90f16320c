// Exchanges tensors with other libraries through DLPack, without copying. It works with any
// dlpack.h from 0.6 on; to use another library's, include that one first.
#pragma once

#ifndef DLPACK_DLPACK_H_
#include <dlpack/dlpack.h>
#endif

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "statedict/error.hpp"
#include "statedict/fields.hpp"

namespace statedict {
namespace detail {

struct DLPackType {
  DType dtype;
  std::uint8_t code;  // A number, as old headers lack the names from 6 on.
  std::uint8_t lanes = 1;

  [[nodiscard]] DLDataType spelled() const {
    return {code, static_cast<std::uint8_t>(element_size(dtype) * 8 / lanes), lanes};
  }
};

inline constexpr DLPackType kDLPackTypes[] = {
    {DType::int8, kDLInt},           {DType::int16, kDLInt},
    {DType::int32, kDLInt},          {DType::int64, kDLInt},
    {DType::uint8, kDLUInt},         {DType::uint16, kDLUInt},
    {DType::uint32, kDLUInt},        {DType::uint64, kDLUInt},
    {DType::float16, kDLFloat},      {DType::float32, kDLFloat},
    {DType::float64, kDLFloat},      {DType::bfloat16, kDLBfloat},
    {DType::complex32, kDLComplex},  {DType::complex64, kDLComplex},
    {DType::complex128, kDLComplex}, {DType::bool_, 6},
    {DType::float8_e4m3fn, 10},      {DType::float8_e4m3fnuz, 11},
    {DType::float8_e5m2, 12},        {DType::float8_e5m2fnuz, 13},
    {DType::float8_e8m0fnu, 14},     {DType::float4_e2m1fn_x2, 17, 2}};

inline DLDataType dlpack_type(DType dtype) {
  for (const DLPackType& type : kDLPackTypes) {
    if (type.dtype == dtype) return type.spelled();
  }
  throw Error(ErrorKind::unsupported, "DLPack has no " + std::string(to_string(dtype)));
}

inline DType dlpack_dtype(DLDataType given) {
  for (const DLPackType& type : kDLPackTypes) {
    const DLDataType known = type.spelled();
    if (known.code == given.code && known.bits == given.bits && known.lanes == given.lanes) {
      return type.dtype;
    }
  }
  throw Error(ErrorKind::unsupported,
              "statedict has no dtype for DLPack's code " + std::to_string(given.code) + " with " +
                  std::to_string(given.lanes) + " x " + std::to_string(given.bits) + " bits");
}

/// `DLManagedTensorVersioned`, which headers have from 1.0 on.
template <class Managed>
concept VersionedDLPack = requires(Managed managed) {
  managed.version.major;
};

template <class Managed>
Managed* export_dlpack(const Buffer& buffer, DLDevice where,
                       const std::shared_ptr<const void>& owner, [[maybe_unused]] bool read_only) {
  struct Export {
    Managed managed;
    TensorView view;  // Keeps the owner, the shape and the strides. It is never read through.
  };
  const DLDataType type = dlpack_type(buffer.dtype);
  TensorView view({owner, buffer.data}, buffer.dtype, buffer.shape, buffer.strides);
  auto* const held = new Export{{}, std::move(view)};
  Managed& managed = held->managed;
  managed.dl_tensor = {buffer.data,
                       where,
                       static_cast<std::int32_t>(buffer.shape.size()),
                       type,
                       const_cast<std::int64_t*>(held->view.shape().data()),
                       const_cast<std::int64_t*>(held->view.strides().data()),
                       0};
  managed.manager_ctx = held;
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  if constexpr (VersionedDLPack<Managed>) {
    managed.version = {1, 1};
    managed.flags = read_only ? 1 : 0;
  }
  return &managed;
}

}  // namespace detail

// `Managed` is `DLManagedTensor` or `DLManagedTensorVersioned`. The receiver of one calls its
// `deleter` once, on any thread. A dtype that the other side lacks is `ErrorKind::unsupported`.

/// Hands a tensor over; pass it with `std::move` to avoid a copy.
template <class Managed = DLManagedTensor>
[[nodiscard]] Managed* to_dlpack(Tensor tensor) {
  const auto owner = std::make_shared<Tensor>(std::move(tensor));
  return detail::export_dlpack<Managed>(FieldTraits<Tensor>::buffer(*owner), {kDLCPU, 0}, owner,
                                        false);
}

/// Shares a view's values. The receiver must not write to them, which only the versioned struct can
/// tell it: they may be a read-only mapping.
template <class Managed = DLManagedTensor>
[[nodiscard]] Managed* to_dlpack(const TensorView& view) {
  const Buffer buffer{const_cast<void*>(view.data()), view.dtype(), view.shape(), view.strides()};
  return detail::export_dlpack<Managed>(buffer, {kDLCPU, 0}, std::make_shared<TensorView>(view),
                                        true);
}

/// Lends memory that lies at `where`, and keeps `owner` until the receiver is done.
template <class Managed = DLManagedTensor>
[[nodiscard]] Managed* to_dlpack(const Buffer& buffer, DLDevice where,
                                 const std::shared_ptr<const void>& owner = {}) {
  return detail::export_dlpack<Managed>(buffer, where, owner, false);
}

/// Another library's tensor as a field, to load into or to save. It owns nothing. Memory that the
/// host cannot address needs its `device`, or this throws `ErrorKind::unsupported`.
[[nodiscard]] inline Buffer from_dlpack(const DLTensor& tensor,
                                        std::shared_ptr<Device> device = {}) {
  const DLDeviceType place = tensor.device.device_type;
  if (!device && place != kDLCPU && place != kDLCUDAHost && place != kDLROCMHost) {
    throw Error(ErrorKind::unsupported, "this DLPack tensor is on a device of type " +
                                            std::to_string(place) +
                                            "; pass its DLTensor with a statedict::Device");
  }
  if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr)) {
    throw Error(ErrorKind::invalid_argument, "this DLPack tensor has no shape");
  }
  const DType dtype = detail::dlpack_dtype(tensor.dtype);
  return {static_cast<std::byte*>(tensor.data) + tensor.byte_offset, dtype,
          Shape(tensor.shape, tensor.shape + tensor.ndim),
          tensor.strides ? Shape(tensor.strides, tensor.strides + tensor.ndim) : Shape(),
          std::move(device)};
}

/// Takes over a tensor in host memory. Its `deleter` runs when the last copy of the view goes, or
/// at once if this throws, as it does for negative strides.
template <class Managed>
[[nodiscard]] TensorView from_dlpack(Managed* managed) {
  if (managed == nullptr) throw Error(ErrorKind::invalid_argument, "this DLPack tensor is null");
  const std::shared_ptr<Managed> owner(managed, [](Managed* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  if constexpr (detail::VersionedDLPack<Managed>) {
    if (managed->version.major != 1) {
      throw Error(ErrorKind::unsupported,
                  "this tensor is of DLPack " + std::to_string(managed->version.major) + ", not 1");
    }
  }
  Buffer buffer = from_dlpack(managed->dl_tensor);
  return {{owner, buffer.data}, buffer.dtype, std::move(buffer.shape), std::move(buffer.strides)};
}

}  // namespace statedict
