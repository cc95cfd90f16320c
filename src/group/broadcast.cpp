// Sends one rank's model to all. The outline goes first, so that every rank can match it before a
// weight moves. The packed tensors follow in pieces: while one travels, the root gathers the next
// and the others scatter the last.
#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/memory.hpp"
#include "group/broadcast_receiver.hpp"
#include "group/collective_errors.hpp"
#include "load/load.hpp"
#include "model/describe.hpp"
#include "snapshot/outline.hpp"
#include "tensor/derived.hpp"
#include "tensor/views.hpp"
#include "transfer/read.hpp"
#include "transfer/transfer.hpp"

namespace statedict::detail {
namespace {

// Two of them stay in the cache, and the agreement before each costs little beside it.
constexpr std::uint64_t kPieceBytes = std::uint64_t{4} << 20;

using Step = std::function<void(std::uint64_t start, std::span<std::byte> piece)>;

// Moves `bytes` from the root, whose `step` fills each piece, to the others, whose `step` takes it.
void pipeline(CollectiveErrors& errors, int root, std::uint64_t bytes, const Step& step) {
  Group& group = errors.group();
  const bool sends = group.rank() == root;
  // Zeroed, as the gaps between tensors travel too.
  const Memory buffers = allocate_zeroed(std::min(bytes, 2 * kPieceBytes));
  const auto piece_at = [&](std::uint64_t start) {
    return std::span(buffers.get() + start % (2 * kPieceBytes),
                     std::min(kPieceBytes, bytes - start));
  };
  std::uint64_t start = 0;
  try {
    for (; start < bytes; start += kPieceBytes) {
      if (sends) step(start, piece_at(start));
      errors.agree();
      group.finish_broadcast();
      group.start_broadcast(piece_at(start).data(), piece_at(start).size(), root);
      if (!sends && start > 0) step(start - kPieceBytes, piece_at(start - kPieceBytes));
    }
  } catch (...) {
    group.finish_broadcast();  // Every rank has started it, and it uses the buffers.
    throw;
  }
  group.finish_broadcast();
  if (!sends && start > 0) step(start - kPieceBytes, piece_at(start - kPieceBytes));
}

// Copies the packing out, piece after piece.
class Gatherer {
 public:
  explicit Gatherer(const Packing& packing) : parts_(packing.parts()) {}

  void fill(std::uint64_t start, std::span<std::byte> piece) {
    Transfer transfer(options_);
    auto next = std::ranges::upper_bound(parts_, start, {}, &Packing::Part::offset) - 1;
    for (; next != parts_.end() && next->offset < start + piece.size(); ++next) {
      const LazyTensor& tensor = *next->tensor;
      const Overlap part =
          overlap(tensor.dtype, next->offset, tensor.nbytes(), start, piece.size());
      if (part.count == 0) continue;
      if (part.first == 0) {
        current_ = part.count < tensor.numel()
                       ? ready_for_chunks(next->name, next->tensor, options_)
                       : next->tensor;
      }
      auto values = std::make_shared<LazyTensor>(
          slice(reshape(*current_, {tensor.numel()}), 0, part.first, part.first + part.count));
      transfer.copy(next->name, std::move(values),
                    {&piece[part.position], tensor.dtype, {part.count}});
    }
    transfer.run();
  }

 private:
  // The other CPUs have ranks of their own.
  const TransferOptions options_{.threads = 1};

  const std::vector<Packing::Part>& parts_;
  TensorPtr current_;  // The tensor that the last piece ended in.
};

void send(CollectiveErrors& errors, const Field& model, int root) {
  const Packing packing(as_plain_data(describe(model)));
  // A damaged file must show before any rank's weights change.
  Transfer checks;
  for (const Packing::Part& part : packing.parts()) {
    if (file_behind(*part.tensor) != nullptr || computes_whole(*part.tensor))
      checks.check(part.name, part.tensor);
  }
  checks.run();

  const std::string outline = write_outline(packing);
  pipeline(errors, root, errors.value_of(root, outline.size()),
           [&](std::uint64_t start, std::span<std::byte> piece) {
             outline.copy(reinterpret_cast<char*>(piece.data()), piece.size(), start);
           });
  Gatherer gatherer(packing);
  pipeline(errors, root, errors.value_of(root, packing.bytes()),
           std::bind_front(&Gatherer::fill, &gatherer));
}

LoadReport receive(CollectiveErrors& errors, const Field& model, int root) {
  std::string outline;
  pipeline(errors, root, errors.value_of(root, 0), [&](std::uint64_t, std::span<std::byte> piece) {
    outline.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  });
  BroadcastReceiver receiver;
  const Checkpoint coming = read_outline(outline, fmt::format("the model of rank {}", root),
                                         std::bind_front(&BroadcastReceiver::expect, &receiver));
  const LoadOptions options;
  PreparedLoad load(model, coming, options);
  bool written = false;
  try {
    receiver.route(load);
    pipeline(errors, root, errors.value_of(root, 0),
             [&](std::uint64_t start, std::span<std::byte> piece) {
               written = receiver.writes_fields();
               receiver.deliver(start, piece);
             });
    LoadReport report = load.execute();
    receiver.out_of_range().add_to(report);
    return report;
  } catch (const Error& error) {
    if (!written) throw;
    fail(error.kind(), "{}; the model is partly written", error.what());
  }
}

}  // namespace

LoadReport broadcast(Group& group, const Field& model, int root) {
  CollectiveErrors errors(group);
  LoadReport report;
  errors.run([&] {
    if (!errors.agree(root) || root < 0 || root >= group.size()) {
      fail(ErrorKind::invalid_argument,
           "every rank must name the same root, from 0 to {}; rank {} names {}", group.size() - 1,
           group.rank(), root);
    }
    if (group.size() == 1) return;
    if (group.rank() == root) return send(errors, model, root);
    report = receive(errors, model, root);
  });
  return report;
}

}  // namespace statedict::detail
