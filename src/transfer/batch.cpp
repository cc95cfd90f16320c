#include "transfer/batch.hpp"

#include "tensor/device.hpp"

namespace statedict::detail {
namespace {

// A part of a spool. It has no `source`, since the spool ends before the transfer does.
class SpooledStorage final : public Storage {
 public:
  SpooledStorage(const Spool& spool, std::uint64_t offset, std::uint64_t size)
      : Storage(size), spool_(spool), offset_(offset) {}

  void read(std::uint64_t offset, std::span<std::byte> out, ReadContext&) const override {
    spool_.read(offset_ + offset, out);
  }
  [[nodiscard]] const std::byte* address() const override {
    return spool_.address() == nullptr ? nullptr : spool_.address() + offset_;
  }

 private:
  const Spool& spool_;
  std::uint64_t offset_;
};

}  // namespace

bool Batch::has_room_for(std::span<const Hold> holds) const {
  std::uint64_t more = 0;
  for (const Hold& hold : holds) more += keys_.contains(hold.key()) ? 0 : hold.bytes();
  return more == 0 || bytes_ + more <= kLargestSpoolInMemory;
}

void Batch::hold(const HoldFinder& finder, Transfer::Job job) {
  for (const Hold& hold : finder.holds()) {
    if (!keys_.insert(hold.key()).second) continue;
    Place& place = places_.emplace_back(Place{hold, spool_bytes_});
    bytes_ += hold.bytes();
    if (!hold.is_whole()) spool_bytes_ += round_up(hold.bytes(), kCacheLine);
    while (std::ssize(levels_) < hold.level) levels_.emplace_back();
    TaskList& tasks = levels_[hold.level - 1];
    tasks.start_job(job, finder.is_sequential() || (hold.storage && is_sequential(*hold.storage)));
    if (hold.storage && is_on_device(*hold.storage)) tasks.use_device();
    add_tasks(place, tasks);
  }
}

void Batch::add_tasks(Place& place, TaskList& tasks) {
  const Hold& hold = place.hold;
  if (hold.is_whole()) {
    return tasks.add_work(1, static_cast<std::int64_t>(hold.bytes()), 1,
                          [&place](Worker& worker, std::int64_t, std::int64_t) {
                            place.whole = place.hold.storage->as_derived()->compute_whole(worker);
                          });
  }
  TensorPtr tensor = hold.tensor;
  if (!tensor) {
    const DerivedStorage* const derived = hold.storage->as_derived();
    const DType dtype = derived != nullptr ? derived->dtype() : DType::uint8;
    const auto count = static_cast<std::int64_t>(hold.bytes() / element_size(dtype));
    tensor = std::make_shared<LazyTensor>(dense_tensor(hold.storage, dtype, {count}));
  }
  const std::size_t size = element_size(tensor->dtype);
  tasks.add_stream({{tensor, tensor->dtype}}, hold.tensor != nullptr,
                   [this, &place, size](const Chunk& chunk, const Chunk&) {
                     spool_->write(place.offset + chunk.first * size, chunk.bytes);
                   });
}

void Batch::publish(Place& place, Held& held) const {
  const Hold& hold = place.hold;
  StoragePtr storage = hold.is_whole()
                           ? memory_storage(std::move(place.whole), hold.bytes())
                           : std::make_shared<SpooledStorage>(*spool_, place.offset, hold.bytes());
  if (hold.storage) {
    held.storages.emplace(hold.storage.get(), std::move(storage));
  } else {
    held.tensors.emplace(hold.tensor.get(),
                         dense_tensor(std::move(storage), hold.tensor->dtype, hold.tensor->shape));
  }
}

void Batch::run(Held& held, const std::function<void(const TaskList&)>& run) {
  spool_.emplace(spool_bytes_);
  for (int level = 1; level <= std::ssize(levels_); ++level) {
    run(levels_[level - 1]);
    for (Place& place : places_) {
      if (place.hold.level == level) publish(place, held);
    }
  }
  run(jobs_);
  held = {};
  spool_.reset();
}

}  // namespace statedict::detail
