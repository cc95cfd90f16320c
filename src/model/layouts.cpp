#include "model/layouts.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

// The shape that a field takes for the elements of `tensor`.
Shape folded(const Shape& tensor, const Accepted& field) {
  if (!field) return tensor;
  if (std::ranges::count(*field, kAnyExtent) <= 1) return *field;
  // Leading axes are kept, and the field's last one takes what is left.
  Shape shape = tensor;
  shape.resize(field->size(), 1);
  shape.back() = -1;
  return shape;
}

}  // namespace

LazyTensor to_file_layout(LazyTensor tensor, std::span<const Layout> layouts) {
  for (const Layout& layout : layouts) {
    tensor = layout.step == Layout::Step::transpose ? transpose(tensor, -2, -1)
             : layout.step == Layout::Step::permute ? permute(tensor, layout.argument)
                                                    : reshape(tensor, layout.argument);
  }
  return tensor;
}

Accepted shape_in_file(Accepted shape, std::span<const Layout> layouts) {
  for (const Layout& layout : layouts) {
    const bool known = shape && std::ranges::count(*shape, kAnyExtent) == 0;
    if (layout.step == Layout::Step::reshape && !known) {
      shape = layout.argument;
    } else if (shape) {
      shape = to_file_layout({.shape = *shape}, {&layout, 1}).shape;
    }
  }
  return shape;
}

bool accepts(const Accepted& accepted, Extents shape) {
  return !accepted || std::ranges::equal(*accepted, shape, [](std::int64_t a, std::int64_t b) {
    return a == kAnyExtent || a == b;
  });
}

LazyTensor to_field_layout(LazyTensor tensor, std::span<const Layout> layouts,
                           const Accepted& shape) {
  for (std::size_t count = layouts.size(); count-- > 0;) {
    const Layout& layout = layouts[count];
    if (layout.step == Layout::Step::transpose) {
      tensor = transpose(tensor, -2, -1);
    } else if (layout.step == Layout::Step::permute) {
      tensor = permute(tensor, inverse_order(layout.argument));
    } else {
      tensor = reshape(tensor, folded(tensor.shape, shape_in_file(shape, layouts.first(count))));
    }
  }
  if (!accepts(shape, tensor.shape)) {
    fail(ErrorKind::mismatch, "its layout gives {}, which the field cannot take",
         shape_text(tensor.shape));
  }
  return tensor;
}

}  // namespace statedict::detail
