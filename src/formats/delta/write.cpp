#include "formats/delta/write.hpp"

#include "base/fail.hpp"
#include "base/name_index.hpp"
#include "formats/delta/delta_tensor.hpp"
#include "formats/delta/manifest.hpp"
#include "io/bytes.hpp"
#include "io/pile.hpp"
#include "io/sources.hpp"
#include "io/zstd.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

struct EncodedTensor {
  std::size_t entry;
  Transfer::Job job = 0;
  ChunkHashes* hashes;
  std::vector<Pile::Run> records;
  std::vector<std::uint32_t> sizes;
};

class DeltaEncoder {
 public:
  DeltaEncoder(const Checkpoint& plain, const LayoutOptions& options, const ChunkWatcher& watcher)
      : plain_(plain),
        options_(options),
        watcher_(watcher),
        base_(options.base.value_or(Checkpoint())) {}

  EncodedDelta run() {
    const std::string manifest = manifest_of(plain_, options_.metadata);
    Transfer transfer(options_.transfer);
    queue_tensors(transfer);
    base_hashes_.add_rest(base_, transfer);
    transfer.run();

    EncodedDelta delta{{}, digest_as_read(manifest), {}};
    LayoutOptions header{.metadata = {{std::string(kDeltaKey), std::string(kDeltaVersion)},
                                      {std::string(kDigestKey), delta.digest}}};
    if (options_.base)
      header.metadata[std::string(kBaseKey)] = delta.base_digest = base_hashes_.digest(base_);
    delta.layout = lay_out_safetensors(streams(manifest), header);
    for (const EncodedTensor& tensor : tensors_)
      delta.layout.lost.add(plain_.entries()[tensor.entry].name(), transfer.losses(tensor.job));
    if (options_.base && !has_shared_tensor_ && !tensors_.empty()) {
      delta.layout.notes.emplace_back(
          "no tensor has its name, dtype and shape in the base, so all are stored whole");
    }
    return delta;
  }

 private:
  void queue_tensors(Transfer& transfer) {
    const std::vector<Entry>& old = base_.entries();
    NameIndex old_names(old.size());
    ReadBudget budget;
    for (std::size_t i = 0; i < old.size(); ++i) {
      budget.admit(old[i].name(), *Internal::tensor(old[i]));
      old_names.insert(old[i].name(), i);
    }
    base_hashes_.add_known(base_);
    for (std::size_t i = 0; i < plain_.entries().size(); ++i) {
      const Entry& entry = plain_.entries()[i];
      ChunkHashes* const hashes = hashes_.add(*Internal::tensor(entry));
      if (hashes == nullptr) continue;
      std::vector<TensorPtr> inputs = {Internal::tensor(entry)};
      if (const std::optional<std::size_t> found = old_names.find(entry.name());
          found && old[*found].dtype() == entry.dtype() && old[*found].shape() == entry.shape()) {
        inputs.push_back(Internal::tensor(old[*found]));
        has_shared_tensor_ = true;
      }
      EncodedTensor& tensor =
          tensors_.emplace_back(EncodedTensor{i, 0, hashes, std::vector<Pile::Run>(hashes->size()),
                                              std::vector<std::uint32_t>(hashes->size())});
      const Chunking chunks(*inputs[0]);
      ChunkHashes* const old_hashes = inputs.size() > 1 ? base_hashes_.add(*inputs[1]) : nullptr;
      tensor.job = transfer.for_each_step(
          entry.name(), std::move(inputs), chunks.count(),
          static_cast<std::int64_t>(chunks.bytes_of(0)),
          std::bind_front(&DeltaEncoder::encode_chunk, this, std::ref(tensor), old_hashes));
    }
  }

  void encode_chunk(EncodedTensor& tensor, ChunkHashes* old_hashes, KernelInputs& in,
                    std::int64_t chunk) {
    const Chunking chunks(in[0]);
    const std::int64_t first = chunks.first_of(chunk);
    const std::int64_t count = chunks.elements_of(chunk);
    // A copy, so that the hash fits the record even if another thread changes the tensor.
    const std::span bytes(static_cast<std::byte*>(in.borrow(kChunkBytes)), chunks.bytes_of(chunk));
    in.read_into(0, first, count, chunks.dtype, bytes.data());
    const auto* const old = static_cast<const std::byte*>(
        in.size() > 1 ? in.read(1, first, count, chunks.dtype) : nullptr);
    // Each hash hides the wait for what is read next.
    const void* const next = in.peek(0, first + count);
    (*tensor.hashes)[chunk] = xxh3_of(bytes, old != nullptr ? old : next);
    if (old_hashes != nullptr) (*old_hashes)[chunk] = xxh3_of({old, bytes.size()}, next);

    const RecordCoder::Record record = RecordCoder(chunks.dtype, in).encode(old, bytes);
    tensor.records[chunk] = pile_->add(record.bytes);
    tensor.sizes[chunk] = 2 * record.bytes.size() + (record.is_whole ? 1 : 0);
    if (watcher_) watcher_(tensor.entry, chunk * kChunkBytes, bytes, !record.bytes.empty());
  }

  // A reader checks the digest of the tree that the manifest gives, so that is the one to store.
  [[nodiscard]] std::string digest_as_read(const std::string& manifest) const {
    const auto tree = std::make_shared<Tree>();
    tree->name = Internal::subtree(plain_).tree->name;
    tree->limits = Internal::subtree(plain_).tree->limits;
    auto next = tensors_.begin();
    const auto same_tensor = [&](const std::string&, DType, const Dims&) {
      return *Internal::tensor(plain_.entries()[next++->entry]);
    };
    const Checkpoint read = Internal::checkpoint(tree, read_manifest(manifest, *tree, same_tensor));
    HashTable hashes = hashes_;
    Transfer empty_tensors;
    hashes.add_rest(read, empty_tensors);
    return hashes.digest(read);
  }

  [[nodiscard]] Checkpoint streams(const std::string& manifest) const {
    std::string sizes;
    std::string hashes;
    std::vector<Pile::Run> records;
    for (const EncodedTensor& tensor : tensors_) {
      sizes += as_text(std::as_bytes(std::span(tensor.sizes)));
      records.insert(records.end(), tensor.records.begin(), tensor.records.end());
      for (std::size_t chunk = 0; chunk < tensor.sizes.size(); ++chunk) {
        if (tensor.sizes[chunk] != 0) append_little_endian(hashes, (*tensor.hashes)[chunk]);
      }
    }
    const auto tree = std::make_shared<Tree>();
    Dict all;
    const auto add = [&](const char* name, std::vector<Pile::Run> runs) {
      const SourcePtr bytes = pile_->joined(std::move(runs), "the delta");
      all.items.emplace_back(
          tree->add(std::string(name)),
          tree->add(dense_tensor(std::make_shared<SourceStorage>(bytes, 0, bytes->size()),
                                 DType::uint8, {static_cast<std::int64_t>(bytes->size())})));
    };
    for (const auto& [name, text] :
         {std::pair("manifest", zstd_pack_text(manifest)),
          std::pair("sizes", zstd_pack_text(sizes)), std::pair("hashes", hashes)}) {
      add(name, {pile_->add(std::as_bytes(std::span(text)))});
    }
    add("data", std::move(records));
    return Internal::checkpoint(tree, tree->add(std::move(all)));
  }

  const Checkpoint& plain_;
  const LayoutOptions& options_;
  const ChunkWatcher& watcher_;
  Checkpoint base_;
  HashTable hashes_;
  HashTable base_hashes_;
  std::deque<EncodedTensor> tensors_;
  std::shared_ptr<Pile> pile_ = std::make_shared<Pile>();
  bool has_shared_tensor_ = false;
};

}  // namespace

EncodedDelta encode_delta(const Checkpoint& plain, const LayoutOptions& options,
                          const ChunkWatcher& watcher) {
  return DeltaEncoder(plain, options, watcher).run();
}

FileLayout lay_out_delta(const Checkpoint& plain, const LayoutOptions& options) {
  return encode_delta(plain, options).layout;
}

}  // namespace statedict::detail
