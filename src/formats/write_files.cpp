#include "formats/write_files.hpp"

#include <algorithm>
#include <deque>
#include <random>

#include "base/fail.hpp"
#include "formats/safetensors/seal.hpp"
#include "formats/sharded.hpp"
#include "formats/write_shards.hpp"
#include "os/atomic_file.hpp"

namespace statedict::detail {
namespace {

namespace fs = std::filesystem;
using FileNames = std::vector<std::string>;

// Further shards wait under hidden names, so that any number fits the limit on descriptors.
constexpr std::size_t kMostOpenShards = 128;

std::uint64_t tensor_bytes(const Shard& shard) {
  std::uint64_t bytes = 0;
  for (const FileLayout::Slot& slot : shard.layout.slots) bytes += slot.tensor->nbytes();
  return bytes;
}

class Replacement {
 public:
  Replacement(const fs::path& path, std::vector<Shard> shards, const FileOptions& options)
      : path_(path), index_(index_of(path)), shards_(std::move(shards)), options_(options) {
    for (std::size_t i = 0; i < shards_.size(); ++i) {
      names_.push_back(sharded() ? shard_name(path, i, shards_.size()) : path.filename().native());
    }
  }

  WrittenFiles run(bool with_ids) {
    for (const fs::path& own : {path_, index_}) {
      if (!options_.overwrite && name_exists(own)) fail_exists(own);
    }
    const auto taken =
        std::ranges::find_if(names_, [&](const auto& name) { return name_exists(beside(name)); });
    if (!options_.overwrite && taken != names_.end()) fail_exists(*taken);
    FileNames obsolete = old_shards();
    write_shards(with_ids);

    if (!sharded()) {
      files_[0].commit(options_.overwrite);
      sync();
      // An index that is left would hide the new file, or be hidden by it.
      if (!obsolete.empty()) obsolete.insert(obsolete.begin(), index_.filename());
    } else {
      taken == names_.end() ? publish(names_) : publish_over_old_shards(obsolete);
      obsolete.insert(obsolete.begin(), path_.filename());
    }
    for (const std::string& name : obsolete) {
      if (std::ranges::count(names_, name) == 0) remove_file(beside(name));
    }
    if (!obsolete.empty()) sync();
    for (const std::string& name : names_) report_.files.push_back(beside(name));
    if (sharded()) report_.files.push_back(index_);
    return std::move(report_);
  }

 private:
  [[nodiscard]] bool sharded() const { return shards_.size() > 1; }
  [[nodiscard]] fs::path beside(const std::string& name) const {
    return path_.parent_path() / name;
  }
  void sync() const {
    if (options_.durable) sync_folder_of(path_);
  }

  static void remove_file(const fs::path& path) {
    std::error_code ignored;  // The new checkpoint is whole, and what stays is only litter.
    if (!fs::is_directory(path, ignored)) fs::remove(path, ignored);
  }

  // Only files that the old index names, and that are named like its own shards, are ever removed.
  [[nodiscard]] FileNames old_shards() const {
    FileNames names = shards_named_by(index_);
    std::erase_if(names, [&](const std::string& name) {
      return !name.starts_with(path_.stem().native() + '-') || name.find('/') != std::string::npos;
    });
    return names;
  }

  void write_shards(bool with_ids) {
    std::uint64_t total = 0;
    std::uint64_t before = 0;
    for (const Shard& shard : shards_) total += tensor_bytes(shard);
    TransferOptions transfer = options_.transfer;
    if (transfer.progress) {
      transfer.progress = [&](std::uint64_t done, std::uint64_t) {
        options_.transfer.progress(before + done, total);
      };
    }
    for (const Shard& shard : shards_) {
      AtomicFile& file =
          files_.emplace_back(beside(names_[files_.size()]), shard.layout.size, options_.durable);
      Written written = write_layout(shard.layout, file, transfer);
      file.finish();
      if (files_.size() > kMostOpenShards) file.park();
      report_.overflowed.merge(written.overflowed);
      report_.notes.insert(report_.notes.end(), shard.layout.notes.begin(),
                           shard.layout.notes.end());
      if (with_ids) ids_ += (ids_.empty() ? "" : ",") + shard_id(written.crcs);
      before += tensor_bytes(shard);
    }
  }

  // Gives the shards names that nothing has, and then switches the index to them.
  void publish(const FileNames& names) {
    std::size_t named = 0;
    try {
      const std::unique_ptr<AtomicFile> index = write_index(names);
      for (; named < names.size(); ++named) files_[named].commit_as(beside(names[named]), false);
      sync();
      index->commit(options_.overwrite);
    } catch (...) {
      for (std::size_t i = 0; i < named; ++i) remove_file(beside(names[i]));
      throw;
    }
    sync();
  }

  // The old index needs its shards until it is replaced. So the new ones are published under spare
  // names first, and only then take over the usual ones.
  void publish_over_old_shards(FileNames& obsolete) {
    const std::string tag = fmt::format(".{:08x}", std::random_device()());
    FileNames spare;
    for (std::size_t i = 0; i < names_.size(); ++i)
      spare.push_back(shard_name(path_, i, names_.size(), tag));
    const std::unique_ptr<AtomicFile> usual_index = write_index(names_);
    publish(spare);
    for (std::size_t i = 0; i < names_.size(); ++i) {
      if (link_over(beside(spare[i]), beside(names_[i]))) continue;
      names_ = std::move(spare);  // Without hard links, the spare names stay.
      return;
    }
    sync();
    usual_index->commit(true);
    sync();
    obsolete.insert(obsolete.end(), spare.begin(), spare.end());
  }

  [[nodiscard]] std::unique_ptr<AtomicFile> write_index(const FileNames& names) const {
    const std::string text = index_text(shards_, names, ids_);
    auto file = std::make_unique<AtomicFile>(index_, text.size(), options_.durable);
    file->write_text(0, text);
    file->finish();
    return file;
  }

  fs::path path_;
  fs::path index_;
  std::vector<Shard> shards_;
  const FileOptions& options_;
  WrittenFiles report_;
  FileNames names_;
  std::deque<AtomicFile> files_;
  std::string ids_;
};

}  // namespace

WrittenFiles write_files(const fs::path& path, Format format, const Checkpoint& plain,
                         const LayoutOptions& layout_options, const FileOptions& options) {
  std::vector<Shard> shards;
  if (options.max_shard_size == 0) {
    shards.push_back({plain, lay_out(format, plain, layout_options)});
  } else {
    shards = lay_out_shards(format, plain, layout_options, options.max_shard_size);
    // Shards usually get a folder of their own. If it can't be made, creating them will say so.
    std::error_code ignored;
    if (fs::create_directories(path.parent_path(), ignored) && options.durable) {
      sync_folder_of(path.parent_path());
    }
  }
  return Replacement(path, std::move(shards), options).run(format == Format::safetensors);
}

}  // namespace statedict::detail
