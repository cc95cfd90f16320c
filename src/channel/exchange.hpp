// Where a channel keeps its latest version. Any thread may use it.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "statedict/checkpoint.hpp"

namespace statedict::detail {

struct Publication {
  std::uint64_t stamp;
  std::uint64_t version;
  Checkpoint weights;  ///< Its memory is not reused while anything of it lives.
  /// May be unset. Calling it says that nothing of `weights` is or will be in use any more.
  std::function<void()> recycle = {};
};

class Exchange {
 public:
  virtual ~Exchange() = default;

  /// Zero before the first version, and different after each. It is all that a poll reads.
  [[nodiscard]] virtual std::uint64_t stamp() const = 0;
  [[nodiscard]] virtual std::optional<std::uint64_t> version() const = 0;
  /// Copies `weights`, and then makes them the latest if `expect_newer` still passes.
  virtual void publish(const Checkpoint& weights, std::uint64_t version) = 0;
  /// The latest version. The stamp is not zero.
  virtual Publication take() = 0;
  /// Sleeps while the stamp is `stamp`, for `timeout` at most. It may return early.
  virtual void sleep(std::uint64_t stamp, std::chrono::nanoseconds timeout) = 0;
};

/// Throws `ErrorKind::invalid_argument` unless `version` is above `latest`.
void expect_newer(std::uint64_t version, std::optional<std::uint64_t> latest);

std::shared_ptr<Exchange> local_exchange();
std::shared_ptr<Exchange> shared_exchange(std::string_view name);
void remove_shared_exchange(std::string_view name);

}  // namespace statedict::detail
