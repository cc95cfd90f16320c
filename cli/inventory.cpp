#include "inventory.hpp"

#include <limits>

#include "base/crc32.hpp"
#include "base/fail.hpp"
#include "hf/model_info.hpp"
#include "tensor/blocks.hpp"
#include "tensor/dtype.hpp"
#include "tensor/tie_table.hpp"
#include "tree/subtree.hpp"

namespace statedict::cli {
namespace {

using namespace detail;

void find_ties(std::vector<Item>& items) {
  TieTable<std::size_t> first(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (!items[i].tensor || items[i].tensor->pieces.empty()) continue;
    const auto [found, is_new] = first.try_emplace(items[i].tensor.get(), i);
    if (!is_new) items[i].tied_to = found->second;
  }
}

// Has `queue` give each distinct tensor's chunks to a collector, and returns what they make of
// them.
template <class Collector, class Queue>
auto collect(const std::vector<Item>& items, const TransferOptions& options, Queue queue) {
  std::vector<Collector> collectors(items.size());
  Transfer transfer(options);
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (items[i].tensor && !items[i].tied_to) queue(transfer, items[i], collectors[i]);
  }
  transfer.run();
  std::vector<decltype(collectors[0].value())> values;
  values.reserve(items.size());
  for (Collector& collector : collectors) values.push_back(collector.value());
  return values;
}

}  // namespace

Totals& Totals::operator+=(const Totals& other) {
  constexpr auto kMost = std::numeric_limits<std::uint64_t>::max();
  tensors += other.tensors;
  elements = checked_add(elements, other.elements).value_or(kMost);
  bytes = checked_add(bytes, other.bytes).value_or(kMost);
  return *this;
}

std::string_view type_text(const LazyTensor& tensor) {
  const BlockType* const blocks = block_form(tensor).type;
  return blocks != nullptr ? blocks->name : to_string(tensor.dtype);
}

Totals totals_of(const Item& item) {
  if (!item.tensor) return {};
  if (item.tied_to) return {.tensors = 1};
  return {1, static_cast<std::uint64_t>(item.tensor->numel()), stored_bytes(*item.tensor)};
}

Inventory::Inventory(Checkpoint source) : checkpoint(std::move(source)) {
  const Names& names = Internal::subtree(checkpoint).names();
  branches = names.branches;
  items.reserve(names.leaves.size());
  for (const Leaf& leaf : names.leaves) {
    const auto* node = leaf.value->get<TensorValue>();
    items.push_back({std::string(leaf.name), leaf.value, node == nullptr ? nullptr : node->tensor});
  }
  find_ties(items);
  for (const Item& item : items) {
    if (!item.tensor) continue;
    totals += totals_of(item);
    const BlockType* const blocks = block_form(*item.tensor).type;
    (blocks != nullptr ? totals_by_blocks[blocks->name] : totals_by_dtype[item.tensor->dtype]) +=
        totals_of(item);
    tied += item.tied_to ? 1 : 0;
    unreadable += item.tensor->failure ? 1 : 0;
  }
}

const Tree& Inventory::tree() const { return *Internal::subtree(checkpoint).tree; }

void Inventory::find_model() {
  try {
    if (!tree().model) return;
    config = checkpoint.config();
    for (const auto& [name, folder] : tree().model->file_places()) files.push_back(name);
  } catch (const Error& error) {
    notes.emplace_back(error.what());
  }
}

void Inventory::compute_checksums(const TransferOptions& options) {
  const auto queue = [](Transfer& transfer, const Item& item, CrcCollector& crc) {
    const std::size_t size = element_size(item.tensor->dtype);
    transfer.stream(item.name, item.tensor, item.tensor->dtype,
                    [&crc, size](const Chunk& chunk) { crc.add(chunk.first * size, chunk.bytes); });
  };
  checksums_ = collect<CrcCollector>(items, options, queue);
}

void Inventory::compute_statistics(const TransferOptions& options) {
  const auto queue = [](Transfer& transfer, const Item& item, StatisticsCollector& collector) {
    if (category(item.tensor->dtype) == Category::opaque) {
      transfer.check(item.name, item.tensor);
      return;
    }
    const DType dtype = statistics_type(item.tensor->dtype);
    transfer.stream(item.name, item.tensor, dtype,
                    [&collector, dtype](const Chunk& chunk) { collector.add(chunk, dtype); });
  };
  statistics_ = collect<StatisticsCollector>(items, options, queue);
}

std::optional<std::string> Inventory::checksum(std::size_t index) const {
  if (checksums_.empty()) return std::nullopt;
  return fmt::format("{:08x}", checksums_[original(index)]);
}

const Statistics* Inventory::statistics(std::size_t index) const {
  if (statistics_.empty() || category(items[index].tensor->dtype) == Category::opaque) {
    return nullptr;
  }
  return &statistics_[original(index)];
}

}  // namespace statedict::cli
