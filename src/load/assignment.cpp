#include "load/assignment.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "load/ties.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

Accepted accepted_by(const Pairing& pairing) {
  const FieldType& type = *pairing.field.type;
  if (type.buffer == nullptr || (pairing.empty && type.dynamic)) return std::nullopt;
  Dims shape = pairing.buffer.shape;
  if (pairing.empty) std::ranges::replace(shape, 0, kAnyExtent);
  return shape;
}

std::string accepted_text(const Shape& shape) {
  std::string text = shape_text(shape);
  for (std::size_t at = 0; (at = text.find("-1")) != std::string::npos;) text.replace(at, 2, "any");
  return text;
}

std::string shape_cure(const Pairing& pairing, const Shape& wanted, const Shape& found) {
  if (wanted.size() == found.size() && wanted.size() >= 2) {
    Shape swapped = found;
    std::iter_swap(swapped.end() - 2, swapped.end() - 1);
    if (accepts(wanted, swapped)) {
      return pairing.field.layouts.empty() ? "; declare the field as transposed(...)?"
                                           : "; is the field's layout right?";
    }
    if (std::ranges::is_permutation(wanted, found)) return "; declare the field as permuted(...)?";
  }
  const bool could_hold =
      pairing.empty ? wanted.size() != found.size() : checked_numel(wanted) == checked_numel(found);
  return could_hold ? "; declare the field as shaped(...)?" : "";
}

void pair_text(Pairing& pairing, const Value& value) {
  const auto* bytes = value.get<Bytes>();
  pairing.text = bytes != nullptr ? &bytes->data : value.get<std::string>();
  if (pairing.text == nullptr) {
    fail(ErrorKind::mismatch, "the model has a string, the file {}", repr(value, 60));
  }
}

}  // namespace

Pairing unpaired(std::string name, Field field) {
  Pairing pairing{std::move(name), std::move(field), nullptr};
  const FieldType& type = *pairing.field.type;
  try {
    if (type.buffer != nullptr) pairing.buffer = type.buffer(pairing.field.object);
  } catch (const Error& error) {
    rethrow_in(printable(pairing.name), error);
  }
  pairing.empty = type.resize != nullptr && type.create != nullptr &&
                  std::ranges::count(pairing.buffer.shape, 0) > 0;
  // Such a field's shape says nothing, and a large map has many.
  if (pairing.empty && type.dynamic) pairing.buffer.shape = Shape();
  return pairing;
}

Missing missing(Pairing pairing) {
  Accepted shape = shape_in_file(accepted_by(pairing), pairing.field.layouts);
  Footprint footprint = footprint_of(pairing);
  return {std::move(pairing.name), std::move(shape), std::move(footprint)};
}

void pair_with(Pairing& pairing, const Item& item) {
  const FieldType& type = *pairing.field.type;
  const Value& value = *item.leaf->value;
  if (type.kind == FieldKind::text) return pair_text(pairing, value);
  pairing.tensor = item.tensor ? item.tensor : as_tensor(value);
  if (!pairing.tensor) {
    fail(ErrorKind::mismatch, "the model has a {}, the file {}",
         type.kind == FieldKind::number ? "number" : "tensor", repr(value, 60));
  }
  if (pairing.tensor->failure) return;
  // Old files keep a counter as a tensor of shape [1].
  if (type.kind == FieldKind::number && pairing.field.layouts.empty() &&
      pairing.tensor->shape == Dims{1}) {
    pairing.tensor = std::make_shared<LazyTensor>(reshape(*pairing.tensor, {}));
  }

  const LazyTensor& tensor = *pairing.tensor;
  const Accepted own = accepted_by(pairing);
  const Accepted wanted = shape_in_file(own, pairing.field.layouts);
  if (!accepts(wanted, tensor.shape)) {
    fail(ErrorKind::mismatch, "the model has {}, the file {}{}", accepted_text(*wanted),
         shape_text(tensor.shape), shape_cure(pairing, *wanted, tensor.shape));
  }
  if (own && !is_convertible(tensor.dtype, pairing.buffer.dtype)) {
    fail(ErrorKind::mismatch, "the model has {}, the file {}, which does not convert to it",
         to_string(pairing.buffer.dtype), to_string(tensor.dtype));
  }
  if (!pairing.field.layouts.empty()) {
    pairing.tensor =
        std::make_shared<LazyTensor>(to_field_layout(tensor, pairing.field.layouts, own));
  }
}

}  // namespace statedict::detail
