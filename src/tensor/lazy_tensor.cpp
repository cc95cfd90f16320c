#include "tensor/lazy_tensor.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/derived.hpp"

namespace statedict::detail {
namespace {

std::uint64_t span_bytes(DType dtype, Extents shape, Extents strides) {
  return static_cast<std::uint64_t>(checked_span(shape, strides).value_or(0)) * element_size(dtype);
}

}  // namespace

void LazyTensor::keep_strides(Extents strides) {
  if (failure || has_usual_strides(shape, strides)) return;
  const bool suit = strides.size() == shape.size() && std::ranges::min(strides) >= 0;
  if (suit && checked_span(shape, strides)) pytorch_strides = Dims(strides);
}

Dims LazyTensor::strides_of_copy() const {
  const bool keeps = pytorch_strides && is_dense(shape, *pytorch_strides);
  return keeps ? *pytorch_strides : row_major_strides(shape);
}

LazyTensor unreadable_tensor(DType dtype, Dims shape, ErrorKind kind, const std::string& reason) {
  return {.dtype = dtype, .shape = std::move(shape), .failure = Error(kind, reason)};
}

LazyTensor strided_tensor(StoragePtr storage, DType dtype, Dims shape, Dims strides,
                          std::uint64_t offset, Encoding encoding) {
  const auto refuse = [&](ErrorKind kind, const std::string& reason) {
    return unreadable_tensor(dtype, shape, kind, reason);
  };
  if (shape.size() > kMaxRank) {
    return refuse(ErrorKind::limit,
                  fmt::format("its rank of {} is past the limit of {}", shape.size(), kMaxRank));
  }
  const std::optional<std::int64_t> count = checked_numel(shape);
  if (!count) {
    return refuse(ErrorKind::limit,
                  fmt::format("its shape {} is negative or too large", shape_text(shape)));
  }
  const std::optional<std::int64_t> span = checked_span(shape, strides);
  if (!span) {
    return refuse(ErrorKind::corrupt, fmt::format("its strides {} do not suit its shape {}",
                                                  shape_text(strides), shape_text(shape)));
  }
  LazyTensor tensor{.dtype = dtype};
  if (*count > 0) {
    const std::uint64_t bytes = static_cast<std::uint64_t>(*span) * element_size(dtype);
    if (!fits_within(offset, bytes, storage->size())) {
      return refuse(ErrorKind::corrupt,
                    fmt::format("its storage is too short: it needs {} bytes at offset {}, and the "
                                "storage has {}",
                                bytes, offset, storage->size()));
    }
    // An axis of extent 1 may carry any stride; zero keeps later arithmetic from overflowing.
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) strides[axis] = 0;
    }
    tensor.pieces.push_back(
        {std::move(storage), dtype, encoding, false, offset, std::move(strides)});
  }
  tensor.shape = std::move(shape);
  return tensor;
}

LazyTensor dense_tensor(StoragePtr storage, DType dtype, Dims shape, std::uint64_t offset,
                        Encoding encoding) {
  Dims strides = checked_numel(shape) ? row_major_strides(shape) : Dims{};
  return strided_tensor(std::move(storage), dtype, std::move(shape), std::move(strides), offset,
                        encoding);
}

LazyTensor lazy_tensor(const Buffer& buffer) {
  Dims strides = validated_strides(buffer.shape, buffer.strides);
  const std::uint64_t bytes = span_bytes(buffer.dtype, buffer.shape, strides);
  if (bytes > 0 && buffer.data == nullptr) {
    fail(ErrorKind::invalid_argument, "a buffer of shape {} has no data", shape_text(buffer.shape));
  }
  return strided_tensor(buffer.device ? device_storage(buffer.device, buffer.data, bytes)
                                      : memory_storage(borrowed(buffer.data), bytes),
                        buffer.dtype, buffer.shape, std::move(strides));
}

LazyTensor lazy_tensor(const TensorView& view) {
  const std::shared_ptr<const void> data(std::make_shared<TensorView>(view), view.data());
  return strided_tensor(
      memory_storage(data, span_bytes(view.dtype(), view.shape(), view.strides())), view.dtype(),
      view.shape(), view.strides());
}

bool are_tied(const LazyTensor& a, const LazyTensor& b) {
  const auto are_alike = [](const Piece& x, const Piece& y) {
    return x.offset == y.offset && x.dtype == y.dtype && x.encoding == y.encoding &&
           x.strides == y.strides &&
           (x.box && y.box ? x.box->origin == y.box->origin && x.box->extents == y.box->extents
                           : !x.box && !y.box) &&
           have_same_values(*x.storage, *y.storage);
  };
  return !a.pieces.empty() && a.dtype == b.dtype && a.shape == b.shape &&
         std::ranges::equal(a.pieces, b.pieces, are_alike);
}

std::size_t tie_hash(const LazyTensor& tensor) {
  if (tensor.pieces.empty()) return std::hash<const void*>{}(&tensor);
  const Piece& first = tensor.pieces[0];
  std::size_t hash = values_hash(*first.storage) * 31 + first.offset;
  for (const std::int64_t extent : tensor.shape) hash = hash * 31 + extent;
  for (const std::int64_t stride : first.strides) hash = hash * 31 + stride;
  return hash;
}

std::string file_of(const LazyTensor& tensor) {
  if (tensor.failed_in) return *tensor.failed_in;
  const Source* source = file_behind(tensor);
  return source == nullptr ? std::string() : source->name();
}

void ReadBudget::admit(std::string_view name, const LazyTensor& tensor) {
  if (tensor.failure) {
    const std::string file = file_of(tensor);
    rethrow_in(file.empty() ? printable(name) : file + ": " + printable(name), *tensor.failure);
  }
  constexpr auto kUnlimited = std::numeric_limits<std::uint64_t>::max();
  if (tensor.expansion_limit == kUnlimited) return;
  limit_ = std::max(limit_, tensor.expansion_limit);
  total_ = checked_add(total_, tensor.nbytes()).value_or(kUnlimited);
  if (total_ > limit_) {
    fail_limit(fmt::format("{}: with its shape {}, the expanded size of {} bytes", printable(name),
                           shape_text(tensor.shape), total_),
               "expanded_bytes", limit_);
  }
}

}  // namespace statedict::detail
