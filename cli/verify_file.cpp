#include "verify_file.hpp"

#include <fmt/core.h>

#include <deque>
#include <unordered_set>

#include "base/text.hpp"
#include "statistics.hpp"
#include "tensor/derived.hpp"
#include "tensor/dtype.hpp"
#include "tree/hidden.hpp"
#include "tree/subtree.hpp"

namespace statedict::cli {
namespace {

using namespace detail;

struct Stored {
  std::string name;
  TensorPtr tensor;
};

// A sparse or quantized tensor is stored as its parts, and its dense form may be far larger.
std::vector<Stored> stored_tensors(const Names& names, const Limits& limits) {
  std::vector<Stored> tensors;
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
void add_source_tensors(const Tree& tree, std::vector<Stored>& tensors) {
  for (const auto& [file, root] : tree.source_roots) {
    for (Stored& one : stored_tensors(name_values(*root, tree.limits, Leaves::all), tree.limits)) {
      // A DTensor has no values in one rank's file, and its shard is among the hidden tensors.
      if (one.tensor->failure && one.tensor->failure->kind() == ErrorKind::unsupported) continue;
      tensors.push_back({file.empty() ? one.name : one.name + " in " + file, one.tensor});
    }
  }
}

struct Coverage {
  std::uint64_t bytes = 0;
  std::uint64_t checked_bytes = 0;
};

Coverage coverage_of(const std::vector<Stored>& tensors) {
  Coverage coverage;
  std::unordered_set<const Storage*> seen(tensors.size());
  for (const Stored& stored : tensors) {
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

std::string verdict(const Coverage& coverage, bool no_verify) {
  if (no_verify) return paint(Style::warning, "checksums were not checked (--no-verify)");
  if (coverage.bytes == 0) return "there is no tensor data to check";
  if (coverage.checked_bytes == coverage.bytes) return paint(Style::good, "all checksums match");
  if (coverage.checked_bytes == 0) {
    return paint(Style::warning, "the tensors have no checksums, so damage would go unseen");
  }
  return paint(Style::warning, fmt::format("the checksums match, but {} have none of their own",
                                           size_text(coverage.bytes - coverage.checked_bytes)));
}

}  // namespace

Verification verification(const Checkpoint& checkpoint, const InputArguments& input, bool finite) {
  const Subtree& subtree = Internal::subtree(checkpoint);
  std::vector<Stored> tensors = stored_tensors(subtree.names(), subtree.tree->limits);
  const std::size_t own_count = tensors.size();
  if (subtree.path.empty()) add_source_tensors(*subtree.tree, tensors);
  ProgressBar progress("verifying");
  Transfer transfer(transfer_options(input, progress));
  std::deque<StatisticsCollector> collectors(finite ? own_count : 0);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const auto& [name, tensor] = tensors[i];
    transfer.verify(name, tensor);
    if (i >= collectors.size() || (!is_floating(tensor->dtype) && !is_complex(tensor->dtype)))
      continue;
    const DType wide = statistics_type(tensor->dtype);
    transfer.stream(name, tensor, wide,
                    [&own = collectors[i], wide](const Chunk& chunk) { own.add(chunk, wide); });
  }
  transfer.run();
  const Coverage coverage = coverage_of(tensors);
  Verification result{
      fmt::format("{}: read {} ({}); {}\n", subtree.description(),
                  quantity_text(checkpoint.entries().size(), "tensor"), size_text(coverage.bytes),
                  verdict(coverage, !input.open.verify_checksums)),
      coverage.bytes, input.open.verify_checksums ? coverage.checked_bytes : 0};
  for (std::size_t i = 0; i < collectors.size(); ++i) {
    const Statistics found = collectors[i].value();
    if (found.nans + found.infinities == 0) continue;
    result.non_finite.push_back({tensors[i].name, found.nans, found.infinities});
    result.text +=
        fmt::format("  {}: {} NaN, {} infinite\n", paint(Style::bad, printable(tensors[i].name)),
                    found.nans, found.infinities);
  }
  return result;
}

}  // namespace statedict::cli
