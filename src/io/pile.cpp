#include "io/pile.hpp"

#include <algorithm>

#include "io/sources.hpp"

namespace statedict::detail {
namespace {

class JoinedRuns final : public Source {
 public:
  JoinedRuns(std::shared_ptr<const Pile> pile, std::vector<Pile::Run> runs, std::string name)
      : pile_(std::move(pile)), runs_(std::move(runs)), name_(std::move(name)) {
    std::erase_if(runs_, [](const Pile::Run& run) { return run.size == 0; });
    for (const Pile::Run& run : runs_) starts_.push_back(starts_.back() + run.size);
  }

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] std::uint64_t size() const override { return starts_.back(); }

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    check_range(*this, offset, out.size());
    auto index = std::ranges::upper_bound(starts_, offset) - starts_.begin() - 1;
    for (; !out.empty(); offset = starts_[++index]) {
      const Pile::Run& run = runs_[index];
      const std::uint64_t skipped = offset - starts_[index];
      const std::size_t count = std::min<std::uint64_t>(out.size(), run.size - skipped);
      run.spool->read(run.offset + skipped, out.first(count));
      out = out.subspan(count);
    }
  }

 private:
  std::shared_ptr<const Pile> pile_;
  std::vector<Pile::Run> runs_;
  std::vector<std::uint64_t> starts_ = {0};
  std::string name_;
};

}  // namespace

Pile::Run Pile::add(std::span<const std::byte> bytes) {
  constexpr std::uint64_t kFirstRoom = 64 << 10;
  if (bytes.empty()) return {};
  std::unique_lock lock(mutex_);
  if (spools_.empty() || used_ + bytes.size() > spools_.back().size()) {
    // It grows by a share of its size, so that a large pile has few files and wastes little.
    const bool is_large = room_ >= kLargestSpoolInMemory / 2;
    const auto room =
        std::max<std::uint64_t>({bytes.size(), kFirstRoom, is_large ? room_ / 2 : room_});
    spools_.emplace_back(room, "", room_ + room > kLargestSpoolInMemory);
    room_ += room;
    used_ = 0;
  }
  Spool& spool = spools_.back();
  const std::uint64_t offset = std::exchange(used_, used_ + bytes.size());
  lock.unlock();
  spool.write(offset, bytes);
  return {&spool, offset, bytes.size()};
}

SourcePtr Pile::joined(std::vector<Run> runs, std::string name) {
  return std::make_shared<JoinedRuns>(shared_from_this(), std::move(runs), std::move(name));
}

}  // namespace statedict::detail
