#include "formats/delta/digest.hpp"

#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/delta/delta_tensor.hpp"
#include "io/bytes.hpp"
#include "tree/subtree.hpp"

namespace statedict {
namespace detail {
namespace {

// The fewest bytes of two's complement, since writers pad them differently.
std::string_view without_sign_bytes(std::string_view bytes) {
  while (bytes.size() > 1 && bytes.back() == ((bytes[bytes.size() - 2] & 0x80) != 0 ? '\xff' : 0))
    bytes.remove_suffix(1);
  return bytes;
}

void append_sized(std::string& out, std::string_view bytes) {
  append_little_endian(out, std::uint64_t{bytes.size()});
  out += bytes;
}

// It leaves out what formats keep differently, such as whether a list is a tuple.
void append_plain(std::string& out, const Value& value) {
  if (const auto* flag = value.get<bool>()) {
    out += *flag ? 'T' : 'F';
  } else if (const auto* number = value.get<std::int64_t>()) {
    append_sized(out += 'i', without_sign_bytes(as_text(std::as_bytes(std::span(number, 1)))));
  } else if (const auto* big = value.get<BigInteger>()) {
    append_sized(out += 'i', without_sign_bytes(big->bytes));
  } else if (const auto* real = value.get<double>()) {
    std::isnan(*real) ? void(out += 'n') : append_little_endian(out += 'f', *real);
  } else if (const auto* text = value.get<String>()) {
    append_sized(out += is_python_text(*text) ? 's' : 'b', *text);
  } else if (const auto* global = value.get<Global>()) {
    append_sized(out += 's', global->name);
  } else if (const auto* bytes = value.get<Bytes>()) {
    append_sized(out += 'b', bytes->data);
  } else if (const auto* numbers = value.get<Sequence>()) {
    out += '[';
    for (const Value* item : numbers->items) append_plain(out, *item);
  } else {
    out += value.is<None>() ? 'N' : '{';
  }
}

}  // namespace

ChunkHashes* HashTable::add(const LazyTensor& tensor) {
  const auto [place, is_new] = places_.try_emplace(&tensor);
  if (!is_new) return nullptr;
  ChunkHashes& hashes = hashes_.emplace_back(Chunking(tensor).count());
  place->second = &hashes;
  return &hashes;
}

void HashTable::add_known(const Checkpoint& checkpoint) {
  for (const Entry& entry : checkpoint.entries()) {
    const LazyTensor& tensor = *Internal::tensor(entry);
    if (const DeltaTensor* const known = delta_of(tensor)) places_.emplace(&tensor, &known->hashes);
  }
}

void HashTable::add_rest(const Checkpoint& checkpoint, Transfer& transfer) {
  ReadBudget budget;
  for (const Entry& entry : checkpoint.entries()) {
    const TensorPtr& tensor = Internal::tensor(entry);
    if (places_.contains(tensor.get())) continue;
    budget.admit(entry.name(), *tensor);
    const Chunking chunks(*tensor);
    transfer.for_each_step(
        entry.name(), {tensor}, chunks.count(), static_cast<std::int64_t>(chunks.bytes_of(0)),
        [chunks, hashes = add(*tensor)](KernelInputs& in, std::int64_t chunk) {
          const void* const bytes =
              in.read(0, chunks.first_of(chunk), chunks.elements_of(chunk), chunks.dtype);
          (*hashes)[chunk] =
              xxh3_of({static_cast<const std::byte*>(bytes), chunks.bytes_of(chunk)});
        });
  }
}

std::string HashTable::digest(const Checkpoint& checkpoint) const {
  std::vector<Hash> items;
  std::string item;
  for (const Leaf& leaf : Internal::subtree(checkpoint).names().leaves) {
    item.clear();
    append_sized(item, leaf.name);
    if (const auto* node = leaf.value->get<TensorValue>()) {
      const LazyTensor& tensor = *node->tensor;
      append_sized(item += 't', std::string(to_string(tensor.dtype)) + shape_text(tensor.shape));
      item += as_text(std::as_bytes(std::span(of(tensor))));
    } else {
      append_plain(item, *leaf.value);
    }
    items.push_back(xxh3_of(std::as_bytes(std::span(item))));
  }
  std::ranges::sort(items);
  std::string digits;
  for (const std::uint8_t byte : xxh3_of(std::as_bytes(std::span(items))))
    digits += fmt::format("{:02x}", byte);
  return digits;
}

std::string digest_of(const Checkpoint& checkpoint, TransferOptions options) {
  HashTable hashes;
  Transfer transfer(std::move(options));
  hashes.add_rest(checkpoint, transfer);
  transfer.run();
  return hashes.digest(checkpoint);
}

}  // namespace detail

std::string Checkpoint::digest() const { return detail::digest_of(*this); }

}  // namespace statedict
