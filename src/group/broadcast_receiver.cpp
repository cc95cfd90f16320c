#include "group/broadcast_receiver.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <unordered_map>

#include "base/memory.hpp"
#include "load/ties.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"
#include "transfer/box.hpp"
#include "transfer/read.hpp"

namespace statedict::detail {

// One tensor of the packing.
class BroadcastReceiver::Arrival final : public Storage {
 public:
  // A field, with its axes in the order in which the elements arrive.
  struct FieldPart {
    std::string name;
    Buffer buffer;
  };

  Arrival(DType type, std::uint64_t bytes) : Storage(bytes), dtype(type) {}

  void read(std::uint64_t offset, std::span<std::byte> out, ReadContext&) const override {
    std::memcpy(out.data(), kept.get() + offset, out.size());
  }
  [[nodiscard]] const std::byte* address() const override { return kept.get(); }
  [[nodiscard]] std::shared_ptr<const std::byte> map() const override { return kept; }

  DType dtype;
  std::size_t unserved = 0;  // Its names in the checkpoint that no target stands for.
  std::vector<FieldPart> targets;
  std::shared_ptr<std::byte> kept;
};

namespace {

// Whether the load could still refuse the values once they are here. Nothing may then be written
// before it has seen them all. Plain numbers are here already, and are checked at once.
bool may_be_refused(const Match& match) {
  if (!match.states.empty() || !match.overlaps.empty()) return true;
  for (const Assignment& assignment : match.assignments) {
    if (!assignment.tensor() || assignment.tensor()->pieces.empty()) continue;
    const LazyTensor& tensor = *assignment.tensor();
    if (assignment.twin() != nullptr && !agree_unread(assignment, *assignment.twin())) return true;
    if (assignment.takes_dtype) continue;
    if (needs_range_check(tensor.dtype, assignment.buffer().dtype)) {
      if (tensor.pieces[0].storage->address() == nullptr) return true;
      read_tensor(assignment.name(), assignment.tensor(), assignment.buffer().dtype);
    }
  }
  return false;
}

// The field with its axes in the order of its tensor's storage, if it takes just that storage.
std::optional<Buffer> in_arriving_order(const Assignment& assignment) {
  const LazyTensor& tensor = *assignment.tensor();
  if (assignment.target != Target::in_place) return std::nullopt;
  const Piece& piece = tensor.pieces[0];
  const Shape order = memory_order(piece.strides);
  const LazyTensor arriving = permute(tensor, order);
  if (tensor.nbytes() != piece.storage->size() ||
      !is_row_major(arriving.shape, arriving.pieces[0].strides)) {
    return std::nullopt;
  }
  Buffer buffer = assignment.buffer();
  buffer.strides = permute(lazy_tensor(buffer), order).pieces[0].strides;
  buffer.shape = arriving.shape;
  return buffer;
}

}  // namespace

Overlap overlap(DType dtype, std::uint64_t offset, std::uint64_t bytes, std::uint64_t start,
                std::size_t piece_bytes) {
  const std::uint64_t begin = std::max(offset, start);
  const std::uint64_t end = std::max(begin, std::min(offset + bytes, start + piece_bytes));
  const std::size_t size = element_size(dtype);
  return {static_cast<std::int64_t>((begin - offset) / size),
          static_cast<std::int64_t>((end - begin) / size), begin - start};
}

LazyTensor BroadcastReceiver::expect(DType dtype, Dims shape, std::uint64_t offset) {
  const std::uint64_t bytes = checked_numel(shape).value_or(0) * element_size(dtype);
  if (bytes == 0) return dense_tensor(nullptr, dtype, std::move(shape));
  std::shared_ptr<Arrival>& arrival = arrivals_[offset];
  if (!arrival) arrival = std::make_shared<Arrival>(dtype, bytes);
  ++arrival->unserved;
  return dense_tensor(arrival, dtype, std::move(shape));
}

void BroadcastReceiver::route(PreparedLoad& load) {
  const Match& match = load.match();
  std::unordered_map<const Storage*, Arrival*> known;
  for (const auto& [offset, arrival] : arrivals_) known.emplace(arrival.get(), arrival.get());
  for (const Assignment& assignment :
       may_be_refused(match) ? std::span<const Assignment>() : std::span(match.assignments)) {
    if (!assignment.tensor() || assignment.tensor()->pieces.empty()) continue;
    const auto found = known.find(assignment.tensor()->pieces[0].storage.get());
    std::optional<Buffer> buffer =
        found != known.end() ? in_arriving_order(assignment) : std::nullopt;
    if (!buffer) continue;
    Arrival& arrival = *found->second;
    if (assignment.twin() == nullptr)
      arrival.targets.push_back({std::string(assignment.name()), *std::move(buffer)});
    --arrival.unserved;
    load.leave_to_caller(assignment);
    writes_fields_ = true;
  }
  for (const auto& [offset, arrival] : arrivals_) {
    if (arrival->unserved > 0) arrival->kept = allocate(arrival->size());
  }
}

void BroadcastReceiver::deliver(std::uint64_t start, std::span<const std::byte> piece) {
  const StoragePtr storage = memory_storage(borrowed(piece.data()), piece.size());
  Transfer transfer({.threads = 1});  // The other CPUs have ranks of their own.
  std::vector<const std::string*> names;
  auto next = arrivals_.upper_bound(start);
  if (next != arrivals_.begin()) --next;
  for (; next != arrivals_.end() && next->first < start + piece.size(); ++next) {
    const Arrival& arrival = *next->second;
    const std::size_t size = element_size(arrival.dtype);
    const Overlap part = overlap(arrival.dtype, next->first, arrival.size(), start, piece.size());
    if (arrival.kept && part.count > 0) {
      std::memcpy(arrival.kept.get() + part.first * size, &piece[part.position], part.count * size);
    }
    for (const Arrival::FieldPart& target : arrival.targets) {
      std::uint64_t position = part.position;
      for_each_box(
          target.buffer.shape, part.first, part.count, [&](Extents origin, Extents extents) {
            Buffer box = target.buffer;
            box.shape.assign(extents.begin(), extents.end());
            const std::int64_t skipped = std::inner_product(origin.begin(), origin.end(),
                                                            box.strides.begin(), std::int64_t{0});
            box.data = static_cast<std::byte*>(box.data) + skipped * element_size(box.dtype);
            auto values = std::make_shared<LazyTensor>(
                dense_tensor(storage, arrival.dtype, box.shape, position));
            position += values->nbytes();
            transfer.copy(target.name, std::move(values), std::move(box));
            names.push_back(&target.name);
          });
    }
  }
  transfer.run();
  for (Transfer::Job job = 0; job < names.size(); ++job) {
    out_of_range_.add(*names[job], transfer.losses(job));
  }
}

}  // namespace statedict::detail
