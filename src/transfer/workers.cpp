#include "transfer/workers.hpp"

#include "transfer/parallel.hpp"
#include "transfer/tasks.hpp"

namespace statedict::detail {

void Workers::run(std::size_t tasks, unsigned threads, const Run& run, const Weigh& weigh) {
  while (members_.size() < threads) {
    const auto pulse = [this,
                        thread = static_cast<unsigned>(members_.size())](std::uint64_t bytes) {
      advance(thread, bytes);
      if (is_stopped_.load(std::memory_order_relaxed)) throw Stopped();
    };
    members_.push_back({Worker(options_, held_, pulse)});
  }
  const auto run_one = [&](unsigned thread, std::size_t task) {
    if (is_stopped_.load(std::memory_order_relaxed)) return;
    Member& member = members_[thread];
    member.credit = weigh && options_.progress ? weigh(task) : 0;
    const auto restore = [outer = pulse_of_thread](const Pulse*) { pulse_of_thread = outer; };
    const std::unique_ptr<const Pulse, decltype(restore)> scope(
        pulse_of_thread = &member.worker.pulse(), restore);
    try {
      run(member.worker, task);
    } catch (const Stopped&) {
      return;
    } catch (...) {
      is_stopped_ = true;
      throw;
    }
    advance(thread, member.credit);
  };
  run_parallel(tasks, threads, run_one,
               options_.progress ? std::function<void()>([this] { report(); }) : nullptr);
  if (cancellation_) std::rethrow_exception(cancellation_);
}

void Workers::advance(unsigned thread, std::uint64_t bytes) {
  if (!options_.progress) return;
  std::uint64_t& credit = members_[thread].credit;
  bytes = std::min(bytes, credit);
  credit -= bytes;
  done_ += bytes;
  if (thread == 0) report();
}

void Workers::report() noexcept {
  if (is_stopped_ || shown_ == 0) return;
  const double share = static_cast<double>(done_) / static_cast<double>(work_);
  const auto done = work_ == shown_
                        ? done_.load()
                        : static_cast<std::uint64_t>(share * static_cast<double>(shown_));
  try {
    // Only a transfer that has ended says that it is complete.
    options_.progress(std::min(done, shown_ - 1), shown_);
  } catch (...) {
    cancellation_ = std::current_exception();
    is_stopped_ = true;
  }
}

void Workers::settle(std::unordered_set<const Source*>& sources) {
  if (members_.empty()) return;
  ChecksumLedger& ledger = members_[0].worker.ledger();
  for (std::size_t i = 1; i < members_.size(); ++i) ledger.take_over(members_[i].worker.ledger());
  std::vector<ChecksumLedger::Record> gaps = ledger.gaps(kTaskBytes);
  if (!gaps.empty())
    run(gaps.size(), members_.size(), [&](Worker& worker, std::size_t index) {
      CrcSegment& gap = gaps[index].segment;
      gap.crc = worker.checksum(*gaps[index].storage, gap.begin, gap.end);
    });
  for (const ChecksumLedger::Record& gap : gaps) ledger.add(gap);
  ledger.settle();
  for (const Member& member : members_) {
    sources.insert(member.worker.sources().begin(), member.worker.sources().end());
  }
}

}  // namespace statedict::detail
