#include "formats/write_files.hpp"

#include "base/crc32.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/layout_source.hpp"
#include "formats/shard_names.hpp"
#include "formats/sharded.hpp"
#include "io/spool.hpp"
#include "tensor/derived.hpp"

namespace statedict::detail {
namespace {

std::uint64_t tensor_bytes(const Shard& shard) {
  std::uint64_t bytes = 0;
  for (const FileLayout::Slot& slot : shard.layout.slots) bytes += slot.tensor->nbytes();
  return bytes;
}

// Whether reading its tensors twice, in any order, costs less than a copy of the file.
bool is_cheap_to_read(const FileLayout& layout) {
  return std::ranges::none_of(layout.slots, [](const FileLayout::Slot& slot) {
    return any_storage(*slot.tensor, [](const Storage& storage) {
      const Source* const file = storage.source();
      return storage.as_derived() != nullptr ||
             (file != nullptr && (file->is_remote() || file->is_sequential()));
    });
  });
}

// Spare names may stay for good, and equal input must give equal files, so they come from the ids.
ShardSet shard_set(const std::string& file, std::span<const Shard> shards, const std::string& ids) {
  const auto names = [&file, shards, &ids](unsigned attempt) {
    const std::uint32_t tag = crc32_of(std::as_bytes(std::span(ids)), attempt);
    return shard_names(file, shards.size(), attempt == 0 ? "" : fmt::format(".{:08x}", tag));
  };
  return {names, [shards, &ids](std::span<const std::string> own) {
            return index_text(shards, own, ids);
          }};
}

}  // namespace

CheckpointNames checkpoint_names(const std::string& file) {
  const auto is_shard = [start =
                             std::string(without_extension(file)) + '-'](std::string_view name) {
    return name.starts_with(start) && name.find('/') == std::string_view::npos;
  };
  return {file, index_names(file), is_shard, shards_named_by, parse_usual_name(file).has_value()};
}

std::vector<std::string> shard_names(const std::string& file, std::size_t count,
                                     std::string_view tag) {
  if (count == 1) return {};
  if (!is_utf8(file)) {
    fail(ErrorKind::invalid_argument,
         "its name is not UTF-8, so the index of shards cannot spell it; choose another name");
  }
  std::vector<std::string> names(count);
  for (std::size_t i = 0; i < count; ++i) names[i] = shard_name(file, i, count, tag);
  return names;
}

WrittenFiles write_files(Destination& destination, const std::string& file,
                         std::span<const Shard> shards, const TransferOptions& options,
                         const std::optional<ShardSet>& set, const SideFiles& side) {
  for (const SideFiles::File& one : side.files) name_within_folder(one.name);
  for (const std::string& name : side.removed) name_within_folder(name);
  // Readers look for a journal only beside a model's weights, and one file alone needs none.
  const bool is_alone = side.files.empty() && side.removed.empty() && !has_usual_name(file);
  if (!side.empty() && !is_alone) destination.stage_beside(side);

  std::uint64_t total = 0;
  std::uint64_t before = 0;
  for (const Shard& shard : shards) total += tensor_bytes(shard);
  TransferOptions each = options;
  if (options.progress) {
    each.progress = [&](std::uint64_t done, std::uint64_t) {
      options.progress(before + done, total);
    };
  }

  WrittenFiles report;
  std::string ids;
  for (const Shard& shard : shards) {
    const FileLayout& layout = shard.layout;
    Written written;
    if (total > kLargestSpoolInMemory && destination.takes_sources() && is_cheap_to_read(layout)) {
      const auto source = std::make_shared<LayoutSource>(layout, each);
      written = source->written();
      destination.stage_source(source);
    } else {
      destination.stage(layout.size,
                        [&](Sink& sink) { written = write_layout(layout, sink, each); });
    }
    written.out_of_range.add_to(report.out_of_range);
    if (shards.size() > 1) ids += (ids.empty() ? "" : ",") + layout.shard_id(written.crcs);
    report.notes.insert(report.notes.end(), layout.notes.begin(), layout.notes.end());
    before += tensor_bytes(shard);
  }

  Committed committed = set ? destination.commit_shards(*set)
                        : shards.size() == 1
                            ? destination.commit_file()
                            : destination.commit_shards(shard_set(file, shards, ids));
  report.files = std::move(committed.files);
  report.notes.insert(report.notes.end(), committed.notes.begin(), committed.notes.end());
  return report;
}

}  // namespace statedict::detail
