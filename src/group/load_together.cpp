// A load on every rank, each of which takes its own slices.
#include <algorithm>
#include <deque>
#include <unordered_set>

#include "base/crc32.hpp"
#include "group/collective_errors.hpp"
#include "load/load.hpp"
#include "steps/rules.hpp"
#include "tensor/derived.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {
namespace {

// The bounds of the `index`th of `count` parts of `extent`, all but the last ones equal.
std::pair<std::int64_t, std::int64_t> part_of(std::int64_t extent, int index, int count) {
  const std::int64_t step = (extent + count - 1) / count;
  return {std::min(extent, step * index), std::min(extent, step * (index + 1))};
}

struct Sliced {
  StoragePtr storage;
  std::string_view name;

  [[nodiscard]] CrcSegment share(int rank, int ranks) const {
    const auto [begin, end] = part_of(static_cast<std::int64_t>(storage->size()), rank, ranks);
    return {static_cast<std::uint64_t>(begin), static_cast<std::uint64_t>(end)};
  }
};

// The storages with a checksum, of which a tensor needs only a part.
std::vector<Sliced> sliced_storages(const Match& match) {
  std::vector<Sliced> sliced;
  std::unordered_set<const Storage*> seen;
  for (const Assignment& assignment : match.assignments) {
    if (!assignment.tensor) continue;
    for (const Piece& piece : assignment.tensor->pieces) {
      const Storage& storage = *piece.storage;
      const std::uint64_t bytes =
          numel(assignment.tensor->extents_of(piece)) * element_size(piece.dtype);
      if (bytes >= storage.size()) continue;
      for_each_origin(piece.storage, [&](const StoragePtr& origin) {
        if (origin->checksum() && seen.insert(origin.get()).second)
          sliced.push_back({origin, assignment.name});
      });
    }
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

std::vector<std::uint32_t> own_crcs(std::span<const Sliced> sliced, const Group& group,
                                    unsigned threads) {
  std::deque<CrcCollector> collectors;
  Transfer transfer({.verify_checksums = false, .threads = threads});
  for (const Sliced& one : sliced) {
    const CrcSegment share = one.share(group.rank(), group.size());
    const Shape shape{static_cast<std::int64_t>(share.end - share.begin)};
    auto bytes =
        std::make_shared<LazyTensor>(dense_tensor(one.storage, DType::uint8, shape, share.begin));
    CrcCollector& crc = collectors.emplace_back();
    transfer.stream(one.name, std::move(bytes), DType::uint8,
                    [&crc](const Chunk& chunk) { crc.add(chunk.first, chunk.bytes); });
  }
  transfer.run();
  std::vector<std::uint32_t> crcs(sliced.size());
  std::ranges::transform(collectors, crcs.begin(), &CrcCollector::value);
  return crcs;
}

// A checksum covers a whole storage, which no rank wants to read. So each reads a share, and they
// join their CRCs. Whatever is not marked as verified here, the load checks in its usual way.
void verify_together(CollectiveErrors& errors, std::span<const Sliced> sliced, unsigned threads) {
  if (!errors.agree(fingerprint(sliced)) || sliced.empty()) return;
  Group& group = errors.group();
  const std::vector<std::uint32_t> own = own_crcs(sliced, group, threads);
  std::vector<std::uint32_t> all(own.size() * group.size());
  errors.agree();
  group.all_gather(own.data(), all.data(), own.size() * sizeof own[0]);

  Transfer recheck({.threads = threads});
  for (std::size_t i = 0; i < sliced.size(); ++i) {
    CrcSegment whole;
    for (int rank = 0; rank < group.size(); ++rank) {
      CrcSegment share = sliced[i].share(rank, group.size());
      share.crc = all[rank * own.size() + i];
      whole.append(share);
    }
    const StoragePtr& storage = sliced[i].storage;
    if (whole.crc == storage->checksum()) {
      storage->mark_verified();
    } else {
      // Reading all of it shows whose copy of the file is damaged.
      recheck.check(sliced[i].name,
                    std::make_shared<LazyTensor>(dense_tensor(storage, DType::uint8, {1})));
    }
  }
  recheck.run();
  errors.agree();
}

}  // namespace

LoadReport load_together(Group& group, const Field& model, const std::function<Checkpoint()>& open,
                         const LoadOptions& options) {
  CollectiveErrors errors(group);
  LoadReport report;
  errors.run([&] {
    const Checkpoint source = open();
    PreparedLoad load(model, source, options);
    try {
      verify_together(errors, sliced_storages(load.match()), options.threads);
    } catch (const Error& error) {
      load.fail(error);
    }
    report = load.execute();
  });
  return report;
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
