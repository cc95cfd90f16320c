// Room for bytes whose total is not known beforehand.
#pragma once

#include <list>
#include <mutex>
#include <vector>

#include "io/spool.hpp"

namespace statedict::detail {

/// The first bytes lie in memory, and the rest in TMPDIR. Several threads may use it at once.
class Pile : public std::enable_shared_from_this<Pile> {
 public:
  struct Run {
    const Spool* spool = nullptr;
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };

  Run add(std::span<const std::byte> bytes);

  /// The runs, one after another. It keeps the pile alive. `name` is already printable.
  SourcePtr joined(std::vector<Run> runs, std::string name);

 private:
  std::mutex mutex_;
  std::list<Spool> spools_;
  std::uint64_t used_ = 0;  // Of the last spool.
  std::uint64_t room_ = 0;  // Of all of them.
};

}  // namespace statedict::detail
