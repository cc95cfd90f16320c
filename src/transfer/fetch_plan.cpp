#include "transfer/fetch_plan.hpp"

#include <algorithm>

#include "tensor/derived.hpp"

namespace statedict::detail {

void FetchPlan::add(const LazyTensor& tensor, bool checks) {
  for (const Piece& piece : tensor.pieces) {
    const Storage& storage = *piece.storage;
    if (const DerivedStorage* const derived = storage.as_derived()) {
      for (const TensorPtr& input : derived->inputs()) add(*input, checks);
      continue;
    }
    std::uint64_t last = 0;
    const Extents extents = tensor.extents_of(piece);
    for (std::size_t axis = 0; axis < extents.size(); ++axis)
      last += (extents[axis] - 1) * piece.strides[axis];
    const bool is_whole = checks && storage.checksum() && !storage.verified();
    storage.foresee(
        is_whole ? 0 : piece.offset,
        is_whole ? storage.size() : piece.offset + (last + 1) * element_size(piece.dtype),
        [this](const RemoteSource& file, std::uint64_t begin, std::uint64_t end) {
          wanted_[&file].emplace_back(begin, end);
        });
  }
}

std::vector<Fetch> FetchPlan::requests() {
  // A gap this long passes in less time than another request waits for its answer.
  constexpr std::uint64_t kLongestGap = 128 << 10;
  constexpr std::uint64_t kShortest = 1 << 20;
  constexpr std::uint64_t kLongest = 16 << 20;
  // A server may lie about a size, and must not make this list long.
  constexpr std::uint64_t kMostCuts = 1 << 16;
  std::vector<Fetch> runs;
  std::uint64_t total = 0;
  for (auto& [file, ranges] : wanted_) {
    std::ranges::sort(ranges);
    for (auto next = ranges.begin(); next != ranges.end();) {
      RemoteSource::Range run = *next;
      for (; next != ranges.end() && next->first <= run.second + kLongestGap; ++next)
        run.second = std::max(run.second, next->second);
      for (const RemoteSource::Range& part : file->lacking(run))
        total += runs.emplace_back(Fetch{file, part}).bytes();
    }
  }
  std::vector<Fetch> all;
  for (const Fetch& run : runs) {
    const std::uint64_t most = std::max(
        std::clamp(total / run.file->connections(), kShortest, kLongest), total / kMostCuts);
    const std::uint64_t step = (run.bytes() - 1) / ((run.bytes() - 1) / most + 1) + 1;
    for (std::uint64_t at = run.range.first; at < run.range.second; at += step)
      all.push_back({run.file, {at, std::min(at + step, run.range.second)}});
  }
  return all;
}

bool may_be_remote(const LazyTensor& tensor) {
  return std::ranges::any_of(tensor.pieces, [](const Piece& piece) {
    const Source* const source = piece.storage->source();
    return source != nullptr ? source->is_remote() : piece.storage->as_derived() != nullptr;
  });
}

}  // namespace statedict::detail
