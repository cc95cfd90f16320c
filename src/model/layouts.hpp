// Goes between how a field holds a tensor and how files hold it.
#pragma once

#include <optional>
#include <span>

#include "statedict/detail/field.hpp"
#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

/// In a shape that a field accepts, an extent that the file decides.
inline constexpr std::int64_t kAnyExtent = -1;

/// The shapes that a field accepts; nullopt for any.
using Accepted = std::optional<Dims>;

/// From the field's layout to the file's. Throws `ErrorKind::mismatch`.
LazyTensor to_file_layout(LazyTensor tensor, std::span<const Layout> layouts);

/// What a field that accepts `shape` expects in a file. Throws `ErrorKind::mismatch`.
Accepted shape_in_file(Accepted shape, std::span<const Layout> layouts);

bool accepts(const Accepted& accepted, Extents shape);

/// From the file's layout to that of a field that accepts `shape`, once `shape_in_file` has
/// accepted the tensor. Throws `ErrorKind::mismatch`.
LazyTensor to_field_layout(LazyTensor tensor, std::span<const Layout> layouts,
                           const Accepted& shape);

/// What the layout `blocks` takes: the tensor's blocks if it has any, and else its values or their
/// bytes. Throws `ErrorKind::mismatch`.
LazyTensor as_stored(const LazyTensor& tensor, bool as_bytes);

}  // namespace statedict::detail
