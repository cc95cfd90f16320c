#include "load/shared_fields.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "load/ties.hpp"

namespace statedict::detail {

void TwinChecks::add(const Assignment& assignment, DType dtype, Transfer& transfer) {
  if (assignment.twin == nullptr || agree_unread(assignment, *assignment.twin)) return;
  Check& check = checks_.emplace_back(assignment);
  const auto collect = [&, size = element_size(dtype)](const Assignment& one, CrcCollector& crc) {
    transfer.stream(one.name, in_memory_order(one), dtype,
                    [&crc, size](const Chunk& chunk) { crc.add(chunk.first * size, chunk.bytes); });
  };
  collect(*assignment.twin, check.twin);
  collect(assignment, check.own);
}

std::vector<Problem> TwinChecks::problems() {
  std::vector<Problem> problems;
  for (Check& check : checks_) {
    const Assignment& field = check.assignment;
    const LazyTensor& other = *field.twin->tensor;
    // What the field takes from the file must not depend on which of the two comes last.
    const bool agree =
        (!field.takes_dtype || field.tensor->dtype == other.dtype) &&
        (!(field.takes_dtype || field.takes_shape) || field.tensor->shape == other.shape) &&
        check.own.value() == check.twin.value();
    if (agree) continue;
    problems.push_back(
        {field.name,
         fmt::format(
             "it shares its memory with {}, but their values differ in the file; exclude one",
             printable(field.twin->name))});
  }
  return problems;
}

}  // namespace statedict::detail
