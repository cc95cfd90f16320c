// What identifies a checkpoint's contents. docs/stored-formats.md specifies it.
#pragma once

#include <deque>

#include "base/xxh3.hpp"
#include "statedict/checkpoint.hpp"
#include "tensor/tie_table.hpp"
#include "transfer/transfer.hpp"

namespace statedict::detail {

/// One for each chunk of a tensor.
using ChunkHashes = std::vector<Hash>;

/// The hashes of a checkpoint's tensors, which must outlive it. Tied tensors share theirs.
class HashTable {
 public:
  /// Makes room for a tensor's hashes, for the caller to fill in. Null if it has them already.
  ChunkHashes* add(const LazyTensor& tensor);
  [[nodiscard]] const ChunkHashes& of(const LazyTensor& tensor) const {
    return *places_.at(&tensor);
  }

  /// Takes over the hashes of tensors that come from a delta, since they are checked when read.
  void add_known(const Checkpoint& checkpoint);
  /// Queues the reading of the tensors that it still lacks.
  void add_rest(const Checkpoint& checkpoint, Transfer& transfer);

  /// 32 hexadecimal digits, once all of the checkpoint's hashes are filled in.
  [[nodiscard]] std::string digest(const Checkpoint& checkpoint) const;

 private:
  TieTable<const ChunkHashes*> places_;
  std::deque<ChunkHashes> hashes_;
};

/// Reads every tensor.
std::string digest_of(const Checkpoint& checkpoint, TransferOptions options = {});

}  // namespace statedict::detail
