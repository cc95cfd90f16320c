#include "transfer/upload.hpp"

#include <algorithm>

#include "tensor/device.hpp"
#include "tensor/views.hpp"

namespace statedict::detail {

Upload::Upload(const LazyTensor& source, Buffer destination)
    : reads_device_(reads_a_device(source)), destination_(std::move(destination)) {
  const Shape order = memory_order(destination_.strides);
  source_ = std::make_shared<LazyTensor>(permute(source, order));
  const Shape strides = row_major_strides(source_->shape);
  for (std::size_t i = 0; i < order.size(); ++i) {
    axes_.push_back({source_->shape[i], strides[i], destination_.strides[order[i]]});
  }
  simplify(axes_);
  std::span<const Axis> outer = axes_;
  if (!outer.empty() && outer.back().to == 1) {
    run_ = outer.back().extent;
    outer = outer.first(outer.size() - 1);
  }
  if (!outer.empty() && outer.back().to >= run_) rows_ = outer.back();
}

void Upload::send(Worker& worker, std::int64_t first, std::int64_t count) const {
  Device& device = *destination_.device;
  const std::size_t size = element_size(destination_.dtype);
  // A source on the same device passes through the staging buffer too, so it cannot be read there.
  Scratch scratch(worker.pool());
  std::byte* const host = reads_device_ ? scratch.data() : worker.staging(device).data();
  worker.read_into(*source_, first, count, destination_.dtype, host);
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t at = first + done;
    const std::int64_t length = std::min(count - done, run_ - at % run_);
    std::int64_t offset = 0;
    for (const Axis& axis : axes_) offset += at / axis.from % axis.extent * axis.to;
    const std::int64_t rows =
        length < run_ ? 1
                      : std::min((count - done) / run_, rows_.extent - at / run_ % rows_.extent);
    upload(device, static_cast<std::byte*>(destination_.data) + offset * size, rows_.to * size,
           host + done * size, length * size, rows);
    done += length * rows;
  }
}

}  // namespace statedict::detail
