// A save on every rank. Each writes a file under a name that the old checkpoint does not use. Once
// all have, rank 0 replaces the metadata, which is the commit, and removes the other files.
#include <algorithm>
#include <deque>

#include "base/crc32.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/distributed/replicas.hpp"
#include "formats/distributed/write.hpp"
#include "formats/write_files.hpp"
#include "group/collective_errors.hpp"
#include "io/local_destination.hpp"
#include "os/atomic_file.hpp"
#include "os/folders.hpp"
#include "os/locks.hpp"
#include "os/paths.hpp"
#include "save/prepare.hpp"
#include "save/save.hpp"
#include "tree/names.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

class CollectiveSave {
 public:
  CollectiveSave(CollectiveErrors& errors, const std::filesystem::path& folder,
                 const SaveOptions& options)
      : errors_(errors), group_(errors.group()), folder_(folder), options_(options) {}

  SaveReport run(const Field& model) {
    if (options_.max_shard_size > 0 || options_.sequential ||
        options_.format.value_or(Format::pytorch_distributed) != Format::pytorch_distributed)
      fail(ErrorKind::invalid_argument,
           "mpi::save writes a distributed checkpoint, with one file for each rank");
    expect_local(path_text(folder_));
    const Checkpoint plain = prepare_save(model, options_, report_.notes, {}, &axes_);
    layout_options(Format::pytorch_distributed, plain, options_, report_.notes);
    DistributedItems all(plain);
    if (!errors_.agree(outline_of(all.items))) {
      fail(ErrorKind::mismatch,
           "the ranks differ in their names, dtypes, or shapes apart from the axes that shard "
           "rules name");
    }
    const std::vector<std::uint64_t> facts = gather(facts_of(all.items));
    expect_equal_values(all.items, facts);
    std::vector<bool> wanted;
    wanted.reserve(all.items.size());
    for (std::size_t i = 0; i < all.items.size(); ++i)
      wanted.push_back(is_written_by(all.items[i], facts, i, group_.rank()));
    std::vector<std::uint64_t> own_places;
    const FileLayout layout = all.lay_out(wanted, own_places);
    add_chunks(all.items, facts, gather(own_places));

    const std::uint64_t generation = errors_.value_of(0, group_.rank() == 0 ? begin() : 0);
    for (int rank = 0; rank < group_.size(); ++rank)
      files_.push_back(rank_file_name(rank, generation));
    try {
      put(files_[group_.rank()], plain, layout);
      errors_.agree();
      if (group_.rank() == 0) expect_all_files();
      errors_.agree();
    } catch (...) {
      remove_file(folder_ / files_[group_.rank()]);
      throw;
    }
    if (group_.rank() == 0) commit(all.metadata(files_));
    for (const std::string& name : files_) report_.files.push_back(folder_ / name);
    report_.files.push_back(folder_ / kMetadataName);
    return report_;
  }

 private:
  using Item = DistributedItems::Item;

  [[nodiscard]] std::optional<std::size_t> axis_of(const Item& item) const {
    const auto found = axes_.find(item.name);
    return found != axes_.end() && item.tensor ? std::optional(found->second) : std::nullopt;
  }

  // What must be the same on every rank.
  [[nodiscard]] std::uint64_t outline_of(const std::vector<Item>& items) const {
    std::uint32_t crc = 0;
    std::size_t sharded = 0;
    for (const Item& item : items) {
      Shape shape = item.shape;
      if (const auto axis = axis_of(item)) shape[*axis] = -1;
      sharded += axis_of(item) ? 1 : 0;
      const std::string text =
          fmt::format("{} {} {}", item.name, item.tensor ? to_string(item.tensor->dtype) : "",
                      shape_text(shape));
      crc = crc32_of(std::as_bytes(std::span(text)), crc);
    }
    if (sharded != axes_.size())
      fail(ErrorKind::unsupported,
           "a shard is a NumPy array or lies in a tuple, which this format saves whole");
    return items.size() << 32 | crc;
  }

  // For each item, the extent of this rank's shard, or else a checksum of its value.
  [[nodiscard]] std::vector<std::uint64_t> facts_of(const std::vector<Item>& items) const {
    std::vector<std::uint64_t> facts(items.size());
    std::deque<std::pair<std::size_t, CrcCollector>> crcs;
    Transfer transfer({options_.verify_checksums, options_.threads});
    const auto read = [&](std::size_t i, const TensorPtr& tensor) {
      auto& [position, crc] = crcs.emplace_back();
      position = i;
      transfer.stream(items[i].name, tensor, tensor->dtype,
                      [&own = crc, size = element_size(tensor->dtype)](const Chunk& chunk) {
                        own.add(chunk.first * size, chunk.bytes);
                      });
    };
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (const auto axis = axis_of(items[i])) {
        facts[i] = items[i].shape[*axis];
      } else if (items[i].tensor) {
        read(i, items[i].tensor);
      } else {
        facts[i] = text_fact(repr(*items[i].value, std::string::npos));
        // A tuple is one item, with the tensors in it.
        for (const Leaf& leaf : name_values(*items[i].value, {}, Leaves::tensors).leaves)
          read(i, leaf.value->get<TensorValue>()->tensor);
      }
    }
    transfer.run();
    constexpr std::uint64_t kOddFactor = 0x9e3779b97f4a7c15;
    for (auto& [i, crc] : crcs) facts[i] = facts[i] * kOddFactor + crc.value();
    return facts;
  }

  static std::uint64_t text_fact(std::string_view text) {
    return crc32_of(std::as_bytes(std::span(text)));
  }

  // Only rank 0 writes what no rule shards. A rank's own number is all that may be lost that way.
  void expect_equal_values(const std::vector<Item>& items,
                           const std::vector<std::uint64_t>& facts) {
    std::vector<std::string> differing;
    std::vector<std::string> numbers;
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (axis_of(items[i])) continue;
      bool differs = false;
      for (int rank = 1; rank < group_.size(); ++rank)
        differs = differs || fact(facts, i, rank) != fact(facts, i, 0);
      if (!differs) continue;
      bool is_rank = !items[i].tensor && !counts_progress(items[i].name);
      for (int rank = 0; rank < group_.size(); ++rank)
        is_rank = is_rank && fact(facts, i, rank) == text_fact(std::to_string(rank));
      (is_rank ? numbers : differing).push_back(items[i].name);
    }
    if (!differing.empty()) {
      fail(ErrorKind::mismatch,
           "the ranks differ in the values of {}, and only rank 0's would be saved; to keep each "
           "rank's, name the tensor in an mpi::shard rule",
           list_text(differing));
    }
    if (!numbers.empty()) {
      report_.notes.push_back("these are saved as 0, though the ranks' numbers differ: " +
                              list_text(numbers));
    }
  }

  std::vector<std::uint64_t> gather(const std::vector<std::uint64_t>& own) {
    std::vector<std::uint64_t> all(own.size() * group_.size());
    errors_.agree();
    group_.all_gather(own.data(), all.data(), std::span(own).size_bytes());
    return all;
  }

  [[nodiscard]] std::uint64_t fact(const std::vector<std::uint64_t>& facts, std::size_t index,
                                   int rank) const {
    return facts[facts.size() / group_.size() * rank + index];
  }

  // An empty shard is left out, unless all are.
  [[nodiscard]] bool is_written_by(const Item& item, const std::vector<std::uint64_t>& facts,
                                   std::size_t index, int rank) const {
    if (!axis_of(item)) return rank == 0;
    bool are_empty = rank == 0;
    for (int other = 0; other < group_.size(); ++other)
      are_empty = are_empty && fact(facts, index, other) == 0;
    return are_empty || fact(facts, index, rank) > 0;
  }

  void add_chunks(std::vector<Item>& items, const std::vector<std::uint64_t>& facts,
                  const std::vector<std::uint64_t>& places) {
    for (std::size_t i = 0; i < items.size(); ++i) {
      Item& item = items[i];
      const auto axis = axis_of(item);
      Shape origin(item.shape.size());
      Shape extents = item.shape;
      for (int rank = 0; rank < group_.size(); ++rank) {
        if (axis) extents[*axis] = static_cast<std::int64_t>(fact(facts, i, rank));
        if (const std::uint64_t length = fact(places, 2 * i + 1, rank))
          item.chunks.push_back(
              {static_cast<std::size_t>(rank), fact(places, 2 * i, rank), length, origin, extents});
        if (axis) item.shape[*axis] = origin[*axis] += extents[*axis];
      }
    }
  }

  std::vector<std::string> rank_files() {
    std::vector<std::string> names = Folder(output_.store(), path_text(folder_)).list();
    std::erase_if(names, [](const std::string& name) { return !generation_of(name); });
    return names;
  }

  // Returns a generation that no file has. The lock keeps another job from removing our files.
  std::uint64_t begin() {
    if (make_folders(folder_) && options_.durable) sync_folder(folder_ / "..");
    lock_.emplace(commit_lock_of(folder_ / distributed_names().file), nullptr);
    lock_->keep(false);
    if (!options_.overwrite && name_exists(folder_ / kMetadataName)) fail_exists(kMetadataName);
    std::uint64_t next = 0;
    for (const std::string& name : rank_files())
      next = std::max(next, generation_of(name).value_or(0) + 1);
    return next;
  }

  void put(const std::string& name, const Checkpoint& plain, const FileLayout& layout) {
    const Shard shard{plain, layout};
    const auto destination = output_.destination(path_text(folder_), checkpoint_names(name),
                                                 {.durable = options_.durable});
    WrittenFiles written =
        write_files(*destination, name, {&shard, 1},
                    {options_.verify_checksums, options_.threads, options_.progress}, {});
    written.out_of_range.add_to(report_);
    report_.notes.insert(report_.notes.end(), written.notes.begin(), written.notes.end());
  }

  void expect_all_files() const {
    for (const std::string& name : files_) {
      if (!status_of(folder_ / name))
        fail(ErrorKind::io, "rank 0 does not see {}; all ranks must share the folder", name);
    }
  }

  void commit(const std::string& metadata) {
    put(kMetadataName, {}, {.size = metadata.size(), .write_frame = [&](Sink& sink, auto) {
                              sink.write_text(0, metadata);
                            }});
    for (const std::string& name : rank_files()) {
      if (std::ranges::count(files_, name) == 0) remove_file(folder_ / name);
    }
  }

  CollectiveErrors& errors_;
  Group& group_;
  const std::filesystem::path& folder_;
  const SaveOptions& options_;
  LocalOutput output_;
  ShardAxes axes_;
  SaveReport report_;
  std::vector<std::string> files_;
  std::optional<LockFile> lock_;
};

}  // namespace

SaveReport save_together(Group& group, const std::filesystem::path& folder, const Field& model,
                         const SaveOptions& options) {
  CollectiveErrors errors(group);
  SaveReport report;
  try {
    errors.run([&] { report = CollectiveSave(errors, folder, options).run(model); });
  } catch (const Error& error) {
    rethrow_in("cannot save " + shown_path(path_text(folder)), error);
  }
  return report;
}

}  // namespace statedict::detail
