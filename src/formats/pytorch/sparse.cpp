#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "formats/pytorch/objects.hpp"
#include "formats/pytorch/tensors.hpp"
#include "ops/densify.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

struct SparseLayout {
  std::string_view name;
  std::uint64_t number;  // What LibTorch writes instead.
  bool compressed;
  bool by_column;
  bool blocked;
};

constexpr auto kLayouts = std::to_array<SparseLayout>({
    {"torch.sparse_coo", 1, false, false, false},
    {"torch.sparse_csr", 2, true, false, false},
    {"torch.sparse_csc", 4, true, true, false},
    {"torch.sparse_bsr", 5, true, false, true},
    {"torch.sparse_bsc", 6, true, true, true},
});

const SparseLayout* find_layout(const Value& value) {
  const auto* name = value.get<String>();
  const auto* const found = std::ranges::find_if(kLayouts, [&](const SparseLayout& layout) {
    return name != nullptr ? *name == layout.name : as_count(value) == layout.number;
  });
  return found == kLayouts.end() ? nullptr : found;
}

// `fields` are the starts of a compressed layout, the indices and the values.
Value dense_form(const SparseLayout& layout, const Shape& shape,
                 std::span<const Value* const> fields, Lowering& lowering) {
  // The parts are named after the methods that give them in Python.
  const std::array<const char*, 3> names = {layout.by_column ? "ccol_indices" : "crow_indices",
                                            !layout.compressed ? "indices"
                                            : layout.by_column ? "row_indices"
                                                               : "col_indices",
                                            "values"};
  std::array<TensorPtr, 3> tensors;
  Dict parts;
  for (std::size_t i = names.size() - fields.size(); const Value* field : fields) {
    tensors[i] = stored_tensor(*field);
    if (!tensors[i]) {
      const auto* node = field->get<TensorValue>();
      const bool failed = node != nullptr && node->tensor->failure;
      return lowering.node(unreadable_tensor(
          DType::bits8, shape, failed ? node->tensor->failure->kind() : ErrorKind::corrupt,
          failed ? node->tensor->failure->what()
                 : fmt::format("its sparse {} are {}", names[i], repr(*field, 80))));
    }
    parts.items.emplace_back(lowering.tree().add(std::string(names[i++])), field);
  }
  return lowering.node(
      densify({shape, tensors[2], tensors[1], tensors[0], layout.by_column, layout.blocked}),
      lowering.tree().add(std::move(parts)));
}

}  // namespace

// Python writes (layout, (parts..., shape[, is_coalesced])), and LibTorch
// (layout, shape, requires_grad, parts..., hooks).
std::optional<Value> lower_sparse(const Object& call, Lowering& lowering) {
  const std::span<const Value* const> arguments = call.arguments;
  if (call.class_name != "torch._utils._rebuild_sparse_tensor" &&
      call.class_name != "torch._utils._rebuild_sparse_csr_tensor") {
    return std::nullopt;
  }
  const SparseLayout* const layout = arguments.size() < 2 ? nullptr : find_layout(*arguments[0]);
  if (layout == nullptr) return std::nullopt;
  const std::size_t count = layout->compressed ? 3 : 2;
  const bool from_python = arguments.size() == 2;
  const auto fields = from_python ? items_of(arguments[1]) : arguments.subspan(3);
  if (fields.size() <= count) return malformed(call, lowering);
  const std::optional<Shape> shape = as_shape(from_python ? *fields[count] : *arguments[1]);
  if (!shape) return malformed(call, lowering);
  return dense_form(*layout, *shape, fields.first(count), lowering);
}

}  // namespace statedict::detail
