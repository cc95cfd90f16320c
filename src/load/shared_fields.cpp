#include "load/shared_fields.hpp"

#include <algorithm>
#include <cstring>

#include "base/memory.hpp"
#include "base/text.hpp"
#include "load/ties.hpp"
#include "tensor/views.hpp"
#include "transfer/read.hpp"

namespace statedict::detail {

void SharingChecks::add(const Assignment& assignment, DType dtype, Transfer& transfer) {
  if (assignment.twin() == nullptr || agree_unread(assignment, *assignment.twin())) return;
  Check& check = checks_.emplace_back(assignment, *assignment.twin());
  const auto collect = [&, size = element_size(dtype)](const Assignment& one, CrcCollector& crc) {
    transfer.stream(one.name(), in_memory_order(one), dtype,
                    [&crc, size](const Chunk& chunk) { crc.add(chunk.first * size, chunk.bytes); });
  };
  collect(*assignment.twin(), check.twin);
  collect(assignment, check.own);
}

void SharingChecks::add(const FieldOverlap& overlap, Transfer& transfer) {
  if (overlap.bytes == 0) {
    const Assignment& field = *overlap.second;
    trials_.push_back({overlap, Tensor(field.buffer().dtype, field.buffer().shape)});
    transfer.copy(field.name(), field.tensor(), buffer_of(trials_.back().values));
    return;
  }
  Check& check = checks_.emplace_back(*overlap.second, *overlap.first);
  const auto collect = [&](const Assignment& one, std::uint64_t begin, CrcCollector& crc) {
    // The bytes may start and end within an element, if the fields' dtypes differ.
    const std::uint64_t size = element_size(one.buffer().dtype);
    const std::uint64_t end = begin + overlap.bytes;
    const auto first = static_cast<std::int64_t>(begin / size);
    const auto last = static_cast<std::int64_t>((end + size - 1) / size);
    auto part =
        std::make_shared<LazyTensor>(slice(reshape(*in_memory_order(one), {-1}), 0, first, last));
    transfer.stream(one.name(), std::move(part), one.buffer().dtype, [=, &crc](const Chunk& chunk) {
      const std::uint64_t at = (first + chunk.first) * size;
      const std::uint64_t from = std::max(at, begin);
      const std::uint64_t to = std::min(at + chunk.bytes.size(), end);
      crc.add(from - begin, chunk.bytes.subspan(from - at, to - from));
    });
  };
  collect(*overlap.first, overlap.offset, check.twin);
  collect(*overlap.second, 0, check.own);
}

// Writes all of the group, and then sees whether each field still has its own values.
void SharingChecks::try_out(std::span<Trial> group, std::vector<Problem>& problems) {
  const std::uint64_t shift =
      reinterpret_cast<std::uintptr_t>(group[0].place.first->buffer().data) % kCacheLine;
  std::uint64_t bytes = 0;
  for (const Trial& trial : group) {
    const Buffer& own = trial.place.second->buffer();
    const std::int64_t span =
        checked_span(own.shape, validated_strides(own.shape, own.strides)).value_or(0);
    bytes = std::max(bytes, trial.place.offset + span * element_size(own.dtype));
  }
  Tensor memory(DType::uint8, {static_cast<std::int64_t>(shift + bytes)});
  const auto stand_in = [&](const Trial& trial) {
    const Buffer& own = trial.place.second->buffer();
    return Buffer{static_cast<std::byte*>(memory.data()) + shift + trial.place.offset, own.dtype,
                  own.shape, own.strides};
  };
  for (Trial& trial : group) {
    Transfer transfer;
    transfer.copy(trial.place.second->name(),
                  std::make_shared<LazyTensor>(lazy_tensor(buffer_of(trial.values))),
                  stand_in(trial));
    transfer.run();
  }
  for (const Trial& trial : group) {
    const std::string_view name = trial.place.second->name();
    const Tensor kept = read_tensor(
        name, std::make_shared<LazyTensor>(lazy_tensor(stand_in(trial))), trial.values.dtype());
    if (std::memcmp(kept.data(), trial.values.data(), kept.nbytes()) == 0) continue;
    problems.push_back({std::string(name),
                        "its memory overlaps that of another field, and their values differ there "
                        "in the file; check the fields' offsets and strides"});
  }
}

std::vector<Problem> SharingChecks::problems() {
  std::vector<Problem> problems;
  for (auto first = trials_.begin(), last = first; first != trials_.end(); first = last) {
    while (last != trials_.end() && last->place.first == first->place.first) ++last;
    try_out({first, last}, problems);
  }
  for (Check& check : checks_) {
    const Assignment& field = check.assignment;
    const LazyTensor& other = *check.other.tensor();
    // What the field takes from the file must not depend on which of the two comes last.
    const bool agree =
        (!field.takes_dtype || field.tensor()->dtype == other.dtype) &&
        (!(field.takes_dtype || field.takes_shape) || field.tensor()->shape == other.shape) &&
        check.own.value() == check.twin.value();
    if (agree) continue;
    const std::string name = printable(check.other.name());
    problems.push_back(
        {std::string(field.name()), field.twin() != nullptr
                                        ? "it shares its memory with " + name +
                                              ", but their values differ in the file; exclude one"
                                        : "its memory overlaps that of " + name +
                                              ", and their values differ there in the file; check "
                                              "the fields' offsets and sizes"});
  }
  return problems;
}

}  // namespace statedict::detail
