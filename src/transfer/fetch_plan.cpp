#include "transfer/fetch_plan.hpp"

#include <algorithm>

#include "io/spool.hpp"
#include "tensor/derived.hpp"

namespace statedict::detail {

FetchPlan::~FetchPlan() {
  for (const auto& [file, range] : passing_) file->forget(range);
}

void FetchPlan::add(const LazyTensor& tensor, bool checks, bool keeps) {
  for (const Piece& piece : tensor.pieces) {
    const Storage& storage = *piece.storage;
    const Extents extents = tensor.extents_of(piece);
    const bool is_in_order = is_row_major(extents, piece.strides);
    const bool is_all = is_in_order && numel(extents) * element_size(piece.dtype) == storage.size();
    if (const DerivedStorage* const derived = storage.as_derived()) {
      for (const TensorPtr& input : derived->inputs()) add(*input, checks, keeps || !is_all);
      continue;
    }
    std::uint64_t last = 0;
    for (std::size_t axis = 0; axis < extents.size(); ++axis)
      last += (extents[axis] - 1) * piece.strides[axis];
    const bool is_whole = checks && storage.checksum() && !storage.verified();
    const bool is_read_once = (is_whole ? is_all : is_in_order) && !is_sequential(storage);
    storage.foresee(
        is_whole ? 0 : piece.offset,
        is_whole ? storage.size() : piece.offset + (last + 1) * element_size(piece.dtype),
        [&](const RemoteSource& file, std::uint64_t begin, std::uint64_t end) {
          wanted_[&file].push_back({{begin, end}, keeps || !is_read_once});
        });
  }
}

// Returns the ranges that must be kept, in order.
std::vector<RemoteSource::Range> FetchPlan::let_pass(const RemoteSource& file,
                                                     std::vector<Want>& wants) {
  // Below this a range is better fetched with its neighbours. A task is a whole number of pieces.
  constexpr std::uint64_t kShortest = 1 << 20;
  constexpr std::uint64_t kPiece = 4 << 20;
  constexpr std::size_t kMostPieces = 1 << 20;  // A server may lie about a size.
  std::ranges::sort(wants, {}, &Want::range);
  std::vector<RemoteSource::Range> kept;
  std::uint64_t reached = 0;
  for (auto want = wants.begin(); want != wants.end(); ++want) {
    auto [at, end] = want->range;
    const bool is_shared = at < reached || (want + 1 != wants.end() && want[1].range.first < end);
    reached = std::max(reached, end);
    if (!want->keeps && !is_shared && end - at >= kShortest) {
      for (; at < end && passing_.size() < kMostPieces; at += kPiece) {
        for (const RemoteSource::Range& part : file.lacking({at, std::min(at + kPiece, end)}))
          file.pass_through(part) ? passing_.push_back({&file, part}) : kept.push_back(part);
      }
    }
    if (at < end) kept.emplace_back(at, end);
  }
  std::ranges::sort(kept);
  return kept;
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
  std::uint64_t wanted = 0;
  for (const auto& [file, wants] : wanted_) {
    for (const Want& want : wants) wanted += want.range.second - want.range.first;
  }
  for (auto& [file, wants] : wanted_) {
    // What fits in memory is kept, which spares a second read its requests.
    for (Want& want : wants) want.keeps = want.keeps || wanted <= kLargestSpoolInMemory;
    const std::vector<RemoteSource::Range> ranges = let_pass(*file, wants);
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
