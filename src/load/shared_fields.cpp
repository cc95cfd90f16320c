#include "load/shared_fields.hpp"

#include "base/text.hpp"
#include "load/ties.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {

void SharingChecks::add(const Assignment& assignment, DType dtype, Transfer& transfer) {
  if (assignment.twin == nullptr || agree_unread(assignment, *assignment.twin)) return;
  Check& check = checks_.emplace_back(assignment, *assignment.twin);
  const auto collect = [&, size = element_size(dtype)](const Assignment& one, CrcCollector& crc) {
    transfer.stream(one.name, in_memory_order(one), dtype,
                    [&crc, size](const Chunk& chunk) { crc.add(chunk.first * size, chunk.bytes); });
  };
  collect(*assignment.twin, check.twin);
  collect(assignment, check.own);
}

void SharingChecks::add(const FieldOverlap& overlap, Transfer& transfer) {
  Check& check = checks_.emplace_back(*overlap.second, *overlap.first);
  const auto collect = [&](const Assignment& one, std::uint64_t begin, CrcCollector& crc) {
    // The bytes may start and end within an element, if the fields' dtypes differ.
    const std::uint64_t size = element_size(one.buffer.dtype);
    const std::uint64_t end = begin + overlap.bytes;
    const auto first = static_cast<std::int64_t>(begin / size);
    const auto last = static_cast<std::int64_t>((end + size - 1) / size);
    auto part =
        std::make_shared<LazyTensor>(slice(reshape(*in_memory_order(one), {-1}), 0, first, last));
    transfer.stream(one.name, std::move(part), one.buffer.dtype, [=, &crc](const Chunk& chunk) {
      const std::uint64_t at = (first + chunk.first) * size;
      const std::uint64_t from = std::max(at, begin);
      const std::uint64_t to = std::min(at + chunk.bytes.size(), end);
      crc.add(from - begin, chunk.bytes.subspan(from - at, to - from));
    });
  };
  collect(*overlap.first, overlap.offset, check.twin);
  collect(*overlap.second, 0, check.own);
}

std::vector<Problem> SharingChecks::problems() {
  std::vector<Problem> problems;
  for (Check& check : checks_) {
    const Assignment& field = check.assignment;
    const LazyTensor& other = *check.other.tensor;
    // What the field takes from the file must not depend on which of the two comes last.
    const bool agree =
        (!field.takes_dtype || field.tensor->dtype == other.dtype) &&
        (!(field.takes_dtype || field.takes_shape) || field.tensor->shape == other.shape) &&
        check.own.value() == check.twin.value();
    if (agree) continue;
    const std::string name = printable(check.other.name);
    problems.push_back({field.name, field.twin != nullptr
                                        ? "it shares its memory with " + name +
                                              ", but their values differ in the file; exclude one"
                                        : "its memory overlaps that of " + name +
                                              ", and their values differ there in the file; check "
                                              "the fields' offsets and sizes"});
  }
  return problems;
}

}  // namespace statedict::detail
