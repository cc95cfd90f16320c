// Memory for the new tensors of one operation, cut from a few large mappings. By itself, a tensor
// below a huge page, like the tail of a larger one, would get small pages, and their first touch
// costs several times the read that fills them.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "base/memory.hpp"

namespace statedict::detail {

/// One thread allocates from it, and any may free what it gave, at any time. A tensor of 64 KiB or
/// more gives its pages back when it is freed. A smaller one shares a huge page with its
/// neighbours, which goes back with the last of them.
class Slabs {
 public:
  /// Announces an `allocate` of that size. All are announced before the first, in their order.
  void expect(std::size_t bytes);
  /// As `detail::allocate`.
  Memory allocate(std::size_t bytes);

 private:
  struct Release {
    void operator()(Slab* slab) const noexcept;
  };
  struct Supply {
    std::unique_ptr<Slab, Release> slab;
    std::size_t used = 0;
    std::vector<std::size_t> planned;  // The size of each slab.
    std::size_t next = 0;              // In `planned`.
  };

  Supply small_;
  Supply large_;
};

/// Frees what `Slabs::allocate` cut from `slab`.
void give_back(Slab& slab, std::byte* memory, std::size_t bytes) noexcept;

}  // namespace statedict::detail
