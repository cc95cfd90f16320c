#include "snapshot/pack.hpp"

#include "base/fail.hpp"
#include "base/memory.hpp"
#include "transfer/transfer.hpp"
#include "tree/clone.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {

Packing::Packing(Checkpoint source) : source_(std::move(source)) {
  const std::span<const Leaf> leaves = Internal::subtree(source_).names().leaves;
  parts_.reserve(leaves.size());
  indices_.reserve(leaves.size());
  ReadBudget budget;
  for (const Leaf& leaf : leaves) {
    const auto* node = leaf.value->get<TensorValue>();
    if (node == nullptr) continue;
    const TensorPtr& tensor = node->tensor;
    if (!indices_.try_emplace(tensor.get(), parts_.size()).second) continue;
    budget.admit(leaf.name, *tensor);
    parts_.push_back({leaf.name, tensor, bytes_});
    bytes_ = round_up(bytes_ + tensor->nbytes(), kCacheLine);
    if (!std::in_range<std::int64_t>(bytes_)) fail(ErrorKind::limit, "the tensors are too large");
  }
}

std::size_t Packing::index_of(const LazyTensor& tensor) const {
  const auto found = indices_.find(&tensor);
  if (found != indices_.end()) return found->second;
  fail(ErrorKind::unsupported, "it has a tensor without a name, such as a dict's key");
}

void Packing::copy_to(std::byte* block) const {
  Transfer transfer;
  transfer.reserve(parts_.size());
  for (const auto& [name, tensor, offset] : parts_) {
    transfer.copy(name, tensor, {block + offset, tensor->dtype, tensor->shape});
  }
  transfer.run();
}

Checkpoint pack(const Checkpoint& source, std::string name, const Allocator& allocator) {
  const Subtree& subtree = Internal::subtree(source);
  const auto tree = std::make_shared<Tree>();
  tree->format = "memory";
  tree->name = std::move(name);
  tree->limits = subtree.tree->limits;
  tree->metadata = subtree.tree->metadata;

  const Packing packing(source);
  const std::shared_ptr<std::byte> block = allocator(packing.bytes());
  packing.copy_to(block.get());
  const StoragePtr storage = memory_storage(block, packing.bytes());
  const Value* const root = clone(*subtree.root, *tree, [&](const TensorPtr& tensor) {
    const std::uint64_t offset = packing.parts()[packing.index_of(*tensor)].offset;
    return tree->share(dense_tensor(storage, tensor->dtype, tensor->shape, offset));
  });
  return Internal::checkpoint(tree, root);
}

}  // namespace statedict::detail
