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
class Readings {
 public:
  /// Messages call its checkpoints `name`.
  explicit Readings(std::string name) : name_(std::move(name)) {}

  /// The checkpoint of a packing in `block`, which it keeps alive, and its `Publication::recycle`.
  /// That must not outlive this object. Throws `ErrorKind::corrupt`.
  std::pair<Checkpoint, std::function<void()>> read(std::shared_ptr<const std::byte> block,
                                                    std::uint64_t bytes, std::string_view outline);

 private:
  struct Reading;
  std::shared_ptr<Reading> take_spare(std::uint64_t bytes, std::string_view outline);
  void keep(std::shared_ptr<Reading> reading);

  std::string name_;
  std::vector<std::shared_ptr<Reading>> spares_;
};

}  // namespace statedict::detail
