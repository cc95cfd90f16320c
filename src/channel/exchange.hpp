// Where a channel keeps its latest version. Any thread may use it.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "statedict/channel.hpp"

namespace statedict::detail {

/// What an update has left a subscriber with.
struct Delivery {
  std::uint64_t stamp;
  std::uint64_t version;
  LoadReport report;
  std::shared_ptr<const Holding> holding = {};  ///< What only a stored channel needs to remember.
};

class Exchange {
 public:
  virtual ~Exchange() = default;

  /// Zero before the first version, and different after each. It is all that a poll reads.
  [[nodiscard]] virtual std::uint64_t stamp() const = 0;
  [[nodiscard]] virtual std::optional<std::uint64_t> version() const = 0;
  /// Copies `weights`, and then makes them the latest if `expect_newer` still passes.
  virtual void publish(const Checkpoint& weights, std::uint64_t version) = 0;
  /// Loads the latest version, once there is one. `holding` is that of the last delivery.
  virtual Delivery deliver(const Field& model, const LoadOptions& options,
                           const Holding* holding) = 0;
  /// Sleeps while the stamp is `stamp`, for `timeout` at most. It may return early.
  virtual void sleep(std::uint64_t stamp, std::chrono::nanoseconds timeout) = 0;
};

struct Publication {
  std::uint64_t stamp;
  std::uint64_t version;
  Checkpoint weights;  ///< Its memory is not reused while anything of it lives.
  /// May be unset. Calling it says that nothing of `weights` is or will be in use any more.
  std::function<void()> recycle = {};
};

/// One whose versions lie whole in this machine's memory.
class MemoryExchange : public Exchange {
 public:
  Delivery deliver(const Field& model, const LoadOptions& options, const Holding* holding) final;

 private:
  /// The latest version. The stamp is not zero.
  virtual Publication take() = 0;
};

/// The two halves of `Subscriber::wait`, for a front that must describe its model in between.
struct SubscriberSteps {
  static bool has_news(const Subscriber& subscriber, std::chrono::duration<double> timeout) {
    return subscriber.has_news(timeout);
  }
  static LoadReport apply(Subscriber& subscriber, const Field& model, const LoadOptions& options) {
    return subscriber.apply(model, options);
  }
};

/// Throws `ErrorKind::invalid_argument` unless `version` is above `latest`.
void expect_newer(std::uint64_t version, std::optional<std::uint64_t> latest);

std::shared_ptr<Exchange> local_exchange();
std::shared_ptr<Exchange> shared_exchange(std::string_view name);
void remove_shared_exchange(std::string_view name);

}  // namespace statedict::detail
