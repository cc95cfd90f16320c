#include "snapshot/pack.hpp"

#include "base/fail.hpp"
#include "base/memory.hpp"
#include "ops/block_types.hpp"
#include "tensor/part.hpp"
#include "tensor/views.hpp"
#include "transfer/transfer.hpp"
#include "tree/clone.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {

namespace {

TensorPtr whole_blocks(const LazyTensor& tensor) {
  if (block_form(tensor).type == nullptr || tensor.dtype != DType::float32) return nullptr;
  std::optional<LazyTensor> blocks = blocks_of(tensor);
  if (!blocks && tensor.is_one_run()) blocks = blocks_of(reshape(tensor, {-1}));
  return blocks ? std::make_shared<LazyTensor>(*std::move(blocks)) : nullptr;
}

// What a copy keeps in place of the tensor's values: its blocks, or this rank's part. Else null.
TensorPtr kept_form(const LazyTensor& tensor) {
  std::optional<OwnPart> part = own_part(tensor);
  return part ? shared(std::move(part->tensor)) : whole_blocks(tensor);
}

}  // namespace

Packing::Packing(Checkpoint source, Form form) : source_(std::move(source)), form_(form) {
  const std::span<const Leaf> leaves = Internal::subtree(source_).names().leaves;
  parts_.reserve(leaves.size());
  indices_.reserve(leaves.size());
  for (const Leaf& leaf : leaves) {
    if (const auto* node = leaf.value->get<TensorValue>()) add(leaf.name, node->tensor);
  }
}

std::uint64_t Packing::add(std::string_view name, const TensorPtr& tensor) {
  const auto [known, is_new] = indices_.try_emplace(tensor.get(), parts_.size());
  if (!is_new) return parts_[known->second].offset;
  const TensorPtr blocks = form_ == Form::blocks ? kept_form(*tensor) : nullptr;
  const LazyTensor& packed =
      *parts_.emplace_back(Part{name, blocks ? blocks : tensor, bytes_}).tensor;
  budget_.admit(name, packed);
  bytes_ = round_up(bytes_ + packed.nbytes(), kCacheLine);
  if (!std::in_range<std::int64_t>(bytes_)) fail(ErrorKind::limit, "the tensors are too large");
  return parts_.back().offset;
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
    transfer.copy(name, tensor, block + offset, tensor->dtype);
  }
  transfer.run();
}

Checkpoint pack(const Checkpoint& source, std::string name, const Allocator& allocator) {
  const Subtree& subtree = Internal::subtree(source);
  const auto tree = std::make_shared<Tree>();
  tree->format = "memory";
  tree->name = std::move(name);
  tree->limits = subtree.tree->limits;
  tree->take_origin(*subtree.tree);
  tree->notes = subtree.tree->notes;

  Packing packing(source, Packing::Form::blocks);
  const Clone copy = clone(*subtree.root, *tree);
  // Some have no name, such as a module's other buffers. Only those can be unreadable by now.
  std::vector<std::uint64_t> offsets;
  offsets.reserve(copy.tensors.size());
  for (const TensorValue* node : copy.tensors) {
    offsets.push_back(node->tensor->failure ? 0
                                            : packing.add("a tensor without a name", node->tensor));
  }
  const std::shared_ptr<std::byte> block = allocator(packing.bytes());
  packing.copy_to(block.get());
  const StoragePtr storage = memory_storage(block, packing.bytes());
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    const LazyTensor& old = *copy.tensors[i]->tensor;
    const TensorPtr kept = kept_form(old);
    const LazyTensor& form = kept ? *kept : old;
    LazyTensor packed =
        old.failure ? old : dense_tensor(storage, form.dtype, form.shape, offsets[i]);
    if (const std::optional<OwnPart> part = own_part(old)) {
      packed = as_part_of(packed, old.shape, part->origin);
    } else if (kept) {
      packed = dequantize_blocks(block_form(old), packed, old.shape);
    }
    packed.pytorch_strides = old.pytorch_strides;
    copy.tensors[i]->tensor = tree->share(std::move(packed));
  }
  return Internal::checkpoint(tree, copy.root);
}

}  // namespace statedict::detail
