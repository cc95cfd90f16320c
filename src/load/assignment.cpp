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

Accepted accepted_by(const Assignment& assignment) {
  if (assignment.takes_dtype || assignment.target == Target::text) return std::nullopt;
  Dims shape = assignment.buffer().shape;
  if (assignment.takes_shape) std::ranges::replace(shape, 0, kAnyExtent);
  return shape;
}

std::string accepted_text(const Shape& shape) {
  std::string text = shape_text(shape);
  for (std::size_t at = 0; (at = text.find("-1")) != std::string::npos;) text.replace(at, 2, "any");
  return text;
}

std::string shape_cure(const Assignment& assignment, const Shape& wanted, const Shape& found) {
  if (wanted.size() == found.size() && wanted.size() >= 2) {
    Shape swapped = found;
    std::iter_swap(swapped.end() - 2, swapped.end() - 1);
    if (accepts(wanted, swapped)) {
      return assignment.field.layouts.empty() ? "; declare the field as transposed(...)?"
                                              : "; is the field's layout right?";
    }
    if (std::ranges::is_permutation(wanted, found)) return "; declare the field as permuted(...)?";
  }
  const bool could_hold = assignment.takes_shape ? wanted.size() != found.size()
                                                 : checked_numel(wanted) == checked_numel(found);
  return could_hold ? "; declare the field as shaped(...)?" : "";
}

void assign_text(Assignment& assignment, const Value& value) {
  const auto* bytes = value.get<Bytes>();
  assignment.text = bytes != nullptr ? &bytes->data : value.get<std::string>();
  if (assignment.text == nullptr) {
    fail(ErrorKind::mismatch, "the model has a string, the file {}", repr(value, 60));
  }
}

}  // namespace

Assignment unassigned(std::string name, Field field) {
  Assignment assignment{std::move(name), std::move(field), nullptr};
  const FieldType& type = *assignment.field.type;
  void* const object = assignment.field.object;
  assignment.is_new_tensor = type.dynamic && type.identify(object) == type_id<Tensor>() &&
                             static_cast<Tensor*>(object)->empty();
  try {
    if (type.buffer != nullptr && !assignment.is_new_tensor)
      assignment.memory = type.buffer(object);
  } catch (const Error& error) {
    rethrow_in(printable(assignment.name), error);
  }
  assignment.takes_shape =
      assignment.is_new_tensor || (type.resize != nullptr && type.create != nullptr &&
                                   std::ranges::count(assignment.buffer().shape, 0) > 0);
  assignment.takes_dtype = type.kind == FieldKind::view || (assignment.takes_shape && type.dynamic);
  assignment.target = type.kind == FieldKind::text   ? Target::text
                      : type.kind == FieldKind::view ? Target::view
                      : type.scatter != nullptr      ? Target::scattered
                      : assignment.takes_shape       ? Target::resized
                                                     : Target::in_place;
  if (assignment.takes_dtype) assignment.memory = nullptr;
  return assignment;
}

Missing missing(Assignment assignment) {
  Accepted shape = shape_in_file(accepted_by(assignment), assignment.field.layouts);
  Footprint footprint = footprint_of(assignment);
  return {std::move(assignment.name), std::move(shape), std::move(footprint)};
}

void assign(Assignment& assignment, const Item& item) {
  const FieldType& type = *assignment.field.type;
  const Value& value = *item.leaf->value;
  if (assignment.target == Target::text) return assign_text(assignment, value);
  assignment.tensor = item.tensor ? item.tensor : as_tensor(value);
  if (!assignment.tensor) {
    fail(ErrorKind::mismatch, "the model has a {}, the file {}",
         type.kind == FieldKind::number ? "number" : "tensor", repr(value, 60));
  }
  if (assignment.tensor->failure) return;
  // Old files keep a counter as a tensor of shape [1].
  if (type.kind == FieldKind::number && assignment.field.layouts.empty() &&
      assignment.tensor->shape == Dims{1}) {
    assignment.tensor = std::make_shared<LazyTensor>(reshape(*assignment.tensor, {}));
  }

  if (as_blocks(assignment.field) != nullptr) {
    const LazyTensor values = to_field_layout(*assignment.tensor, assignment.field.layouts, {});
    assignment.blocks = block_form(values).type;
    assignment.tensor = shared(as_stored(values, false));
    return;
  }
  const Accepted own = accepted_by(assignment);
  if (std::ranges::count(assignment.field.layouts, Layout::Step::blocks, &Layout::step) > 0) {
    const LazyTensor stored =
        as_stored(*assignment.tensor, own && assignment.buffer().dtype == DType::uint8);
    const bool is_flat = own && own->size() == 1;
    assignment.tensor =
        std::make_shared<LazyTensor>(is_flat ? reshape(stored, {stored.numel()}) : stored);
  }
  const LazyTensor& tensor = *assignment.tensor;
  const Accepted wanted = shape_in_file(own, assignment.field.layouts);
  if (!accepts(wanted, tensor.shape)) {
    fail(ErrorKind::mismatch, "the model has {}, the file {}{}", accepted_text(*wanted),
         shape_text(tensor.shape), shape_cure(assignment, *wanted, tensor.shape));
  }
  if (own && !is_convertible(tensor.dtype, assignment.buffer().dtype)) {
    fail(ErrorKind::mismatch, "the model has {}, the file {}, which does not convert to it",
         to_string(assignment.buffer().dtype), to_string(tensor.dtype));
  }
  if (!assignment.field.layouts.empty()) {
    assignment.tensor =
        std::make_shared<LazyTensor>(to_field_layout(tensor, assignment.field.layouts, own));
  }
}

}  // namespace statedict::detail
