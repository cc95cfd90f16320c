#include "formats/distributed/chunk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/zstd.hpp"
#include "tensor/derived.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

TensorPtr open_chunk(const SourcePtr& item, DType dtype, const Shape& shape, const Limits& limits,
                     bool verify_checksums) {
  Tree tree;
  tree.limits = limits;
  OpenContext context{tree, verify_checksums, item->size()};
  const Value& root = *read_item(item, context);
  const auto* node = root.get<TensorValue>();
  if (node != nullptr && node->tensor->failure) throw Error(*node->tensor->failure);
  if (node == nullptr || node->tensor->dtype != dtype || node->tensor->shape != shape) {
    fail(ErrorKind::corrupt,
         "a chunk should be {} {}, and is {}; are the files from different saves?",
         to_string(dtype), shape_text(shape), repr(root, 80));
  }
  return node->tensor;
}

}  // namespace

const Value* read_item(const SourcePtr& item, OpenContext& context) {
  const Value* const root = try_read_source(item, context);
  if (root != nullptr) return root;
  fail(ErrorKind::corrupt,
       "no item starts where the metadata puts one; are the files from different saves?");
}

ItemOpener item_opener(SourcePtr stored, std::shared_ptr<Pile> pile) {
  return [stored = std::move(stored), pile = std::move(pile)](const auto& admit) {
    if (!pile) return stored;
    std::vector<Pile::Run> runs;
    zstd_stream(*stored, [&](std::span<const std::byte> piece) {
      admit(piece.size());
      runs.push_back(pile->add(piece));
    });
    return pile->joined(std::move(runs), stored->name());
  };
}

LazyTensor lazy_chunk(SourcePtr stored, ItemOpener item, DType dtype, const Shape& shape,
                      const OpenContext& context) {
  const auto open = [=, item = std::move(item), limits = context.tree.limits,
                     verify = context.verify_checksums] {
    // The tensor's own size has been admitted, and PyTorch puts only a small frame around it.
    constexpr std::uint64_t kLargestFrame = 64 << 10;
    std::uint64_t left = LazyTensor{dtype, shape}.nbytes() + kLargestFrame;
    const auto admit = [&](std::uint64_t bytes) {
      if (bytes > left) fail(ErrorKind::corrupt, "a compressed chunk is larger than its tensor");
      left -= bytes;
    };
    try {
      return open_chunk(item(admit), dtype, shape, limits, verify);
    } catch (const Error& error) {
      rethrow_in(stored->name(), error);
    }
  };
  return derived_tensor(
      dtype, shape, {.recipe = {}, .inputs = {}, .open_input = open, .file = std::move(stored)});
}

}  // namespace statedict::detail
