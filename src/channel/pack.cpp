#include "channel/pack.hpp"

#include <unordered_map>

#include "core/clone.hpp"
#include "core/fail.hpp"
#include "core/internal.hpp"
#include "transfer/transfer.hpp"

namespace statedict::detail {
namespace {

constexpr std::uint64_t kCacheLine = 64;

struct TieHash {
  std::size_t operator()(const LazyTensor* tensor) const { return tie_hash(*tensor); }
};
struct Tied {
  bool operator()(const LazyTensor* a, const LazyTensor* b) const {
    return a == b || are_tied(*a, *b);
  }
};

struct Part {
  std::string_view name;
  TensorPtr source;
  std::uint64_t offset;
  std::shared_ptr<LazyTensor> copy = std::make_shared<LazyTensor>();
};

class Packer {
 public:
  explicit Packer(std::size_t tensors) : positions_(tensors) { parts_.reserve(tensors); }

  // What the tensor's copy will be, once `fill` has run.
  TensorPtr add(std::string_view name, const TensorPtr& tensor) {
    const auto [found, is_new] = positions_.try_emplace(tensor.get(), parts_.size());
    if (is_new) {
      budget_.admit(name, *tensor);
      parts_.push_back({name, tensor, bytes_});
      const auto end = checked_add(bytes_, tensor->nbytes() + kCacheLine - 1);
      if (!end) fail(ErrorKind::limit, "the tensors are too large for memory");
      bytes_ = *end / kCacheLine * kCacheLine;
    }
    return parts_[found->second].copy;
  }

  void fill(const Allocator& allocator) {
    const std::shared_ptr<std::byte> block = allocator(bytes_);
    Transfer transfer;
    for (const Part& part : parts_) {
      const LazyTensor& source = *part.source;
      std::byte* const data = block.get() + part.offset;
      transfer.copy(part.name, part.source, {data, source.dtype, source.shape});
      *part.copy =
          dense_tensor(memory_storage({block, data}, source.nbytes()), source.dtype, source.shape);
    }
    transfer.run();
  }

 private:
  ReadBudget budget_;
  std::vector<Part> parts_;
  std::unordered_map<const LazyTensor*, std::size_t, TieHash, Tied> positions_;
  std::uint64_t bytes_ = 0;
};

}  // namespace

Checkpoint pack(const Checkpoint& source, std::string name, const Allocator& allocator) {
  const Subtree& subtree = Internal::subtree(source);
  const auto tree = std::make_shared<Tree>();
  tree->format = "memory";
  tree->name = std::move(name);
  tree->limits = subtree.tree->limits;
  tree->metadata = subtree.tree->metadata;

  Packer packer(source.entries().size());
  for (const Entry& entry : source.entries()) packer.add(entry.name(), Internal::tensor(entry));
  // A tensor that serves as a dict's key is no entry.
  const Value* const root = clone(*subtree.root, *tree, [&](const TensorPtr& tensor) {
    return packer.add("a tensor without a name", tensor);
  });
  packer.fill(allocator);
  return Internal::checkpoint(tree, root);
}

}  // namespace statedict::detail
