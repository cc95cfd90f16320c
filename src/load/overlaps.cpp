#include "load/overlaps.hpp"

#include <algorithm>
#include <array>
#include <tuple>

#include "tensor/device.hpp"

namespace statedict::detail {
namespace {

// The bytes from a field's first element to the end of its last.
struct Extent {
  std::uintptr_t space;
  std::uintptr_t begin;
  std::uintptr_t end;
  const Assignment* assignment;

  [[nodiscard]] bool has_gaps() const {
    return end - begin != assignment->tensor()->numel() * element_size(assignment->buffer().dtype);
  }
};

// Whether the fields keep to separate parts of every `period` bytes, as two blocks of a matrix's
// columns do with the length of a row.
bool take_turns(const Extent& a, const Extent& b, std::uintptr_t period) {
  const auto width = [period](const Extent& one) {
    const Buffer& buffer = one.assignment->buffer();
    const Dims strides = validated_strides(buffer.shape, buffer.strides);
    std::uintptr_t bytes = element_size(buffer.dtype);
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      const std::uintptr_t step = strides[axis] * element_size(buffer.dtype);
      bytes += (buffer.shape[axis] - 1) * (step % period);
    }
    return bytes;
  };
  const std::uintptr_t distance = (b.begin - a.begin) % period;
  return width(a) <= distance && width(b) <= period - distance;
}

bool are_apart(const Extent& a, const Extent& b) {
  return std::ranges::any_of(std::array{&a, &b}, [&](const Extent* one) {
    const Buffer& buffer = one->assignment->buffer();
    return std::ranges::any_of(buffer.strides, [&](std::int64_t stride) {
      return stride > 0 && take_turns(a, b, stride * element_size(buffer.dtype));
    });
  });
}

LongList<Extent> extents_of(std::span<const Assignment> assignments) {
  LongList<Extent> extents;
  for (const Assignment& one : assignments) {
    const Buffer& buffer = one.buffer();
    if (one.target != Target::in_place || one.twin() != nullptr || buffer.data == nullptr) continue;
    const std::int64_t span = buffer.strides.empty()
                                  ? one.tensor()->numel()
                                  : checked_span(buffer.shape, buffer.strides).value_or(0);
    if (span == 0) continue;
    if (extents.empty()) extents.reserve(assignments.size());
    const auto begin = reinterpret_cast<std::uintptr_t>(buffer.data);
    extents.push_back({reinterpret_cast<std::uintptr_t>(address_space_of(buffer)), begin,
                       begin + span * element_size(buffer.dtype), &one});
  }
  std::ranges::sort(extents, {}, [](const Extent& one) {
    return std::tuple(one.space, one.begin, one.assignment);
  });
  return extents;
}

// A `Tensor` owns its memory, so only a field of another type can overlap it.
bool are_all_tensors(std::span<const Assignment> assignments) {
  const FieldType* tensor_type = nullptr;
  for (const Assignment& one : assignments) {
    if (one.target != Target::in_place || one.type == tensor_type) continue;
    if (one.type->identify(one.object) != type_id<Tensor>()) return false;
    tensor_type = one.type;
  }
  return true;
}

}  // namespace

void find_overlaps(Match& match) {
  if (are_all_tensors(match.assignments)) return;
  // Fields with gaps are tried pair by pair. This many pairs take a fraction of a second.
  std::int64_t tries_left = 4'000'000;
  const LongList<Extent> extents = extents_of(match.assignments);
  // Earlier fields that reach the present one. Of those without gaps, only the one that reaches
  // furthest is kept: it has been compared with the others.
  std::vector<const Extent*> open;
  std::vector<bool> is_doubtful(extents.size());
  for (const Extent& next : extents) {
    std::erase_if(open, [&](const Extent* one) {
      return one->space != next.space || one->end <= next.begin;
    });
    bool is_covered = false;
    for (const Extent*& earlier : open) {
      if (!earlier->has_gaps() && !next.has_gaps()) {
        match.overlaps.push_back({earlier->assignment, next.assignment, next.begin - earlier->begin,
                                  std::min(earlier->end, next.end) - next.begin});
        if (next.end > earlier->end) earlier = &next;
        is_covered = true;
      } else if (--tries_left < 0 || !are_apart(*earlier, next)) {
        is_doubtful[earlier - extents.data()] = is_doubtful[&next - extents.data()] = true;
      }
    }
    if (tries_left < 0) {
      is_doubtful.assign(extents.size(), true);
      break;
    }
    if (!is_covered) open.push_back(&next);
  }
  // One doubt extends to all the fields that follow each other without a break.
  for (std::size_t first = 0, last = 0; first < extents.size(); first = last) {
    std::uintptr_t end = extents[first].end;
    bool has_doubt = false;
    for (; last < extents.size() && extents[last].space == extents[first].space &&
           extents[last].begin < end;
         ++last) {
      end = std::max(end, extents[last].end);
      has_doubt = has_doubt || is_doubtful[last];
    }
    for (std::size_t i = first; has_doubt && i < last; ++i) {
      match.overlaps.push_back({extents[first].assignment, extents[i].assignment,
                                extents[i].begin - extents[first].begin, 0});
    }
  }
}

}  // namespace statedict::detail
