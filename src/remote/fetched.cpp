#include "remote/fetched.hpp"

#include <cstring>

namespace statedict::detail {

void KeptBytes::add(std::uint64_t offset, std::span<const std::byte> bytes) {
  const Pile::Run run = pile_->add(bytes);
  const std::lock_guard lock(mutex_);
  for (const auto& [begin, end] : present_.gaps_in({offset, offset + bytes.size()})) {
    const Pile::Run part{run.spool, run.offset + begin - offset, end - begin};
    const auto next = runs_.lower_bound(begin);
    auto* const last = next != runs_.begin() ? &*std::prev(next) : nullptr;
    // A server that trickles must not make the list long.
    if (last != nullptr && last->first + last->second.size == begin &&
        last->second.spool == part.spool &&
        last->second.offset + last->second.size == part.offset) {
      last->second.size += part.size;
    } else {
      runs_.emplace(begin, part);
    }
  }
  present_.add({offset, offset + bytes.size()});
}

std::vector<KeptBytes::Range> KeptBytes::gaps_in(Range range) const {
  const std::lock_guard lock(mutex_);
  return present_.gaps_in(range);
}

void KeptBytes::read(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    std::unique_lock lock(mutex_);
    const auto [begin, run] = *std::prev(runs_.upper_bound(offset));
    lock.unlock();
    const std::size_t count = std::min<std::uint64_t>(out.size(), begin + run.size - offset);
    run.spool->read(run.offset + offset - begin, out.first(count));
    offset += count;
    out = out.subspan(count);
  }
}

bool PassingBytes::expect(Range range) {
  const std::lock_guard lock(mutex_);
  if (passed_.gaps_in(range) != std::vector{range}) return false;
  passed_.add(range);
  const auto piece = std::make_shared<Piece>();
  piece->range = range;
  piece->unread = range.second - range.first;
  pieces_.emplace(range.second, piece);
  return true;
}

void PassingBytes::forget(Range range) {
  const std::lock_guard lock(mutex_);
  pieces_.erase(range.second);
  std::erase(begun_, range.second);
}

std::size_t PassingBytes::read(std::uint64_t offset, std::span<std::byte> out,
                               std::size_t most_at_once, const Download& download,
                               std::uint64_t& until) {
  std::unique_lock lock(mutex_);
  const auto found = pieces_.upper_bound(offset);
  if (found == pieces_.end() || found->second->range.first > offset) {
    if (found != pieces_.end()) until = std::min(until, found->second->range.first);
    return 0;
  }
  const std::shared_ptr<Piece> piece = found->second;
  const auto [begin, end] = piece->range;
  const std::size_t count = std::min<std::uint64_t>(out.size(), end - offset);
  if (piece->unread == end - begin) begun_.push_back(end);
  piece->unread -= std::min<std::uint64_t>(piece->unread, count);
  // What is left of a piece that is dropped early is fetched again if it is wanted after all.
  if (piece->unread == 0 || begun_.size() > most_at_once) {
    const std::uint64_t dropped = piece->unread == 0 ? end : begun_.front();
    pieces_.erase(dropped);
    std::erase(begun_, dropped);
  }
  lock.unlock();

  const std::lock_guard downloading(piece->mutex);
  if (!piece->bytes) {
    Memory bytes = allocate(end - begin);
    download(piece->range, bytes.get());
    piece->bytes = std::move(bytes);
  }
  std::memcpy(out.data(), piece->bytes.get() + (offset - begin), count);
  return count;
}

}  // namespace statedict::detail
