// A channel between processes. A publisher locks a slot that nobody reads, fills it, and then makes
// it the latest in one atomic step. A subscriber locks the latest slot for reading. Nobody waits
// for a lock, and the kernel drops a dead process's, so there is nothing to recover after a kill.
#ifdef __linux__

#include <algorithm>
#include <cstring>
#include <map>
#include <thread>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "channel/control.hpp"
#include "channel/exchange.hpp"
#include "channel/forks.hpp"
#include "channel/outline_cache.hpp"
#include "channel/slot_files.hpp"
#include "io/bytes.hpp"
#include "os/shared_memory.hpp"
#include "snapshot/outline.hpp"

namespace statedict::detail {
namespace {

using Access = Segment::Access;
using Loan = SlotFiles::Loan;

constexpr const char* kControlFile = "control";
// A slot that this many publications in a row did not need gives its memory back.
constexpr std::uint64_t kIdlePublications = 32;
// Lets an outline grow a little without new pages.
constexpr std::uint64_t kOutlineRoom = 4096;
// Bounds the delay if a publisher dies after its flip and before it wakes the sleepers.
constexpr std::chrono::nanoseconds kLongestSleep = std::chrono::milliseconds(200);

[[noreturn]] void fail_no_room(std::uint64_t bytes) {
  fail(ErrorKind::io,
       "/dev/shm has no room for another {}; a channel needs two to three times its weights (for "
       "Docker, raise --shm-size)",
       size_text(bytes));
}

std::shared_ptr<Control> map_control(const SegmentFolder& folder) {
  const Segment file = folder.open(kControlFile);
  if (!file.reserve(sizeof(Control))) fail_no_room(sizeof(Control));
  return std::reinterpret_pointer_cast<Control>(file.map(sizeof(Control), Access::write));
}

// With `only_finish`, it completes a removal whose process died, and leaves a live channel alone.
void remove_channel(std::string_view name, bool only_finish) {
  const SegmentFolder folder(name, Access::write);
  const Segment file = folder.open(kControlFile);
  if (file.size() >= sizeof(Control)) {
    const std::shared_ptr<Control> control = map_control(folder);
    if (only_finish && control->latest != Control::kRemoved) return;
    if (control->format == Control::kFormat) control->latest = Control::kRemoved;
    wake_all(control->latest);
  }
  folder.remove(kControlFile);
}

class SharedExchange final : public MemoryExchange {
 public:
  explicit SharedExchange(std::string_view name)
      : name_(printable(name)), folder_(name, Access::read), control_(map_control(folder_)) {
    std::uint64_t format = 0;
    control_->format.compare_exchange_strong(format, Control::kFormat);
    folder_.unlock();
    if (format != 0 && format != Control::kFormat) {
      fail(ErrorKind::unsupported,
           "another release of statedict made it, in another format; use that release, or call "
           "Channel::remove");
    }
  }

  [[nodiscard]] bool is_removed() const { return control_->latest == Control::kRemoved; }

  [[nodiscard]] std::uint64_t stamp() const override {
    const std::uint64_t stamp = control_->latest;
    if (stamp != Control::kRemoved) return stamp;
    fail(ErrorKind::not_found, "the channel '{}' was removed; Channel::shared starts it anew",
         name_);
  }

  [[nodiscard]] std::optional<std::uint64_t> version() const override { return latest().second; }

  void publish(const Checkpoint& weights, std::uint64_t version) override {
    const Packing packing(as_plain_data(weights));
    const std::string outline = write_outline(packing);
    const auto [index, file] = claim();
    trim(kIdlePublications);
    Control::Slot& slot = control_->slots[index];
    resize(slot, *file, packing.bytes() + outline.size());
    const std::shared_ptr<std::byte> block = mapping(index, Access::write);
    packing.copy_to(block.get());
    std::memcpy(block.get() + packing.bytes(), outline.data(), outline.size());
    slot.data_bytes = packing.bytes();
    slot.outline_bytes = outline.size();
    slot.version = version;
    // Lets subscribers in, and keeps other publishers out until the slot is the latest.
    static_cast<void>(file->try_lock(Access::read));
    flip(index, version);
  }

  Publication take() override {
    for (;; std::this_thread::yield()) {
      const std::uint64_t stamp = this->stamp();
      const std::uint64_t index = stamp % Control::kSlots;
      Loan file = open(index);
      if (file->try_lock(Access::read) && this->stamp() == stamp) {
        return read(stamp, std::move(file));
      }
    }
  }

  void sleep(std::uint64_t stamp, std::chrono::nanoseconds timeout) override {
    sleep_while(control_->latest, stamp, std::min(timeout, kLongestSleep));
  }

 private:
  struct Mapping {
    std::shared_ptr<std::byte> data;
    std::uint64_t bytes = 0;
  };
  // A version that somebody reads.
  struct Hold {
    Loan lock;
    std::shared_ptr<std::byte> block;
  };

  [[nodiscard]] Loan open(std::uint64_t index) const {
    try {
      return slot_files_->lend(folder_, index);
    } catch (const Error&) {
      static_cast<void>(stamp());  // Throws the better error if the channel has just been removed.
      throw;
    }
  }

  // The stamp, and its version.
  [[nodiscard]] std::pair<std::uint64_t, std::optional<std::uint64_t>> latest() const {
    for (std::uint64_t stamp = 0; (stamp = this->stamp()) != 0;) {
      const std::uint64_t version = control_->slots[stamp % Control::kSlots].version;
      if (this->stamp() == stamp) return {stamp, version};
    }
    return {};
  }

  [[nodiscard]] bool is_latest(std::uint64_t index) const {
    const std::uint64_t stamp = this->stamp();
    return stamp != 0 && stamp % Control::kSlots == index;
  }

  // The slot's file, locked for writing, unless it is the latest or somebody uses it.
  [[nodiscard]] std::optional<Loan> try_claim(std::uint64_t index) const {
    if (is_latest(index)) return std::nullopt;
    Loan file = open(index);
    if (!file->try_lock(Access::write) || is_latest(index)) return std::nullopt;
    return file;
  }

  // Takes the lowest free slot, so that the higher ones fall idle.
  std::pair<std::uint64_t, Loan> claim() {
    for (std::uint64_t index = 0; index < Control::kSlots; ++index) {
      std::optional<Loan> file = try_claim(index);
      if (!file) continue;
      for (std::uint64_t count = control_->slots_in_use; count <= index;) {
        control_->slots_in_use.compare_exchange_weak(count, index + 1);
      }
      control_->slots[index].used = stamp() + 1;
      return {index, *std::move(file)};
    }
    fail(ErrorKind::limit, "subscribers hold on to {} versions, in views or checkpoints",
         Control::kSlots);
  }

  void resize(Control::Slot& slot, const Segment& file, std::uint64_t bytes) {
    if (slot.capacity >= bytes && slot.capacity / 2 <= bytes + kOutlineRoom) return;
    slot.capacity = 0;
    file.clear();
    if (!file.reserve(bytes + kOutlineRoom)) {
      trim(0);
      if (!file.reserve(bytes + kOutlineRoom)) fail_no_room(bytes);
    }
    slot.capacity = bytes + kOutlineRoom;
  }

  void flip(std::uint64_t index, std::uint64_t version) {
    for (;;) {
      auto [stamp, previous] = latest();
      expect_newer(version, previous);
      const std::uint64_t next = (stamp / Control::kSlots + 1) * Control::kSlots + index;
      if (control_->latest.compare_exchange_strong(stamp, next)) break;
    }
    wake_all(control_->latest);
  }

  // Frees the slots that were last written at least `age` publications ago.
  void trim(std::uint64_t age) {
    const std::uint64_t count = std::min<std::uint64_t>(control_->slots_in_use, Control::kSlots);
    for (std::uint64_t index = 0; index < count; ++index) {
      Control::Slot& slot = control_->slots[index];
      const std::uint64_t used = slot.used;
      if (used == 0 || (used - 1) / Control::kSlots + age > stamp() / Control::kSlots) continue;
      if (const std::optional<Loan> file = try_claim(index)) {
        slot.capacity = 0;
        (*file)->clear();
        slot.used = 0;
      }
    }
  }

  // Mappings are kept, as faulting one in costs more than the copy. They hold no memory: a slot
  // that is freed loses its pages in every process.
  std::shared_ptr<std::byte> mapping(std::uint64_t index, Access access) {
    const std::uint64_t bytes = control_->slots[index].capacity;
    auto lock = lock_channels();
    Mapping& kept = mappings_[{index, access}];
    if (kept.data && kept.bytes >= bytes) return kept.data;
    lock.unlock();
    Mapping fresh{open(index).release().map(bytes, access), bytes};
    lock.lock();
    std::swap(kept, fresh);
    std::shared_ptr<std::byte> data = kept.data;
    lock.unlock();  // Before the old one is unmapped.
    return data;
  }

  Publication read(std::uint64_t stamp, Loan lock) {
    const std::uint64_t index = stamp % Control::kSlots;
    const Control::Slot& slot = control_->slots[index];
    const std::uint64_t version = slot.version;
    const std::uint64_t data_bytes = slot.data_bytes;
    const std::uint64_t outline_bytes = slot.outline_bytes;
    if (!fits_within(data_bytes, outline_bytes, slot.capacity)) {
      fail(ErrorKind::corrupt, "version {} of the channel '{}' is damaged; remove the channel",
           version, name_);
    }
    const auto hold = std::make_shared<Hold>(Hold{std::move(lock), mapping(index, Access::read)});
    const std::byte* const block = hold->block.get();
    const std::string_view outline = as_text({block + data_bytes, outline_bytes});
    auto [weights, recycle] = outlines_.read({hold, block}, data_bytes, outline);
    return {stamp, version, std::move(weights), std::move(recycle)};
  }

  std::string name_;
  SegmentFolder folder_;
  std::shared_ptr<Control> control_;
  std::shared_ptr<SlotFiles> slot_files_ = std::make_shared<SlotFiles>();
  OutlineCache outlines_{fmt::format("the channel '{}'", name_)};
  std::map<std::pair<std::uint64_t, Access>, Mapping> mappings_;
};

}  // namespace

std::shared_ptr<Exchange> shared_exchange(std::string_view name) {
  for (;;) {
    auto exchange = std::make_shared<SharedExchange>(name);
    if (!exchange->is_removed()) return exchange;
    remove_channel(name, true);
  }
}

void remove_shared_exchange(std::string_view name) { remove_channel(name, false); }

}  // namespace statedict::detail

#endif
