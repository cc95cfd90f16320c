#include "transfer/holds.hpp"

#include "base/fail.hpp"
#include "tensor/device.hpp"
#include "transfer/tiles.hpp"
#include "transfer/worker.hpp"

namespace statedict::detail {
namespace {

// To read less of something than this, going back and forth in it is cheaper than holding it all.
constexpr double kLeastShare = 1.0 / 64;
// A tile's runs are a few times this long, so they would waste most of a larger granule.
constexpr std::uint64_t kFineGranuleBytes = 1024;

}  // namespace

void HoldFinder::read_by_boxes(const LazyTensor& tensor, Extents strides) {
  limit_ = tensor.expansion_limit;
  visit_pieces(tensor, strides, 1);
}

void HoldFinder::read_by_tiles(const LazyTensor& tensor) {
  uses_tiles_ = true;
  limit_ = tensor.expansion_limit;
  visit_pieces(tensor, std::nullopt, 1);
}

void HoldFinder::check(const LazyTensor& tensor) {
  limit_ = tensor.expansion_limit;
  visit_refusers(tensor);
}

void HoldFinder::visit_refusers(const LazyTensor& tensor) {
  for (const Piece& piece : tensor.pieces) {
    const DerivedStorage* const derived = piece.storage->as_derived();
    if (derived == nullptr) continue;
    if (derived->derivation().may_refuse) {
      visit_storage(piece.storage, true, 1);
    } else {
      for (const TensorPtr& input : derived->inputs()) visit_refusers(*input);
    }
  }
}

void HoldFinder::read_by_chunks(const TensorPtr& tensor) {
  limit_ = tensor->expansion_limit;
  visit_chunks(tensor, 1);
}

int HoldFinder::visit_pieces(const LazyTensor& tensor, std::optional<Extents> strides,
                             double share) {
  int level = 0;
  for (const Piece& piece : tensor.pieces) {
    const std::uint64_t bytes = numel(tensor.extents_of(piece)) * element_size(piece.dtype);
    // A piece that is read in one step is read in its own order.
    const bool in_order = bytes <= kRunBytes || (strides && has_order_of(tensor, piece, *strides));
    const double part = static_cast<double>(bytes) / static_cast<double>(piece.storage->size());
    level = std::max(level, visit_storage(piece.storage, in_order, share * std::min(part, 1.0)));
  }
  return level;
}

int HoldFinder::visit_chunks(const TensorPtr& tensor, double share) {
  if (share < kLeastShare || !is_scattered(*tensor, kRunBytes)) {
    return visit_pieces(*tensor, row_major_strides(tensor->shape), share);
  }
  if (const auto known = levels_.find(tensor.get()); known != levels_.end()) return known->second;
  return add({nullptr, tensor, 1 + visit_pieces(*tensor, std::nullopt, 1)});
}

int HoldFinder::visit_storage(const StoragePtr& storage, bool in_order, double share) {
  if (const auto known = levels_.find(storage.get()); known != levels_.end()) return known->second;
  const bool is_worth_holding = !in_order && share >= kLeastShare;
  const DerivedStorage* const derived = storage->as_derived();
  if (derived == nullptr) {
    const bool is_compressed = detail::is_sequential(*storage);
    if (is_worth_holding && (is_compressed || is_on_device(*storage)))
      return add({storage, nullptr, 1});
    is_sequential_ = is_sequential_ || is_compressed;
    return 0;
  }

  const std::size_t size = element_size(derived->dtype());
  if (derived->is_whole() && storage->size() / size > limit_) {
    fail_limit(fmt::format("the {} bytes that must be computed at once", storage->size()),
               "expanded_bytes", limit_);
  }
  const bool was_sequential = std::exchange(is_sequential_, false);
  int level = 0;
  for (const TensorPtr& input : derived->inputs()) {
    level = std::max(level, visit_chunks(input, derived->is_whole() ? 1 : share));
  }
  const bool is_coarse = is_sequential_ || derived->derivation().granule * size > kFineGranuleBytes;
  const bool is_held = derived->is_whole() || (is_coarse && is_worth_holding);
  is_sequential_ = is_sequential_ || was_sequential;
  return is_held ? add({storage, nullptr, level + 1}) : level;
}

int HoldFinder::add(Hold hold) {
  levels_.emplace(hold.key(), hold.level);
  return holds_.emplace_back(std::move(hold)).level;
}

}  // namespace statedict::detail
