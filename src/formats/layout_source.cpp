#include "formats/layout_source.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/bytes.hpp"
#include "io/sources.hpp"
#include "transfer/read.hpp"

namespace statedict::detail {
namespace {

class FrameSink final : public Sink {
 public:
  /// Without `frames`, it keeps nothing.
  explicit FrameSink(std::map<std::uint64_t, std::string>* frames) : frames_(frames) {}
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    if (frames_ != nullptr && !bytes.empty()) (*frames_)[offset] = as_text(bytes);
  }

 private:
  std::map<std::uint64_t, std::string>* frames_;
};

// Calls `take(run, offset in it, part of out)` for each of the runs that reach into `out`.
template <class Runs, class Size, class Take>
void for_each_overlap(const Runs& runs, const Size& size_of, std::uint64_t offset,
                      std::span<std::byte> out, const Take& take) {
  auto run = runs.upper_bound(offset);
  if (run != runs.begin()) --run;
  for (; run != runs.end() && run->first < offset + out.size(); ++run) {
    const std::uint64_t begin = std::max(run->first, offset);
    const std::uint64_t end = std::min(run->first + size_of(run->second), offset + out.size());
    if (begin < end)
      take(run->second, begin - run->first, out.subspan(begin - offset, end - begin));
  }
}

}  // namespace

LayoutSource::LayoutSource(const FileLayout& layout, TransferOptions options)
    : layout_(layout), crcs_(layout.slots.size()) {
  FileLayout trial = layout;
  trial.write_frame = [&](Sink&, std::span<const std::uint32_t> crcs) {
    FrameSink frames(&frames_);
    layout.write_frame(frames, crcs);
  };
  FrameSink nowhere(nullptr);
  written_ = write_layout(trial, nowhere, std::move(options));
  for (std::size_t i = 0; i < layout.slots.size(); ++i) {
    if (layout.slots[i].tensor->numel() > 0) slots_.emplace(layout.slots[i].offset, i);
  }
}

void LayoutSource::read(std::uint64_t offset, std::span<std::byte> out) const {
  check_range(*this, offset, out.size());
  for_each_overlap(
      frames_, [](const std::string& frame) { return frame.size(); }, offset, out,
      [](const std::string& frame, std::uint64_t at, std::span<std::byte> part) {
        std::memcpy(part.data(), frame.data() + at, part.size());
      });
  for_each_overlap(
      slots_, [&](std::size_t slot) { return layout_.slots[slot].tensor->nbytes(); }, offset, out,
      std::bind_front(&LayoutSource::read_slot, this));
}

void LayoutSource::read_slot(std::size_t slot, std::uint64_t offset,
                             std::span<std::byte> out) const {
  const LazyTensor& tensor = *layout_.slots[slot].tensor;
  const std::size_t size = element_size(tensor.dtype);
  // A range may begin or end within an element, and `out` need not be aligned.
  const Memory whole = allocate(std::min(out.size(), kScratchBytes) + 2 * size);
  for (std::size_t done = 0; done < out.size(); done += kScratchBytes) {
    const std::span part = out.subspan(done, std::min(kScratchBytes, out.size() - done));
    const std::uint64_t at = offset + done;
    read_elements(layout_.slots[slot].name, tensor, static_cast<std::int64_t>(at / size),
                  static_cast<std::int64_t>((at % size + part.size() + size - 1) / size),
                  tensor.dtype, whole.get());
    std::memcpy(part.data(), whole.get() + at % size, part.size());
    if (layout_.checksums) crcs_[slot].add(at, part);
  }
}

void LayoutSource::check_unchanged() const {
  std::vector<CrcCollector> crcs = std::exchange(crcs_, std::vector<CrcCollector>(crcs_.size()));
  for (std::size_t i = 0; layout_.checksums && i < crcs.size(); ++i) {
    if (crcs[i].value() == written_.crcs[i]) continue;
    fail(ErrorKind::io, "{} changed while it was sent; save a snapshot, as save_async does",
         printable(layout_.slots[i].name));
  }
}

}  // namespace statedict::detail
