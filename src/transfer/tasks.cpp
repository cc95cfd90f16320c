#include "transfer/tasks.hpp"

#include <array>
#include <mutex>

#include "transfer/tiles.hpp"

namespace statedict::detail {
namespace {

constexpr std::int64_t kDeviceTaskBytes = 2 * kScratchBytes;
constexpr unsigned kMostStreamingThreads = 8;
constexpr unsigned kMostTilingThreads = 2;

std::int64_t elements_in(std::size_t bytes, DType dtype) {
  return static_cast<std::int64_t>(bytes / element_size(dtype));
}

}  // namespace

void TaskList::add(std::int64_t steps, std::int64_t bytes, std::int64_t unit, Task::Action action) {
  const std::int64_t task_bytes = uses_device_ ? kDeviceTaskBytes : kTaskBytes;
  const std::int64_t step = sequential_ ? steps : std::max(unit, task_bytes / bytes / unit * unit);
  for (std::int64_t begin = 0; begin < steps; begin += step) {
    const std::int64_t end = std::min(steps, begin + step);
    const auto weight = static_cast<std::uint64_t>((end - begin) * bytes);
    reserve_more(tasks_, 1);
    tasks_.push_back({job_, action, begin, end, weight});
    bytes_ += weight;
  }
}

void TaskList::add_run(std::int64_t count, std::int64_t size) {
  constexpr std::uint64_t kShortRun = 4096;
  constexpr std::int64_t kMostRuns = 64;
  const auto bytes = static_cast<std::uint64_t>(count * size);
  if (bytes > kShortRun || uses_device_) return add(count, size, 1, {});
  Task* const last = tasks_.empty() ? nullptr : &tasks_.back();
  if (last == nullptr || !std::holds_alternative<Task::WholeRuns>(last->action) ||
      last->job + static_cast<Transfer::Job>(last->end) != job_ || last->end == kMostRuns) {
    return add(1, count * size, 1, Task::WholeRuns{});
  }
  ++last->end;
  ++joined_;
  last->bytes += bytes;
  bytes_ += bytes;
}

void TaskList::add_work(std::int64_t steps, std::int64_t bytes, std::int64_t unit, Work work) {
  add(steps, bytes, unit, &work_.emplace_back(std::move(work)));
}

void TaskList::add_move(Move move) {
  const auto size = static_cast<std::int64_t>(element_size(move.dtype));
  if (move.axes.empty()) move.axes.push_back({1, 1, 1});
  const std::int64_t steps = move.axes[0].extent;
  const std::int64_t unit = move.axes[0].to == 1 ? kBand : 1;
  const std::int64_t bytes = element_count(move.axes) / steps * size;
  add_work(steps, bytes, unit,
           [move = std::move(move), steps](Worker& worker, std::int64_t begin, std::int64_t end) {
             end - begin == steps ? worker.move(move)
                                  : worker.move(move.part(0, begin, end - begin));
           });
}

void TaskList::limit_threads() { most_threads_ = std::min(most_threads_, kMostStreamingThreads); }

void TaskList::add_chunks(std::int64_t count, DType dtype, Work chunk) {
  if (count == 0) return;
  limit_threads();
  const std::int64_t step = elements_in(kScratchBytes, dtype);
  add_work(count, static_cast<std::int64_t>(element_size(dtype)), 1,
           [step, chunk = std::move(chunk)](Worker& worker, std::int64_t begin, std::int64_t end) {
             for (; begin < end; begin += step) chunk(worker, begin, std::min(end, begin + step));
           });
}

void TaskList::add_stream(std::vector<StreamedTensor> tensors, bool by_tiles, Consumer consume) {
  const DType widest =
      std::ranges::max(tensors, {}, [](const auto& one) { return element_size(one.dtype); }).dtype;
  if (by_tiles) return add_tiles(std::move(tensors), widest, std::move(consume));
  const std::int64_t total = tensors[0].tensor->numel();
  add_chunks(total, widest,
             [tensors = std::move(tensors), consume = std::move(consume)](
                 Worker& worker, std::int64_t begin, std::int64_t end) {
               std::array<Scratch, 2> scratch = {Scratch(worker.pool()), Scratch(worker.pool())};
               std::array<Chunk, 2> chunks{};
               for (std::size_t i = 0; i < tensors.size(); ++i) {
                 const auto& [tensor, dtype] = tensors[i];
                 chunks[i] = {begin, end - begin,
                              worker.read(*tensor, begin, end - begin, dtype, scratch[i])};
               }
               consume(chunks[0], chunks[1]);
             });
}

void TaskList::add_tiles(std::vector<StreamedTensor> tensors, DType widest, Consumer consume) {
  most_threads_ = std::min(most_threads_, kMostTilingThreads);
  std::vector<TensorPtr> all(tensors.size());
  std::ranges::transform(tensors, all.begin(), &StreamedTensor::tensor);
  const std::size_t room = kTileBytes / tensors.size();
  const Tiling tiling(all, elements_in(room, widest));
  // A lone stream mostly goes to a file, whose lock two threads' short writes would fight over.
  const auto turn = tensors.size() == 1 ? std::make_shared<std::mutex>() : nullptr;
  const auto stream_tile = [=, tensors = std::move(tensors), consume = std::move(consume)](
                               Worker& worker, const Tiling::Tile& tile) {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      worker.read_box(*tensors[i].tensor, tile.origin, tile.extents, tensors[i].dtype,
                      worker.tile() + i * room);
    }
    const auto lock = turn ? std::unique_lock(*turn) : std::unique_lock<std::mutex>();
    tiling.for_each_run(
        tile, elements_in(kScratchBytes, widest),
        [&](std::int64_t first, std::int64_t position, std::int64_t count) {
          std::array<Chunk, 2> chunks{};
          for (std::size_t i = 0; i < tensors.size(); ++i) {
            const std::size_t size = element_size(tensors[i].dtype);
            chunks[i] = {first, count, {worker.tile() + i * room + position * size, count * size}};
          }
          consume(chunks[0], chunks[1]);
        });
  };
  const auto bytes = static_cast<std::int64_t>(all[0]->numel() * element_size(widest));
  add_work(tiling.count(), bytes / tiling.count(), 1,
           [=](Worker& worker, std::int64_t begin, std::int64_t end) {
             for (; begin < end; ++begin) stream_tile(worker, tiling.tile(begin));
           });
}

}  // namespace statedict::detail
