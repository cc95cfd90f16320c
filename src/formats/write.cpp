#include "formats/write.hpp"

#include <array>

#include "base/crc32.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/gguf/read.hpp"
#include "formats/table.hpp"
#include "tensor/derived.hpp"
#include "tensor/dtype.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {

FileLayout lay_out(Format format, const Checkpoint& plain, const LayoutOptions& options) {
  refuse_later_gguf_part(*Internal::subtree(plain).tree);
  // Sizes add up without overflow from here on.
  ReadBudget budget;
  for (const Entry& entry : plain.entries()) budget.admit(entry.name(), *Internal::tensor(entry));
  constexpr auto kWriters = std::to_array<std::pair<Format, decltype(&lay_out_pytorch)>>({
      {Format::pytorch, lay_out_pytorch},
      {Format::safetensors, lay_out_safetensors},
      {Format::npz, lay_out_npz},
      {Format::npy, lay_out_npy},
      {Format::gguf, lay_out_gguf},
      {Format::delta, lay_out_delta},
  });
  for (const auto& [written, writer] : kWriters) {
    if (written == format) return writer(plain, options);
  }
  fail(ErrorKind::invalid_argument, "{} is not written as one file", row_of(format).name);
}

Written write_layout(const FileLayout& layout, Sink& sink, TransferOptions options) {
  const std::size_t count = layout.slots.size();
  std::vector<CrcCollector> crcs(count);
  options.copy_chunks = layout.checksums;  // Another thread may change a tensor meanwhile.
  Transfer transfer(std::move(options));
  transfer.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    const FileLayout::Slot& slot = layout.slots[i];
    transfer.stream(slot.name, slot.tensor, slot.tensor->dtype, [&, i](const Chunk& chunk) {
      const FileLayout::Slot& own = layout.slots[i];
      const std::uint64_t offset = chunk.first * element_size(own.tensor->dtype);
      if (layout.checksums) crcs[i].add(offset, chunk.bytes);
      sink.write(own.offset + offset, chunk.bytes);
    });
  }
  transfer.run();

  Written written{{}, layout.lost};
  for (std::size_t i = 0; i < count; ++i) {
    written.crcs.push_back(crcs[i].value());
    written.out_of_range.add(layout.slots[i].name, transfer.losses(i));
  }
  layout.write_frame(sink, written.crcs);
  return written;
}

std::vector<std::string> note_plain_values(const Checkpoint& plain, std::string_view format,
                                           bool (*is_kept)(const Value& value)) {
  std::vector<std::string> empty;
  std::vector<std::string> lost;
  for (const Leaf& leaf : Internal::subtree(plain).names().leaves) {
    const Value& value = *leaf.value;
    if (value.is<TensorValue>() || (is_kept != nullptr && is_kept(value))) continue;
    const auto* list = value.get<Sequence>();
    const bool is_empty = value.is<None>() || value.is<Dict>() || (list && list->items.empty());
    if (!is_empty || !leaf.name.empty()) (is_empty ? empty : lost).emplace_back(leaf.name);
  }
  if (!lost.empty()) {
    fail(ErrorKind::unsupported,
         "{} cannot hold these plain values: {}; choose the model (--key), or leave them out "
         "(--exclude)",
         format, list_text(lost));
  }
  if (empty.empty()) return {};
  return {fmt::format("{} has no None and no empty container, so these are left out: {}", format,
                      list_text(empty))};
}

void note_lost_blocks(const Entry& entry, std::string_view why, std::vector<std::string>& names) {
  const LazyTensor& tensor = *Internal::tensor(entry);
  const auto was_asked_for = [](const Storage& storage) {
    return storage.as_derived() != nullptr &&
           storage.as_derived()->derivation().blocks.was_asked_for;
  };
  if (tensor.is_stored()) return;
  if (any_storage(tensor, was_asked_for)) {
    fail(ErrorKind::unsupported, "{} was quantized, but {}", printable(entry.name()), why);
  }
  if (block_form(tensor).type != nullptr) names.push_back(entry.name());
}

std::string lost_blocks_text(std::span<const std::string> names) {
  return "these quantized tensors are written as their values: " + list_text(names, 4);
}

void fail_dtype(const Entry& entry, std::string_view format) {
  fail(ErrorKind::unsupported, "{} is {}, which {} lacks; {}exclude it, or write a .pt file",
       printable(entry.name()), to_string(entry.dtype()), format,
       is_floating(entry.dtype()) ? "convert it (precision, --dtype), " : "");
}

}  // namespace statedict::detail
