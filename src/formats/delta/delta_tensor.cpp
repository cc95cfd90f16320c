#include "formats/delta/delta_tensor.hpp"

#include "base/fail.hpp"

namespace statedict::detail {

std::span<const std::byte> Layer::read(KernelInputs& inputs, std::size_t input, std::int64_t chunk,
                                       const RecordCoder& coder) const {
  const Record& record = records[chunk];
  inputs.read_into(input, static_cast<std::int64_t>(record.offset), record.size, DType::uint8,
                   coder.room());
  return {coder.room(), record.size};
}

std::vector<TensorPtr> DeltaTensor::layer_data() const {
  std::vector<TensorPtr> data(layers.size());
  std::ranges::transform(layers, data.begin(), [](const auto& layer) { return layer->data; });
  return data;
}

std::optional<std::size_t> DeltaTensor::whole_layer(std::int64_t chunk) const {
  for (std::size_t layer = layers.size(); layer-- > 0;) {
    if (layers[layer]->records[chunk].is_whole) return layer;
  }
  return std::nullopt;
}

bool DeltaTensor::needs_base() const {
  for (std::int64_t chunk = 0; chunk < std::ssize(hashes); ++chunk) {
    if (!whole_layer(chunk)) return true;
  }
  return false;
}

bool DeltaTensor::changes(std::int64_t chunk) const {
  return std::ranges::any_of(layers, [&](auto& layer) { return layer->records[chunk].size > 0; });
}

void DeltaTensor::apply(KernelInputs& inputs, RecordCoder& coder, std::int64_t chunk,
                        std::span<std::byte> bytes) const {
  for (std::size_t i = whole_layer(chunk).value_or(0); i < layers.size(); ++i) {
    const std::span<const std::byte> record = layers[i]->read(inputs, i, chunk, coder);
    if (layers[i]->records[chunk].is_whole) {
      coder.decode_whole(record, bytes);
    } else if (!record.empty()) {
      coder.patch(record, bytes);
    }
  }
}

LazyTensor tensor_from_delta(DType dtype, Dims shape,
                             const std::shared_ptr<const DeltaTensor>& delta, const SourcePtr& file,
                             bool verify) {
  const Chunking chunks(LazyTensor{dtype, shape});
  std::vector<TensorPtr> inputs = delta->layer_data();
  if (delta->base) inputs.push_back(delta->base);
  const auto compute = [=](KernelInputs& in, std::int64_t first, std::int64_t count, void* out) {
    RecordCoder coder(dtype, in);
    auto* next = static_cast<std::byte*>(out);
    for (std::int64_t chunk = first / chunks.step(); chunks.first_of(chunk) < first + count;
         ++chunk, next += kChunkBytes) {
      const std::span bytes(next, chunks.bytes_of(chunk));
      if (!delta->whole_layer(chunk))
        in.read_into(in.size() - 1, chunks.first_of(chunk), chunks.elements_of(chunk), dtype, next);
      try {
        delta->apply(in, coder, chunk, bytes);
        if (verify && xxh3_of(bytes) != delta->hashes[chunk]) {
          fail(ErrorKind::checksum,
               "a tensor has a wrong checksum: the delta is damaged, or its base has changed");
        }
      } catch (const Error& error) {
        rethrow_in(file->name(), error);
      }
      if (chunk + 1 == chunks.count()) break;
    }
  };
  return derived_tensor(dtype, std::move(shape),
                        {.recipe = {},
                         .inputs = std::move(inputs),
                         .kernel = compute,
                         .granule = chunks.step(),
                         .may_refuse = true,
                         .file = file,
                         .delta = delta});
}

const DeltaTensor* delta_of(const LazyTensor& tensor) {
  if (!tensor.is_one_run()) return nullptr;
  const Piece& piece = tensor.pieces[0];
  const DerivedStorage* const derived = piece.storage->as_derived();
  const bool is_all = derived != nullptr && derived->size() == tensor.nbytes() &&
                      piece.dtype == tensor.dtype && derived->dtype() == tensor.dtype;
  return is_all && piece.encoding.plain() ? derived->derivation().delta.get() : nullptr;
}

}  // namespace statedict::detail
