#include "group/save_plan.hpp"

#include <algorithm>
#include <deque>

#include "base/crc32.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/distributed/replicas.hpp"
#include "tensor/part.hpp"
#include "tree/names.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

using SavedItem = DistributedItems::Item;

std::uint64_t text_fact(std::string_view text, std::uint32_t before = 0) {
  return crc32_of(std::as_bytes(std::span(text)), before);
}

// Each rank tells the others these facts of each item: a checksum if it has all of the value, and
// then the origin and the extents of its box.
class SavePlanner {
 public:
  SavePlanner(CollectiveErrors& errors, DistributedItems& all, const ShardAxes& axes)
      : errors_(errors),
        ranks_(errors.group().size()),
        all_(all),
        items_(all.items),
        axes_(axes),
        loads_(ranks_) {}

  void exchange(const TransferOptions& transfer) {
    if (!errors_.agree(outline())) {
      fail(ErrorKind::mismatch,
           "the ranks differ in their names, dtypes, or shapes apart from the axes that shard "
           "rules name");
    }
    facts_ = errors_.gather(own_facts(transfer));
  }

  void share_out(Differing differing, std::vector<std::string>& notes) {
    std::vector<std::string> refused;
    std::vector<std::string> numbers;
    for (std::size_t i = 0; i < starts_.size(); ++i) {
      const std::vector<int> holders = assign_boxes(i);
      const auto is_as_first = [&](int rank) {
        return checksum(i, rank) == checksum(i, holders[0]);
      };
      if (std::ranges::all_of(holders, is_as_first)) continue;
      const auto is_own_rank = [&](int rank) {
        return checksum(i, rank) == text_fact(std::to_string(rank));
      };
      if (differing == Differing::kept && std::ssize(holders) == ranks_) {
        keep_for_each_rank(i);
      } else {
        const bool is_rank = !items_[i].tensor && !counts_progress(items_[i].name) &&
                             std::ranges::all_of(holders, is_own_rank);
        (is_rank ? numbers : refused).push_back(items_[i].name);
      }
    }
    if (!refused.empty()) {
      fail(ErrorKind::mismatch,
           "the ranks differ in the values of {}, and only rank 0's would be saved; to keep each "
           "rank's, save to a CheckpointFolder, or name the tensor in an mpi::shard rule",
           list_text(refused));
    }
    if (!numbers.empty())
      notes.push_back("these are saved as 0, though the ranks' numbers differ: " +
                      list_text(numbers));
  }

  FileLayout lay_out() {
    const auto is_own = [&](const DistributedItems::Chunk& chunk) {
      return std::cmp_equal(chunk.file, errors_.group().rank());
    };
    std::vector<bool> wanted;
    wanted.reserve(items_.size());
    for (const SavedItem& item : items_) wanted.push_back(std::ranges::any_of(item.chunks, is_own));
    std::vector<std::uint64_t> places;
    FileLayout layout = all_.lay_out(wanted, places);
    // A rank's own values are many items, of which each rank writes few.
    std::vector<std::uint64_t> own;
    std::vector<std::size_t> next(ranks_);
    for (std::size_t i = 0; i < items_.size(); ++i) {
      if (wanted[i]) own.insert(own.end(), {places[2 * i], places[2 * i + 1]});
      for (const DistributedItems::Chunk& chunk : items_[i].chunks) next[chunk.file] += 2;
    }
    own.resize(std::ranges::max(next));
    places = errors_.gather(own);
    for (std::size_t rank = 0; rank < next.size(); ++rank) next[rank] = rank * own.size();
    for (SavedItem& item : items_) {
      for (DistributedItems::Chunk& chunk : item.chunks) {
        chunk.offset = places[next[chunk.file]++];
        chunk.length = places[next[chunk.file]++];
      }
    }
    return layout;
  }

 private:
  [[nodiscard]] std::optional<std::size_t> axis_of(const SavedItem& item) const {
    const auto found = axes_.find(item.name);
    return found != axes_.end() && item.tensor ? std::optional(found->second) : std::nullopt;
  }

  // What must be the same on every rank.
  [[nodiscard]] std::uint64_t outline() const {
    std::uint64_t crc = 0;
    std::size_t sharded = 0;
    for (const SavedItem& item : items_) {
      Shape shape = item.shape;
      if (const auto axis = axis_of(item)) shape[*axis] = -1;
      sharded += axis_of(item) ? 1 : 0;
      crc = text_fact(
          fmt::format("{} {} {}", item.name, item.tensor ? to_string(item.tensor->dtype) : "",
                      shape_text(shape)),
          crc);
    }
    if (sharded != axes_.size()) {
      fail(ErrorKind::unsupported,
           "a shard is a NumPy array or lies in a tuple, which this format saves whole");
    }
    return items_.size() << 32 | crc;
  }

  std::vector<std::uint64_t> own_facts(const TransferOptions& options) {
    std::vector<std::uint64_t> facts;
    std::deque<std::pair<std::size_t, CrcCollector>> crcs;
    Transfer transfer(options);
    const auto read = [&](const SavedItem& item, const TensorPtr& tensor) {
      if (ranks_ == 1) return;
      auto& [position, crc] = crcs.emplace_back();
      position = starts_.back();
      transfer.stream(item.name, tensor, tensor->dtype,
                      [&own = crc, size = element_size(tensor->dtype)](const Chunk& chunk) {
                        own.add(chunk.first * size, chunk.bytes);
                      });
    };
    for (SavedItem& item : items_) {
      starts_.push_back(facts.size());
      facts.push_back(item.tensor ? 0 : text_fact(repr(*item.value, std::string::npos)));
      if (!item.tensor) {
        // A tuple is one item, with the tensors in it.
        for (const Leaf& leaf : name_values(*item.value, {}, Leaves::tensors).leaves)
          read(item, leaf.value->get<TensorValue>()->tensor);
        continue;
      }
      Shape origin(item.shape.size());
      if (std::optional<OwnPart> part = own_part(*item.tensor)) {
        all_.write_only(item, std::move(part->tensor));
        origin = part->origin;
      } else if (!axis_of(item)) {
        read(item, item.tensor);
      }
      facts.insert(facts.end(), origin.begin(), origin.end());
      facts.insert(facts.end(), item.tensor->shape.begin(), item.tensor->shape.end());
    }
    transfer.run();
    constexpr std::uint64_t kOddFactor = 0x9e3779b97f4a7c15;
    for (auto& [at, crc] : crcs) facts[at] = facts[at] * kOddFactor + crc.value();
    return facts;
  }

  [[nodiscard]] const std::uint64_t* facts_of(std::size_t item, int rank) const {
    return &facts_[facts_.size() / ranks_ * rank + starts_[item]];
  }

  [[nodiscard]] std::uint64_t checksum(std::size_t item, int rank) const {
    return *facts_of(item, rank);
  }

  // Gives each distinct box to the least busy of the ranks that have it. Returns the ranks that
  // have all of the value.
  std::vector<int> assign_boxes(std::size_t index) {
    SavedItem& item = items_[index];
    const std::optional<std::size_t> axis = axis_of(item);
    const std::size_t axes = item.shape.size();
    std::map<std::pair<Shape, Shape>, std::vector<int>> boxes;
    if (axis) item.shape[*axis] = 0;
    for (int rank = 0; rank < ranks_; ++rank) {
      const std::uint64_t* const box = facts_of(index, rank) + 1;
      Shape origin(box, box + axes);
      const Shape extents(box + axes, box + 2 * axes);
      if (axis) item.shape[*axis] = (origin[*axis] = item.shape[*axis]) + extents[*axis];
      if (numel(extents) > 0) boxes[{origin, extents}].push_back(rank);
    }
    if (boxes.empty() && numel(item.shape) == 0) boxes[{Shape(axes), item.tensor->shape}] = {0};
    std::int64_t covered = 0;
    for (const auto& [box, holders] : boxes) {
      // Rank 0 writes what is small, so that a reader finds it in one file.
      constexpr std::int64_t kLeastShared = 1 << 16;
      const int writer =
          numel(box.second) < kLeastShared
              ? holders[0]
              : std::ranges::min(holders, {}, [&](int rank) { return loads_[rank]; });
      loads_[writer] += numel(box.second);
      covered += numel(box.second);
      item.chunks.push_back({static_cast<std::size_t>(writer), 0, 0, box.first, box.second});
    }
    if (covered != numel(item.shape)) {
      fail(ErrorKind::mismatch,
           "the ranks' parts of {} are {} of its {} elements; give the group of all ranks that "
           "have a part",
           printable(item.name), covered, numel(item.shape));
    }
    return boxes.size() == 1 && !axis ? boxes.begin()->second : std::vector<int>();
  }

  // The name itself has rank 0's value, which is what PyTorch's own loader finds.
  void keep_for_each_rank(std::size_t index) {
    items_[index].chunks[0].file = 0;
    for (int rank = 1; rank < ranks_; ++rank) {
      SavedItem own = items_[index];
      own.path = {kRanksKey, std::to_string(rank), own.name};
      own.name = fmt::format("{}.{}.{}", kRanksKey, rank, own.name);
      own.chunks[0].file = rank;
      items_.push_back(std::move(own));
    }
  }

  CollectiveErrors& errors_;
  int ranks_;
  DistributedItems& all_;
  std::vector<SavedItem>& items_;
  const ShardAxes& axes_;
  std::vector<std::int64_t> loads_;  // The elements that each rank has been given to write.
  std::vector<std::size_t> starts_;  // Of each item, among one rank's facts.
  std::vector<std::uint64_t> facts_;
};

}  // namespace

FileLayout plan_together(CollectiveErrors& errors, DistributedItems& all, const ShardAxes& axes,
                         Differing differing, const TransferOptions& transfer,
                         std::vector<std::string>& notes) {
  SavePlanner planner(errors, all, axes);
  planner.exchange(transfer);
  planner.share_out(differing, notes);
  return planner.lay_out();
}

}  // namespace statedict::detail
