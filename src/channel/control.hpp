// The page through which the processes of a shared channel agree. It is a stored format: all zeros
// are an empty channel, every change is one atomic step, and any other layout needs a new
// `kFormat`.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace statedict::detail {

struct Control {
  using Word = std::atomic<std::uint64_t>;
  static_assert(Word::is_always_lock_free);

  /// "sdchan01". It also covers the slots' files: a `Packing`, and then its outline.
  static constexpr std::uint64_t kFormat = 0x3130'6e61'6863'6473;
  static constexpr std::uint64_t kSlots = 1024;
  static constexpr std::uint64_t kRemoved = ~std::uint64_t{0};

  /// Describes the file that has its index for a name. It changes only under that file's lock for
  /// writing, and never while it is the latest.
  struct Slot {
    Word version;
    Word data_bytes;
    Word outline_bytes;
    Word capacity;  ///< The file has memory behind at least this many bytes.
    Word used;      ///< The `latest` when it was last written, plus 1. Zero if the file is empty.
  };

  Word format;
  /// The number of publications times `kSlots`, plus the slot of the last one; or `kRemoved`.
  Word latest;
  alignas(64) Word slots_in_use;  ///< The slots from here on have never been written.
  std::array<Slot, kSlots> slots;
};

static_assert(offsetof(Control, slots) == 72 && sizeof(Control::Slot) == 40);

}  // namespace statedict::detail
