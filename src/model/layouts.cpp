#include "model/layouts.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/blocks.hpp"
#include "tensor/derived.hpp"
#include "tensor/part.hpp"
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
    if (layout.step == Layout::Step::blocks) continue;
    if (layout.step == Layout::Step::part) {
      const Extents both = layout.argument;
      tensor = as_part_of(tensor, both.first(both.size() / 2), both.last(both.size() / 2));
      continue;
    }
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

LazyTensor as_stored(const LazyTensor& tensor, bool as_bytes) {
  if (comes_from_blocks(tensor)) {
    if (std::optional<LazyTensor> blocks = blocks_of(tensor)) return *std::move(blocks);
    fail(ErrorKind::mismatch,
         "the model takes blocks, and a transform has cut, reordered or decoded them");
  }
  if (!as_bytes || tensor.dtype == DType::uint8) return tensor;
  Dims shape = tensor.shape.empty() ? Dims{1} : tensor.shape;
  shape.back() *= static_cast<std::int64_t>(element_size(tensor.dtype));
  const auto copy = [](KernelInputs& in, std::int64_t first, std::int64_t count, void* out) {
    const auto size = static_cast<std::int64_t>(element_size(in[0].dtype));
    in.read_into(0, first / size, count / size, in[0].dtype, out);
  };
  return derived_tensor(DType::uint8, std::move(shape),
                        {"bytes",
                         {std::make_shared<LazyTensor>(tensor)},
                         copy,
                         static_cast<std::int64_t>(element_size(tensor.dtype))});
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
    } else if (layout.step == Layout::Step::reshape) {
      tensor = reshape(tensor, folded(tensor.shape, shape_in_file(shape, layouts.first(count))));
    } else if (layout.step == Layout::Step::part) {
      tensor = box_of(tensor, Extents(layout.argument).last(tensor.shape.size()),
                      shape_in_file(shape, layouts.first(count)).value());
    }
  }
  if (!accepts(shape, tensor.shape)) {
    fail(ErrorKind::mismatch, "its layout gives {}, which the field cannot take",
         shape_text(tensor.shape));
  }
  return tensor;
}

}  // namespace statedict::detail
