#include "formats/distributed/chunk.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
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

LazyTensor lazy_chunk(SourcePtr item, DType dtype, const Shape& shape, const OpenContext& context) {
  const auto open = [=, limits = context.tree.limits, verify = context.verify_checksums] {
    try {
      return open_chunk(item, dtype, shape, limits, verify);
    } catch (const Error& error) {
      rethrow_in(item->name(), error);
    }
  };
  return derived_tensor(dtype, shape,
                        {.recipe = {}, .inputs = {}, .open_input = open, .file = std::move(item)});
}

}  // namespace statedict::detail
