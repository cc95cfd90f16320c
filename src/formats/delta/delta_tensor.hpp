// A tensor as one or more deltas give it: a base, and each delta's records for its chunks.
#pragma once

#include "formats/delta/digest.hpp"
#include "formats/delta/record.hpp"

namespace statedict::detail {

/// One delta's records for one tensor.
struct Layer {
  struct Record {
    std::uint64_t offset;  ///< In `data`.
    std::uint32_t size;    ///< 0 for a chunk that has not changed.
    bool is_whole;
  };

  TensorPtr data;  ///< Bytes.
  std::vector<Record> records;

  /// The chunk's record, which it reads to the coder's room.
  std::span<const std::byte> read(KernelInputs& inputs, std::size_t input, std::int64_t chunk,
                                  const RecordCoder& coder) const;
};

struct DeltaTensor {
  /// What each chunk must be in the end.
  ChunkHashes hashes;
  std::vector<std::shared_ptr<const Layer>> layers = {};  ///< The oldest first.
  /// Null if no chunk needs it, or if it lies in a subscriber's model.
  TensorPtr base = {};

  /// The data of the layers, in order. The functions below expect their inputs to start so.
  [[nodiscard]] std::vector<TensorPtr> layer_data() const;

  /// The last layer that has all of the chunk. Without one, the chunk starts from the base's.
  [[nodiscard]] std::optional<std::size_t> whole_layer(std::int64_t chunk) const;
  [[nodiscard]] bool needs_base() const;
  [[nodiscard]] bool changes(std::int64_t chunk) const;

  /// Turns the base's bytes of a chunk, or any bytes if it has a `whole_layer`, into its own.
  void apply(KernelInputs& inputs, RecordCoder& coder, std::int64_t chunk,
             std::span<std::byte> bytes) const;
};

/// Each chunk is computed when it is read, and with `verify` checked against its hash.
LazyTensor tensor_from_delta(DType dtype, Dims shape,
                             const std::shared_ptr<const DeltaTensor>& delta, const SourcePtr& file,
                             bool verify);

/// Null unless the tensor is all that a delta gives, as it gives it.
const DeltaTensor* delta_of(const LazyTensor& tensor);

}  // namespace statedict::detail
