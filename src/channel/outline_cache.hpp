// Turns a shared channel's slots into checkpoints. From one version to the next the outline seldom
// changes, so a checkpoint that is no longer in use is pointed at the next slot.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "statedict/checkpoint.hpp"

namespace statedict::detail {

/// Any thread may use it.
class OutlineCache {
 public:
  /// Messages call its checkpoints `name`.
  explicit OutlineCache(std::string name) : name_(std::move(name)) {}

  /// The checkpoint of a packing in `block`, which it keeps alive, and its `Publication::recycle`.
  /// That must not outlive this object. Throws `ErrorKind::corrupt`.
  std::pair<Checkpoint, std::function<void()>> read(std::shared_ptr<const std::byte> block,
                                                    std::uint64_t bytes, std::string_view outline);

 private:
  struct Parsed;
  std::shared_ptr<Parsed> take_spare(std::uint64_t bytes, std::string_view outline);
  void keep(std::shared_ptr<Parsed> parsed);

  std::string name_;
  std::vector<std::shared_ptr<Parsed>> spares_;
};

}  // namespace statedict::detail
