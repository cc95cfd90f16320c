#include "load/verify.hpp"

#include <fmt/core.h>

#include <unordered_set>

#include "base/text.hpp"
#include "tensor/derived.hpp"
#include "tree/hidden.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

struct StoredTensor {
  std::string name;
  TensorPtr tensor;
};

// A sparse or quantized tensor is stored as its parts, and its dense form may be far larger.
std::vector<StoredTensor> tensors_as_stored(const Names& names, const Limits& limits) {
  std::vector<StoredTensor> tensors;
  for (const Leaf& leaf : names.leaves) {
    const auto* node = leaf.value->get<TensorValue>();
    if (node == nullptr || (node->parts != nullptr && !node->tensor->failure)) continue;
    tensors.push_back({std::string(leaf.name), node->tensor});
  }
  for (HiddenTensor& hidden : find_hidden(names, limits)) {
    // Damage counts wherever it is, but a module may well hide a tensor that has no values.
    if (!hidden.value->is<TensorValue>()) continue;
    const TensorPtr& tensor = hidden.value->get<TensorValue>()->tensor;
    if (tensor->failure && tensor->failure->kind() == ErrorKind::unsupported) continue;
    tensors.push_back({std::move(hidden.name), tensor});
  }
  return tensors;
}

// All that the ranks' files store, whether or not the joined tensors use it.
void add_source_tensors(const Tree& tree, std::vector<StoredTensor>& tensors) {
  for (const auto& [file, root] : tree.source_roots) {
    for (StoredTensor& one :
         tensors_as_stored(name_values(*root, tree.limits, Leaves::all), tree.limits)) {
      // A DTensor has no values in one rank's file, and its shard is among the hidden tensors.
      if (one.tensor->failure && one.tensor->failure->kind() == ErrorKind::unsupported) continue;
      tensors.push_back({file.empty() ? one.name : one.name + " in " + file, one.tensor});
    }
  }
}

Coverage coverage_of(const std::vector<StoredTensor>& tensors) {
  Coverage coverage;
  std::unordered_set<const Storage*> seen(tensors.size());
  for (const StoredTensor& stored : tensors) {
    for (const Piece& piece : stored.tensor->pieces) {
      for_each_origin(piece.storage, [&](const StoragePtr& storage) {
        if (!seen.insert(storage.get()).second) return;
        coverage.bytes += storage->size();
        // An origin that is derived checks itself.
        if (storage->checksum() || storage->as_derived() != nullptr)
          coverage.checked_bytes += storage->size();
      });
    }
  }
  return coverage;
}

}  // namespace

Coverage verify_stored(const Checkpoint& checkpoint, TransferOptions options, bool keeps) {
  const Subtree& subtree = Internal::subtree(checkpoint);
  std::vector<StoredTensor> tensors = tensors_as_stored(subtree.names(), subtree.tree->limits);
  if (subtree.path.empty()) add_source_tensors(*subtree.tree, tensors);
  Transfer transfer(std::move(options));
  for (const auto& [name, tensor] : tensors) transfer.verify(name, tensor, keeps);
  transfer.run();
  return coverage_of(tensors);
}

std::string coverage_text(const Coverage& coverage) {
  if (coverage.bytes == 0) return "there is no tensor data to check";
  if (coverage.checked_bytes == coverage.bytes) return "all checksums match";
  if (coverage.checked_bytes == 0)
    return "the tensors have no checksums, so damage would go unseen";
  return fmt::format("the checksums match, but {} have none of their own",
                     size_text(coverage.bytes - coverage.checked_bytes));
}

}  // namespace statedict::detail
