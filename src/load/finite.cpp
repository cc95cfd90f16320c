#include "load/finite.hpp"

#include <cmath>
#include <mutex>

#include "ops/kernels/finite.hpp"
#include "tensor/dtype.hpp"
#include "tensor/part.hpp"
#include "transfer/kernels.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

void count_in(std::span<const std::byte> bytes, DType dtype, NonFinite& found) {
  std::vector<double> values(bytes.size() / element_size(dtype));
  convert(bytes.data(), dtype, values.data(), DType::float64, values.size());
  for (const double value : values) {
    found.nans += std::isnan(value) ? 1 : 0;
    found.infinities += std::isinf(value) ? 1 : 0;
  }
}

}  // namespace

std::vector<NonFinite> find_non_finite(const Checkpoint& checkpoint, TransferOptions options) {
  std::vector<Entry> entries;
  for (const Leaf& leaf : Internal::subtree(checkpoint).names().leaves) {
    // The dense form of a sparse tensor may be far larger than what it stores.
    const auto* node = leaf.value->get<TensorValue>();
    if (node != nullptr && node->parts == nullptr)
      entries.push_back(Internal::entry(leaf.name, node->tensor));
  }
  std::vector<NonFinite> found(entries.size());
  std::mutex mutex;
  options.counts_overflow = true;
  Transfer transfer(std::move(options));
  for (std::size_t i = 0; i < entries.size(); ++i) {
    TensorPtr tensor = Internal::tensor(entries[i]);
    const DType real = component_type(tensor->dtype);
    if (tensor->failure || !is_floating(real)) continue;
    if (std::optional<OwnPart> part = own_part(*tensor)) tensor = shared(std::move(part->tensor));
    transfer.stream(entries[i].name(), tensor, tensor->dtype, [&, i, real](const Chunk& chunk) {
      if (element_size(real) > 1 && are_all_finite(chunk.bytes, real)) return;
      NonFinite own;
      count_in(chunk.bytes, real, own);
      const std::lock_guard lock(mutex);
      found[i] = {entries[i].name(), found[i].nans + own.nans,
                  found[i].infinities + own.infinities};
    });
  }
  transfer.run();
  std::erase_if(found, [](const NonFinite& one) { return one.nans + one.infinities == 0; });
  return found;
}

}  // namespace statedict::detail
