// Keeps the slots' files open between uses, since opening and closing one costs more than all else
// that a small version needs.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "os/shared_memory.hpp"

namespace statedict::detail {

/// Any thread may use it. A forked child shares its parent's openings, and so their locks; neither
/// unlocks or reuses one from before a fork.
class SlotFiles : public std::enable_shared_from_this<SlotFiles> {
  struct Opening {
    Segment file;
    std::uint64_t slot;
    std::uint64_t forks;  // The process's count when it was opened.
  };

 public:
  /// An opening that nobody else uses. Its lock ends with it, or with its process.
  class Loan {
   public:
    Loan(Loan&&) = default;
    Loan& operator=(Loan&&) = delete;
    ~Loan();

    const Segment& operator*() const { return opening_.file; }
    const Segment* operator->() const { return &opening_.file; }
    /// Keeps the opening from being lent again.
    Segment release() && {
      lender_.reset();
      return std::move(opening_.file);
    }

   private:
    friend class SlotFiles;
    Loan(Opening opening, std::weak_ptr<SlotFiles> lender);

    Opening opening_;
    std::weak_ptr<SlotFiles> lender_;
  };

  SlotFiles();

  /// Opens or creates the slot's file. It is always given the same `folder`.
  Loan lend(const SegmentFolder& folder, std::uint64_t slot);

 private:
  std::vector<Opening> spares_;
};

}  // namespace statedict::detail
