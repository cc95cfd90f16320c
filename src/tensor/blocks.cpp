#include "tensor/blocks.hpp"

#include "tensor/derived.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

BlockForm form_of(const Piece& piece) {
  const DerivedStorage* const derived = piece.storage->as_derived();
  return derived != nullptr ? derived->derivation().blocks : BlockForm{};
}

}  // namespace

BlockForm block_form(const LazyTensor& tensor) {
  BlockForm form = tensor.pieces.empty() ? BlockForm{} : form_of(tensor.pieces[0]);
  for (const Piece& piece : tensor.pieces) {
    if (form_of(piece).type != form.type) return {};
  }
  return form;
}

std::optional<LazyTensor> blocks_of(const LazyTensor& tensor) {
  const BlockType* const type = block_form(tensor).type;
  if (type == nullptr || tensor.shape.empty()) return std::nullopt;
  bool is_whole = true;
  const auto to_bytes = [&](std::int64_t& values) {
    is_whole = is_whole && values % type->values == 0;
    values = values / type->values * type->bytes;
  };
  LazyTensor blocks{
      .dtype = DType::uint8, .shape = tensor.shape, .expansion_limit = tensor.expansion_limit};
  to_bytes(blocks.shape.back());
  for (Piece piece : tensor.pieces) {
    // `dequantize_blocks` sees to it that the input is one run.
    const Piece& stored = piece.storage->as_derived()->inputs()[0]->pieces[0];
    auto first = static_cast<std::int64_t>(piece.offset / sizeof(float));
    to_bytes(first);
    for (std::size_t axis = 0; axis + 1 < piece.strides.size(); ++axis) {
      to_bytes(piece.strides[axis]);
    }
    if (piece.box) {
      to_bytes(piece.box->origin.back());
      to_bytes(piece.box->extents.back());
    }
    if (!is_whole || piece.strides.back() != 1) return std::nullopt;
    piece.offset = stored.offset + first;
    piece.storage = stored.storage;
    piece.dtype = DType::uint8;
    blocks.pieces.push_back(std::move(piece));
  }
  return blocks;
}

std::optional<LazyTensor> reshaped_blocks(const LazyTensor& tensor, Dims shape) {
  const std::optional<LazyTensor> blocks =
      tensor.dtype == DType::float32 ? blocks_of(tensor) : std::nullopt;
  if (!blocks) return std::nullopt;
  Derivation decoding = tensor.pieces[0].storage->as_derived()->derivation();
  decoding.inputs = {shared(reshape(*blocks, {-1}))};
  return derived_tensor(DType::float32, std::move(shape), std::move(decoding));
}

LazyTensor without_blocks(const LazyTensor& tensor) {
  if (block_form(tensor).type == nullptr) return tensor;
  LazyTensor released = tensor;
  for (Piece& piece : released.pieces) {
    if (!form_of(piece).was_asked_for) continue;
    Derivation decoding = piece.storage->as_derived()->derivation();
    decoding.blocks.was_asked_for = false;
    const auto count = static_cast<std::int64_t>(piece.storage->size() / sizeof(float));
    piece.storage = std::make_shared<DerivedStorage>(DType::float32, count, std::move(decoding));
  }
  return flattened(released, tensor.shape);
}

bool comes_from_blocks(const LazyTensor& tensor) {
  return !tensor.is_stored() && any_storage(tensor, [](const Storage& storage) {
    return storage.as_derived() != nullptr &&
           storage.as_derived()->derivation().blocks.type != nullptr;
  });
}

std::uint64_t stored_bytes(const LazyTensor& tensor) {
  const BlockType* const type = block_form(tensor).type;
  return type != nullptr ? tensor.numel() / type->values * type->bytes : tensor.nbytes();
}

}  // namespace statedict::detail
