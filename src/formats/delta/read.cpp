#include "formats/delta/read.hpp"

#include "base/fail.hpp"
#include "base/name_index.hpp"
#include "base/text.hpp"
#include "formats/delta/delta_tensor.hpp"
#include "formats/delta/manifest.hpp"
#include "formats/safetensors/read.hpp"
#include "io/bytes.hpp"
#include "io/sources.hpp"
#include "io/zstd.hpp"
#include "transfer/read.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// The streams of the file, and the keys of its header.
class DeltaStreams {
 public:
  DeltaStreams(const Candidate& file, OpenContext& context) : context_(context) {
    tree_.limits = context.tree.limits;
    OpenContext inner{
        .tree = tree_, .verify_checksums = context.verify_checksums, .in_shard = true};
    root_ = read_safetensors(file, inner);
  }

  [[nodiscard]] std::string key(std::string_view name) const {
    for (const auto& [known, text] : tree_.metadata) {
      if (known == name) return text;
    }
    return {};
  }

  [[nodiscard]] const TensorPtr& stream(std::string_view name) const {
    const Value* const found = find_item(root_, name);
    if (found == nullptr || root_->get<Dict>()->items.size() != 4)
      fail(ErrorKind::corrupt, "the delta does not have its four streams");
    return found->get<TensorValue>()->tensor;
  }

  [[nodiscard]] std::string bytes(std::string_view name) const {
    const Tensor values = read_tensor(name, stream(name), stream(name)->dtype);
    return std::string(as_text({static_cast<const std::byte*>(values.data()), values.nbytes()}));
  }

  [[nodiscard]] std::string unpacked(std::string_view name) const {
    const std::string packed = bytes(name);
    std::string text;
    zstd_stream(*memory_source(borrowed(packed.data()), packed.size(), {}), [&](auto piece) {
      context_.count_inflated(piece.size());
      const std::uint64_t limit = tree_.limits.header_bytes;
      if ((text += as_text(piece)).size() > limit)
        fail_limit(fmt::format("the delta's stream '{}'", name), "header_bytes", limit);
    });
    return text;
  }

 private:
  OpenContext& context_;
  Tree tree_;
  const Value* root_;
};

// Makes the tensors, each from the next entries of the streams.
class DeltaTensors {
 public:
  DeltaTensors(const SourcePtr& file, const DeltaStreams& streams, const DeltaBase& given,
               const Checkpoint& base, const HashTable& base_hashes, bool verify)
      : file_(file),
        given_(given),
        base_(base.entries()),
        base_hashes_(base_hashes),
        verify_(verify),
        sizes_(streams.unpacked("sizes")),
        hashes_(streams.bytes("hashes")) {
    for (std::size_t i = 0; i < base_.size(); ++i) base_names_.insert(base_[i].name(), i);
    // The chunks' hashes check it, so that no read needs all of it for the stream's checksum.
    const std::uint64_t size = streams.stream("data")->nbytes();
    data_ = std::make_shared<SourceStorage>(file, file->size() - size, size);
  }

  LazyTensor next(const std::string& name, DType dtype, Dims shape) {
    const std::int64_t chunks = Chunking(LazyTensor{dtype, shape}).count();
    const TensorPtr base = base_for(name, dtype, shape);
    const auto delta = std::make_shared<DeltaTensor>();
    const std::shared_ptr<const Layer> layer = next_layer(chunks, base, delta->hashes);
    const DeltaTensor* const earlier = base && !given_.is_in_model ? delta_of(*base) : nullptr;
    delta->layers = {layer};
    if (delta->needs_base()) {
      if (earlier != nullptr) delta->layers = earlier->layers;
      if (earlier != nullptr && layer->data->numel() > 0) delta->layers.push_back(layer);
      if (!given_.is_in_model) delta->base = earlier != nullptr ? earlier->base : base;
    }
    if (delta->base || !delta->needs_base())
      return tensor_from_delta(dtype, std::move(shape), delta, file_, verify_);
    const auto open = [detour = given_.detour, name] { return detour(name); };
    return derived_tensor(dtype, std::move(shape),
                          {.recipe = {}, .inputs = {}, .open_input = open, .delta = delta});
  }

  void expect_end() const {
    if (next_size_ < sizes_.size() || next_hash_ < hashes_.size() || next_data_ < data_->size())
      fail(ErrorKind::corrupt, "the delta has chunks that belong to no tensor");
  }

 private:
  [[nodiscard]] TensorPtr base_for(const std::string& name, DType dtype, const Dims& shape) const {
    const std::optional<std::size_t> index = base_names_.find(name);
    TensorPtr base = index ? Internal::tensor(base_[*index]) : nullptr;
    return base && base->dtype == dtype && base->shape == shape ? base : nullptr;
  }

  std::shared_ptr<const Layer> next_layer(std::int64_t chunks, const TensorPtr& base,
                                          ChunkHashes& hashes) {
    const auto expect = [](bool holds) {
      if (!holds) fail(ErrorKind::corrupt, "the delta's list of chunks is damaged");
    };
    expect(std::cmp_less_equal(chunks, (sizes_.size() - next_size_) / sizeof(std::uint32_t)));
    const auto layer = std::make_shared<Layer>();
    std::uint64_t offset = 0;
    for (std::int64_t chunk = 0; chunk < chunks; ++chunk, next_size_ += sizeof(std::uint32_t)) {
      const auto entry = little_endian<std::uint32_t>(sizes_, next_size_);
      const Layer::Record record{offset, entry / 2, entry % 2 == 1};
      expect(record.size <= kLongestRecord && (record.is_whole ? record.size > 0 : !!base));
      layer->records.push_back(record);
      offset += record.size;
      if (record.size == 0) {
        hashes.push_back(base_hashes_.of(*base)[chunk]);
        continue;
      }
      expect(hashes_.size() - next_hash_ >= sizeof(Hash));
      hashes.push_back(
          little_endian<Hash>(hashes_, std::exchange(next_hash_, next_hash_ + sizeof(Hash))));
    }
    expect(fits_within(next_data_, offset, data_->size()));
    layer->data = shared(dense_tensor(data_, DType::uint8, {static_cast<std::int64_t>(offset)},
                                      std::exchange(next_data_, next_data_ + offset)));
    return layer;
  }

  const SourcePtr& file_;
  const DeltaBase& given_;
  const std::vector<Entry>& base_;
  const HashTable& base_hashes_;
  NameIndex base_names_{base_.size()};
  bool verify_;
  std::string sizes_;
  std::string hashes_;
  StoragePtr data_;
  std::size_t next_size_ = 0;
  std::size_t next_hash_ = 0;
  std::uint64_t next_data_ = 0;
};

Checkpoint checked_base(const DeltaBase& given, const std::string& digest, HashTable& hashes,
                        bool verify) {
  const std::optional<Checkpoint> base = given.open ? given.open() : std::nullopt;
  if (!base) {
    fail(ErrorKind::invalid_argument,
         "it is a delta, and needs the checkpoint that it was made from, whose digest is {}; give "
         "that as its base (--base)",
         printable(digest));
  }
  hashes.add_known(*base);
  Transfer transfer({.verify_checksums = verify});
  hashes.add_rest(*base, transfer);
  transfer.run();
  if (const std::string found = hashes.digest(*base); found != digest) {
    fail(ErrorKind::mismatch,
         "it was made from a base with the digest {}, and {} has the digest {}", printable(digest),
         Internal::subtree(*base).description(), found);
  }
  return *base;
}

// An empty `digest` takes any.
const Value* read_with_base(const Candidate& file, OpenContext& context, const DeltaBase& given,
                            std::string_view digest) {
  const DeltaStreams streams(file, context);
  const std::string version = streams.key(kDeltaKey);
  if (version.empty()) return nullptr;
  if (version != kDeltaVersion) {
    fail(ErrorKind::unsupported, "it is a delta of version {}, which needs a newer statedict",
         printable(version, 20));
  }
  HashTable base_hashes;
  Checkpoint base;
  if (const std::string wanted = streams.key(kBaseKey); !wanted.empty())
    base = checked_base(given, wanted, base_hashes, context.verify_checksums);
  context.stored_bytes += tensor_bytes_of(base);

  DeltaTensors tensors(file.source, streams, given, base, base_hashes, context.verify_checksums);
  const Value* const root = read_manifest(streams.unpacked("manifest"), context.tree,
                                          std::bind_front(&DeltaTensors::next, &tensors));
  tensors.expect_end();

  const Checkpoint result = Internal::checkpoint({std::shared_ptr<void>(), &context.tree}, root);
  HashTable hashes;
  hashes.add_known(result);
  Transfer empty_tensors;
  hashes.add_rest(result, empty_tensors);
  const std::string found = hashes.digest(result);
  if (found != streams.key(kDigestKey) || (!digest.empty() && found != digest))
    fail(ErrorKind::checksum, "the delta is damaged: what it gives has another digest");
  return root;
}

}  // namespace

bool is_delta(std::string_view head) {
  return is_safetensors(head) && head.find(kDeltaKey) != std::string_view::npos;
}

const Value* read_delta(const Candidate& file, OpenContext& context) {
  return read_with_base(file, context, {context.open_base}, {});
}

Checkpoint open_delta(const SourcePtr& file, const DeltaBase& base, std::string_view digest,
                      const OpenOptions& options) {
  const auto tree = std::make_shared<Tree>();
  tree->format = "delta";
  tree->name = file->name();
  tree->limits = options.limits;
  OpenContext context{*tree, options.verify_checksums, file->size()};
  try {
    const std::string head = read_string(*file, 0, std::min(file->size(), kHeadBytes));
    const Value* const root =
        is_delta(head) ? read_with_base({file, head, nullptr}, context, base, digest) : nullptr;
    if (root == nullptr) fail(ErrorKind::corrupt, "it is no delta");
    tree->limit_expansion(context.stored_bytes);
    return Internal::checkpoint(tree, root);
  } catch (const Error& error) {
    rethrow_in(file->name(), error);
  }
}

std::uint64_t tensor_bytes_of(const Checkpoint& checkpoint) {
  std::uint64_t bytes = 0;
  for (const Entry& entry : checkpoint.entries()) bytes += Internal::tensor(entry)->nbytes();
  return bytes;
}

}  // namespace statedict::detail
