// Adding a delta's differences can be undone. So the first pass adds them, and hashes each chunk
// while it is still in the cache: the right hash shows both that the model held the base and that
// the delta is intact. A chunk that must be overwritten or converted, or that lies on a device, is
// only tried out in that pass. It is written last, when nothing but the hardware can fail.
#include "channel/patch.hpp"

#include <atomic>

#include "base/fail.hpp"
#include "channel/patch_plan.hpp"
#include "tensor/views.hpp"
#include "transfer/box.hpp"
#include "transfer/read.hpp"

namespace statedict::detail {
namespace {

class ReplicaPatch {
 public:
  explicit ReplicaPatch(const Replica& replica)
      : replica_(replica), delta_(*replica.delta), added_(delta_.hashes.size()) {}

  using Pass = void (ReplicaPatch::*)(KernelInputs&, std::int64_t);

  void queue(Pass pass, Transfer& transfer) {
    // Every pass reads the records, so remote ones must be kept.
    for (const TensorPtr& data : delta_.layer_data()) transfer.check(replica_.name, data);
    transfer.for_each_step(replica_.name, delta_.layer_data(), replica_.chunks.count(),
                           static_cast<std::int64_t>(replica_.chunks.bytes_of(0)),
                           std::bind_front(pass, this));
  }

  void try_chunk(KernelInputs& in, std::int64_t chunk) {
    if (is_wrong_) return;
    RecordCoder coder(replica_.chunks.dtype, in);
    std::span<std::byte> bytes = direct(chunk);
    if (bytes.empty()) {
      bytes = computed(in, coder, chunk);
      if (must_write(chunk)) has_writes_ = true;
    } else {
      for (std::size_t& i = added_[chunk]; i < delta_.layers.size(); ++i)
        patch(in, coder, i, chunk, bytes, false);
    }
    // Adding differences would wait for memory at each word, so the next chunk is fetched now.
    const std::byte* const next =
        chunk + 1 < replica_.chunks.count() ? direct(chunk + 1).data() : nullptr;
    if (xxh3_of(bytes, next) != delta_.hashes[chunk]) is_wrong_ = true;
  }

  void undo_chunk(KernelInputs& in, std::int64_t chunk) {
    RecordCoder coder(replica_.chunks.dtype, in);
    for (std::size_t& i = added_[chunk]; i > 0; --i)
      patch(in, coder, i - 1, chunk, direct(chunk), true);
  }

  void write_chunk(KernelInputs& in, std::int64_t chunk) {
    if (!direct(chunk).empty() || !must_write(chunk)) return;
    RecordCoder coder(replica_.chunks.dtype, in);
    const std::span<std::byte> bytes = computed(in, coder, chunk);
    const DType dtype = replica_.chunks.dtype;
    Transfer transfer({.threads = 1});
    for_each_part(chunk, bytes, [&](const Buffer& place, auto first, auto count, std::byte* next) {
      for_each_box(place.shape, first, count, [&](Extents origin, Extents extents) {
        Buffer box = place;
        box.shape.assign(extents.begin(), extents.end());
        for (std::size_t axis = 0; axis < origin.size(); ++axis) {
          box.data = static_cast<std::byte*>(box.data) +
                     origin[axis] * place.strides[axis] * element_size(place.dtype);
        }
        transfer.copy(replica_.name, shared(lazy_tensor(Buffer{next, dtype, box.shape})), box);
        next += numel(extents) * element_size(dtype);
      });
    });
    transfer.run();
  }

  [[nodiscard]] bool is_wrong() const { return is_wrong_; }
  [[nodiscard]] bool has_writes() const { return has_writes_; }

 private:
  void patch(KernelInputs& in, RecordCoder& coder, std::size_t layer, std::int64_t chunk,
             std::span<std::byte> bytes, bool undo) const {
    if (delta_.layers[layer]->records[chunk].size > 0)
      coder.patch(delta_.layers[layer]->read(in, layer, chunk, coder), bytes, undo);
  }

  [[nodiscard]] auto run_at(std::int64_t element) const {
    return std::ranges::upper_bound(replica_.runs, element, {}, &Replica::Run::first) - 1;
  }

  // The chunk in the model, if differences can be added to it there. Otherwise empty.
  [[nodiscard]] std::span<std::byte> direct(std::int64_t chunk) const {
    const Chunking& chunks = replica_.chunks;
    const auto& [first, place] = *run_at(chunks.first_of(chunk));
    const std::int64_t skipped = chunks.first_of(chunk) - first;
    if (place.device || place.dtype != chunks.dtype || delta_.whole_layer(chunk) ||
        !is_row_major(place.shape, place.strides) ||
        skipped + chunks.elements_of(chunk) > numel(place.shape)) {
      return {};
    }
    return {static_cast<std::byte*>(place.data) + skipped * element_size(place.dtype),
            chunks.bytes_of(chunk)};
  }

  // A change to the low bits of a wider field does not show in the hash, so those are rewritten.
  [[nodiscard]] bool must_write(std::int64_t chunk) const {
    return delta_.changes(chunk) || std::ranges::any_of(replica_.runs, [&](const auto& run) {
             return run.place.dtype != replica_.chunks.dtype;
           });
  }

  // Tells `take` which elements of which place are which of the chunk's `bytes`.
  template <class Take>
  void for_each_part(std::int64_t chunk, std::span<std::byte> bytes, const Take& take) const {
    const std::int64_t begin = replica_.chunks.first_of(chunk);
    const std::int64_t end = begin + replica_.chunks.elements_of(chunk);
    for (auto run = run_at(begin); run != replica_.runs.end() && run->first < end; ++run) {
      const std::int64_t first = std::max(begin, run->first);
      take(run->place, first - run->first,
           std::min(end, run->first + numel(run->place.shape)) - first,
           bytes.data() + (first - begin) * element_size(replica_.chunks.dtype));
    }
  }

  // What the chunk becomes, in borrowed memory.
  std::span<std::byte> computed(KernelInputs& in, RecordCoder& coder, std::int64_t chunk) const {
    const std::span bytes(static_cast<std::byte*>(in.borrow(kChunkBytes)),
                          replica_.chunks.bytes_of(chunk));
    if (!delta_.whole_layer(chunk)) {
      for_each_part(chunk, bytes, [&](const Buffer& place, auto first, auto count, void* out) {
        read_elements(replica_.name, lazy_tensor(place), first, count, replica_.chunks.dtype, out);
      });
    }
    delta_.apply(in, coder, chunk, bytes);
    return bytes;
  }

  const Replica& replica_;
  const DeltaTensor& delta_;
  std::vector<std::size_t> added_;  // For each chunk, the layers that the model has been given.
  std::atomic<bool> is_wrong_ = false;
  std::atomic<bool> has_writes_ = false;
};

}  // namespace

LoadReport execute_by_patching(PreparedLoad& load, const LoadOptions& options) {
  const PatchPlan plan = plan_patches(load.match());
  std::deque<ReplicaPatch> patches(plan.replicas.begin(), plan.replicas.end());
  std::vector<bool> is_wanted(patches.size(), true);
  const auto run = [&](ReplicaPatch::Pass pass, const Progress& progress) {
    Transfer transfer({.threads = options.threads, .progress = progress});
    for (std::size_t i = 0; i < patches.size(); ++i) {
      if (is_wanted[i]) patches[i].queue(pass, transfer);
    }
    transfer.run();
  };
  const auto finish = [&](ReplicaPatch::Pass pass) {
    try {
      run(pass, {});
    } catch (const Error& error) {
      fail(error.kind(), "{}; the model is partly written", error.what());
    }
  };

  LoadReport report;
  // A replica whose field the load writes must not be patched again afterwards.
  std::vector<bool> is_loaded(patches.size());
  try {
    run(&ReplicaPatch::try_chunk, options.progress);
    const auto is_unfit = [&](std::size_t i) { return patches[i].is_wrong() || is_loaded[i]; };
    const std::span<const Assignment> fields = load.match().assignments;
    const auto is_patched = [&](std::size_t field) {
      const std::vector<std::size_t>& parts = plan.parts[field];
      return !parts.empty() && parts.size() == fields[field].tensor()->pieces.size() &&
             std::ranges::none_of(parts, is_unfit);
    };
    for (bool has_spread = true; std::exchange(has_spread, false);) {
      for (std::size_t field = 0; field < fields.size(); ++field) {
        if (is_patched(field)) continue;
        for (const std::size_t i : plan.parts[field]) {
          has_spread = has_spread || !is_loaded[i];
          is_loaded[i] = true;
        }
      }
    }
    for (std::size_t field = 0; field < fields.size(); ++field) {
      if (is_patched(field)) load.leave_to_caller(fields[field]);
    }
    report = load.execute();
  } catch (...) {
    finish(&ReplicaPatch::undo_chunk);
    throw;
  }
  for (std::size_t i = 0; i < patches.size(); ++i)
    is_wanted[i] = patches[i].has_writes() && !is_loaded[i];
  finish(&ReplicaPatch::write_chunk);
  return report;
}

}  // namespace statedict::detail
