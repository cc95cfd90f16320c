// A channel between threads. Each version is an immutable snapshot, so the lock covers only the
// swap of a pointer.
#include <atomic>
#include <condition_variable>
#include <mutex>

#include "base/block_pool.hpp"
#include "channel/exchange.hpp"
#include "snapshot/pack.hpp"

namespace statedict::detail {
namespace {

class LocalExchange final : public MemoryExchange {
 public:
  [[nodiscard]] std::uint64_t stamp() const override { return stamp_; }

  [[nodiscard]] std::optional<std::uint64_t> version() const override {
    const std::lock_guard lock(mutex_);
    return latest_ ? std::optional(latest_->version) : std::nullopt;
  }

  void publish(const Checkpoint& weights, std::uint64_t version) override {
    std::optional<Publication> other = Publication{
        0, version,
        pack(weights, "the channel", [&](std::size_t bytes) { return pool_->lend(bytes); })};
    std::unique_lock lock(mutex_);
    if (latest_) expect_newer(version, latest_->version);
    const std::uint64_t stamp = other->stamp = stamp_ + 1;
    latest_.swap(other);
    stamp_ = stamp;
    lock.unlock();
    changed_.notify_all();
  }

  Publication take() override {
    const std::lock_guard lock(mutex_);
    return latest_.value();
  }

  void sleep(std::uint64_t stamp, std::chrono::nanoseconds timeout) override {
    std::unique_lock lock(mutex_);
    if (stamp_ == stamp) changed_.wait_for(lock, timeout);
  }

 private:
  // One spare is for the next version, and one for when a subscriber was still reading the last.
  std::shared_ptr<BlockPool> pool_ = std::make_shared<BlockPool>(2);
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<Publication> latest_;
  std::atomic<std::uint64_t> stamp_ = 0;
};

}  // namespace

std::shared_ptr<Exchange> local_exchange() { return std::make_shared<LocalExchange>(); }

}  // namespace statedict::detail
