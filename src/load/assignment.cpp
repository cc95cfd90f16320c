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

std::string shape_cure(const Assignment& assignment, const Layouts& layouts, const Shape& wanted,
                       const Shape& found) {
  if (wanted.size() == found.size() && wanted.size() >= 2) {
    Shape swapped = found;
    std::iter_swap(swapped.end() - 2, swapped.end() - 1);
    if (accepts(wanted, swapped)) {
      return layouts.empty() ? "; declare the field as transposed(...)?"
                             : "; is the field's layout right?";
    }
    if (std::ranges::is_permutation(wanted, found)) return "; declare the field as permuted(...)?";
  }
  const bool could_hold = assignment.takes_shape ? wanted.size() != found.size()
                                                 : checked_numel(wanted) == checked_numel(found);
  return could_hold ? "; declare the field as shaped(...)?" : "";
}

}  // namespace

Assignment unassigned(std::string_view name, const Field& field) {
  Assignment assignment{field.object, field.type};
  const FieldType& type = *field.type;
  assignment.is_new_tensor = type.dynamic && type.identify(field.object) == type_id<Tensor>() &&
                             static_cast<Tensor*>(field.object)->empty();
  try {
    if (type.buffer != nullptr && !assignment.is_new_tensor)
      assignment.details().memory = type.buffer(field.object);
  } catch (const Error& error) {
    rethrow_in(printable(name), error);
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
  if (assignment.takes_dtype) assignment.rare = nullptr;
  return assignment;
}

Missing missing(std::string name, const Assignment& assignment, const Layouts& layouts) {
  return {std::move(name), shape_in_file(accepted_by(assignment), layouts),
          footprint_of(assignment)};
}

void assign(Assignment& assignment, const Item& item, const Layouts& layouts) {
  const FieldType& type = *assignment.type;
  const auto fail_kind = [&](std::string_view kind) {
    fail(ErrorKind::mismatch, "the model has a {}, the file {}", kind, repr(*item.leaf->value, 60));
  };
  const auto change = [&](LazyTensor tensor) {
    assignment.details().tensor = shared(std::move(tensor));
  };
  assignment.item = &item;
  if (assignment.target == Target::text) {
    if (item.tensor || !text_or_bytes(*item.leaf->value)) fail_kind("string");
    return;
  }
  if (!item.tensor) assignment.details().tensor = as_tensor(*item.leaf->value);
  if (!assignment.tensor()) fail_kind(type.kind == FieldKind::number ? "number" : "tensor");
  if (assignment.tensor()->failure) return;
  // Old files keep a counter as a tensor of shape [1].
  if (type.kind == FieldKind::number && layouts.empty() && assignment.tensor()->shape == Dims{1})
    change(reshape(*assignment.tensor(), {}));

  if (as_blocks({assignment.object, &type}) != nullptr) {
    const LazyTensor values = to_field_layout(*assignment.tensor(), layouts, {});
    assignment.details().blocks = block_form(values).type;
    return change(as_stored(values, false));
  }
  if (assignment.takes_dtype && layouts.empty()) return;
  const Accepted own = accepted_by(assignment);
  if (std::ranges::count(layouts, Layout::Step::blocks, &Layout::step) > 0) {
    const LazyTensor stored =
        as_stored(*assignment.tensor(), own && assignment.buffer().dtype == DType::uint8);
    change(own && own->size() == 1 ? reshape(stored, {stored.numel()}) : stored);
  }
  const LazyTensor& tensor = *assignment.tensor();
  const Accepted wanted = shape_in_file(own, layouts);
  if (!accepts(wanted, tensor.shape)) {
    fail(ErrorKind::mismatch, "the model has {}, the file {}{}", accepted_text(*wanted),
         shape_text(tensor.shape), shape_cure(assignment, layouts, *wanted, tensor.shape));
  }
  if (own && !is_convertible(tensor.dtype, assignment.buffer().dtype)) {
    fail(ErrorKind::mismatch, "the model has {}, the file {}, which does not convert to it",
         to_string(assignment.buffer().dtype), to_string(tensor.dtype));
  }
  if (!layouts.empty()) change(to_field_layout(tensor, layouts, own));
}

}  // namespace statedict::detail
