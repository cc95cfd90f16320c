// A load on every rank, each of which takes its own slices.
#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "base/crc32.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "group/together.hpp"
#include "load/load.hpp"
#include "steps/rules.hpp"
#include "tensor/derived.hpp"
#include "tensor/views.hpp"
#include "tree/clone.hpp"
#include "tree/edit.hpp"
#include "tree/references.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// The bounds of the `index`th of `count` parts of `extent`, all but the last ones equal.
std::pair<std::int64_t, std::int64_t> part_of(std::int64_t extent, int index, int count) {
  const std::int64_t step = (extent + count - 1) / count;
  return {std::min(extent, step * index), std::min(extent, step * (index + 1))};
}

// The bytes of a piece, as runs of equal length.
struct ByteRuns {
  std::uint64_t offset = 0;
  std::int64_t length = 0;
  Shape extents = {};  // Of the axes that count the runs, by falling stride.
  Shape strides = {};

  ByteRuns(const Piece& piece, Extents shape)
      : offset(piece.offset), length(static_cast<std::int64_t>(element_size(piece.dtype))) {
    for (const std::int64_t axis : memory_order(piece.strides)) {
      if (shape[axis] == 1) continue;
      extents.push_back(shape[axis]);
      strides.push_back(piece.strides[axis] * length);
    }
    for (; !strides.empty() && strides.back() == length; strides.pop_back(), extents.pop_back())
      length *= extents.back();
  }

  bool operator==(const ByteRuns&) const = default;

  // Where the `index`th of their bytes lies in the storage.
  [[nodiscard]] std::uint64_t place_of(std::int64_t index) const {
    std::uint64_t place = offset + index % length;
    index /= length;
    for (std::size_t axis = extents.size(); axis-- > 0; index /= extents[axis])
      place += index % extents[axis] * strides[axis];
    return place;
  }
};

// A storage with a checksum, of which this rank needs only parts.
struct Sliced {
  StoragePtr storage;
  std::string_view name;
  std::vector<ByteRuns> parts = {};  // None if this rank must check all of it.
};

std::vector<Sliced> sliced_storages(const Match& match) {
  // Joining a run's CRC costs as much as reading some thousand bytes.
  constexpr std::int64_t kShortestRun = 256;
  constexpr std::size_t kMostParts = 64;
  std::vector<Sliced> sliced;
  std::unordered_map<const Storage*, std::size_t> positions;
  std::unordered_set<const Storage*> whole;
  for (const Assignment& assignment : match.assignments) {
    if (!assignment.tensor()) continue;
    const LazyTensor& tensor = *assignment.tensor();
    // Which bytes a kernel reads is not known here.
    if (!tensor.is_stored())
      any_storage(tensor, [&](const Storage& one) { return whole.insert(&one), false; });
    for (const Piece& piece : tensor.pieces) {
      const Storage* const storage = piece.storage.get();
      if (!storage->checksum()) continue;
      const ByteRuns runs(piece, tensor.extents_of(piece));
      if (static_cast<std::uint64_t>(numel(runs.extents) * runs.length) >= storage->size()) {
        whole.insert(storage);
        continue;
      }
      const auto [position, is_new] = positions.emplace(storage, sliced.size());
      if (is_new) sliced.push_back({piece.storage, assignment.name()});
      std::vector<ByteRuns>& parts = sliced[position->second].parts;
      if (parts.size() == kMostParts || (runs.length < kShortestRun && !runs.extents.empty())) {
        whole.insert(storage);
      } else if (std::ranges::count(parts, runs) == 0) {
        parts.push_back(runs);
      }
    }
  }
  for (Sliced& one : sliced) {
    if (whole.contains(one.storage.get())) one.parts.clear();
  }
  return sliced;
}

std::uint64_t fingerprint(std::span<const Sliced> sliced) {
  std::uint32_t crc = 0;
  for (const Sliced& one : sliced) {
    const std::uint64_t facts[] = {one.storage->size(), one.storage->checksum().value_or(0)};
    crc = crc32_of(std::as_bytes(std::span(facts)), crc);
  }
  return sliced.size() << 32 | crc;
}

// A rank's part in a storage's CRC. The CRC of a whole is the XOR of those of the runs that tile
// it, each shifted by the bytes after it.
struct CrcShare {
  std::uint64_t bytes = 0;
  std::uint64_t crc = 0;
};

std::vector<CrcShare> own_shares(std::span<const Sliced> sliced, unsigned threads) {
  std::vector<CrcShare> shares(sliced.size());
  std::mutex mutex;
  Transfer transfer({.verify_checksums = false, .threads = threads});
  for (std::size_t i = 0; i < sliced.size(); ++i) {
    for (const ByteRuns& runs : sliced[i].parts) {
      const auto add = [&, i](const Chunk& chunk) {
        std::uint32_t crc = 0;
        for (std::int64_t at = 0, count = 0; at < chunk.count; at += count) {
          count = std::min(chunk.count - at, runs.length - (chunk.first + at) % runs.length);
          const std::uint64_t place = runs.place_of(chunk.first + at);
          CrcSegment run{place, place + count, crc32_of(chunk.bytes.subspan(at, count))};
          run.append({run.end, sliced[i].storage->size(), 0});
          crc ^= run.crc;
        }
        const std::lock_guard lock(mutex);
        shares[i] = {shares[i].bytes + chunk.count, shares[i].crc ^ crc};
      };
      Shape extents = runs.extents;
      Shape strides = runs.strides;
      extents.push_back(runs.length);
      strides.push_back(1);
      transfer.stream(
          sliced[i].name,
          shared(strided_tensor(sliced[i].storage, DType::uint8, extents, strides, runs.offset)),
          DType::uint8, add);
    }
  }
  transfer.run();
  return shares;
}

// A checksum covers a whole storage, which no rank wants to read. So each reads the very bytes that
// it will load, from its own copy of the file, and they join their CRCs. Whatever is not marked as
// verified here, the load checks in its usual way.
void verify_together(CollectiveErrors& errors, std::span<const Sliced> sliced, unsigned threads) {
  if (!errors.agree(fingerprint(sliced)) || sliced.empty()) return;
  Group& group = errors.group();
  const std::vector<CrcShare> own = own_shares(sliced, threads);
  std::vector<CrcShare> all(own.size() * group.size());
  errors.agree();
  group.all_gather(own.data(), all.data(), std::span(own).size_bytes());

  Transfer recheck({.threads = threads});
  for (std::size_t i = 0; i < sliced.size(); ++i) {
    CrcShare whole;
    bool has_all_ranks = true;
    for (int rank = 0; rank < group.size(); ++rank) {
      const CrcShare& share = all[rank * own.size() + i];
      whole = {whole.bytes + share.bytes, whole.crc ^ share.crc};
      has_all_ranks = has_all_ranks && share.bytes > 0;
    }
    const StoragePtr& storage = sliced[i].storage;
    if (has_all_ranks && whole.bytes == storage->size() && whole.crc == storage->checksum()) {
      storage->mark_verified();
    } else {
      // The slices do not tile it, or a rank's copy of the file is damaged.
      recheck.check(sliced[i].name,
                    std::make_shared<LazyTensor>(dense_tensor(storage, DType::uint8, {1})));
    }
  }
  recheck.run();
  errors.agree();
}

}  // namespace

LoadReport load_among(CollectiveErrors& errors, const Field& model, const Checkpoint& source,
                      const LoadOptions& options, const std::function<void()>& before_writing) {
  PreparedLoad load(model, source, options);
  try {
    const bool is_shared = errors.group().size() > 1;
    if (is_shared) verify_together(errors, sliced_storages(load.match()), options.threads);
  } catch (const Error& error) {
    load.fail(error);
  }
  return load.execute([&] {
    if (before_writing) before_writing();
    errors.agree();
  });
}

LoadReport load_together(Group& group, const Field& model, const std::function<Checkpoint()>& open,
                         const LoadOptions& options) {
  CollectiveErrors errors(group);
  LoadReport report;
  errors.run([&] { report = load_among(errors, model, open(), options); });
  return report;
}

Checkpoint as_seen_by(int rank, const Checkpoint& checkpoint) {
  const Subtree& subtree = Internal::subtree(checkpoint);
  if (find_item(subtree.root, kRanksKey) == nullptr) return checkpoint;
  const std::shared_ptr<Tree> tree = Tree::derived_from(subtree.tree);
  tree->source_roots = subtree.tree->source_roots;
  const Value* const root = clone(*without_keys(*subtree.root, {kRanksKey}, *tree), *tree).root;
  const Checkpoint common = Internal::checkpoint(tree, root);
  const Value* const ranks = find_item(subtree.root, kRanksKey);
  const Value* const own = find_item(ranks, std::to_string(rank));
  std::vector<std::pair<const Value*, const Value*>> changes;
  std::vector<std::string> borrowed;
  if (const Value* const listed = own != nullptr ? own : find_item(ranks, "1")) {
    for (const Child& child : children(*listed)) {
      if (own != nullptr)
        changes.emplace_back(Internal::subtree(common[child.segment]).root, child.value);
      if (own == nullptr && rank > 0) borrowed.push_back(child.segment);
    }
  }
  // The copy is this function's own until it returns.
  for (const auto& [place, value] : changes) *const_cast<Value*>(place) = shallow_copy(*value);
  if (!borrowed.empty()) {
    tree->add_note(fmt::format("fewer ranks saved it, so rank {} gets rank 0's values of {}", rank,
                               list_text(borrowed)));
  }
  return Internal::checkpoint(tree, root);
}

Transform chunk(Selector tensors, std::int64_t axis, int index, int count) {
  const auto cut = [=](std::string_view, std::span<const TensorPtr> inputs,
                       const RuleContext& context) {
    const LazyTensor& tensor = *inputs[0];
    const auto [begin, end] = part_of(tensor.shape[resolve_axis(tensor, axis)], index, count);
    const bool is_cut = context.has_shards && file_behind(tensor) == nullptr;
    return std::vector{is_cut ? tensor : slice(tensor, axis, begin, end)};
  };
  return Rule::wrap({.verb = "shard",
                     .selector = std::move(tensors),
                     .function = cut,
                     .type = Rule::Type::shard,
                     .only_cuts = true,
                     .shard_axis = axis});
}

}  // namespace statedict::detail
