#include "transfer/job_plans.hpp"

#include "tensor/views.hpp"
#include "transfer/tiles.hpp"
#include "transfer/upload.hpp"

namespace statedict::detail {
namespace {

// A tensor with the same row-major elements, in any shape. For one that was only flattened, this is
// the tensor from before, whose strides tell how best to read it.
TensorPtr unflattened(TensorPtr tensor) {
  while (tensor->is_one_run()) {
    const Piece& piece = tensor->pieces[0];
    const DerivedStorage* const derived = piece.storage->as_derived();
    if (derived == nullptr || derived->derivation().kernel || !piece.encoding.plain()) break;
    const TensorPtr input = derived->inputs()[0];
    if (input->numel() != tensor->numel() || input->dtype != piece.dtype) break;
    // A second rounding would flatten it again.
    const auto is_rounded = [&](const Piece& own) { return own.dtype != input->dtype; };
    if (tensor->dtype != input->dtype && std::ranges::any_of(input->pieces, is_rounded)) break;
    LazyTensor before = cast(*input, tensor->dtype);
    before.expansion_limit = tensor->expansion_limit;
    tensor = std::make_shared<LazyTensor>(std::move(before));
  }
  return tensor;
}

// Gives two tensors one shape, if one of them is a run, which takes any shape for nothing.
bool align_shapes(TensorPtr& a, TensorPtr& b) {
  if (a->shape == b->shape) return true;
  if (!a->is_one_run() && !b->is_one_run()) return false;
  TensorPtr& run = a->is_one_run() ? a : b;
  run = std::make_shared<LazyTensor>(reshape(*run, (a->is_one_run() ? b : a)->shape));
  return true;
}

}  // namespace

AddTasks plan_copy(TensorPtr source, Buffer destination, HoldFinder& finder) {
  if (is_row_major(destination.shape, destination.strides)) {
    source = unflattened(std::move(source));
    destination.shape = source->shape;
    destination.strides = row_major_strides(source->shape);
  }
  finder.read_by_boxes(*source, destination.strides);
  return [source = std::move(source), destination = std::move(destination)](TaskList& tasks) {
    for (const Piece& piece : source->pieces) tasks.add_move(move_of(*source, piece, destination));
  };
}

// Each run that reaches a device is a copy of its own, so tiles would be far too short.
// NOLINTNEXTLINE(performance-unnecessary-value-param): it has the type of `plan_copy`.
AddTasks plan_upload(TensorPtr source, Buffer destination, HoldFinder& finder) {
  const DType dtype = destination.dtype;
  const Upload upload(*source, std::move(destination));
  finder.read_by_chunks(upload.source());
  return [upload, dtype](TaskList& tasks) {
    tasks.use_device();
    tasks.add_chunks(upload.source()->numel(), dtype,
                     [&upload](Worker& worker, std::int64_t begin, std::int64_t end) {
                       upload.send(worker, begin, end - begin);
                     });
  };
}

AddTasks plan_steps(std::vector<TensorPtr> inputs, std::int64_t steps, std::int64_t step_bytes,
                    std::function<void(KernelInputs&, std::int64_t)> work, HoldFinder& finder) {
  for (const TensorPtr& input : inputs) finder.read_by_chunks(input);
  return [=, inputs = std::move(inputs), work = std::move(work)](TaskList& tasks) {
    tasks.limit_threads();
    tasks.add_work(steps, std::max<std::int64_t>(step_bytes, 1), 1,
                   [&](Worker& worker, std::int64_t begin, std::int64_t end) {
                     for (; begin < end; ++begin) {
                       KernelInputs reader(inputs, worker);
                       work(reader, begin);
                     }
                   });
  };
}

AddTasks plan_stream(std::vector<StreamedTensor> tensors, Consumer consume, HoldFinder& finder) {
  bool by_tiles = false;
  for (StreamedTensor& one : tensors) {
    one.tensor = unflattened(std::move(one.tensor));
    by_tiles = by_tiles || is_scattered(*one.tensor, kScratchBytes);
  }
  const bool have_one_shape =
      by_tiles && align_shapes(tensors.front().tensor, tensors.back().tensor);
  for (const StreamedTensor& one : tensors) {
    if (have_one_shape) {
      finder.read_by_tiles(*one.tensor);
    } else {
      by_tiles ? finder.read_by_chunks(one.tensor)
               : finder.read_by_boxes(*one.tensor, row_major_strides(one.tensor->shape));
    }
  }
  return [tensors = std::move(tensors), have_one_shape, consume = std::move(consume)](
             TaskList& tasks) { tasks.add_stream(tensors, have_one_shape, consume); };
}

}  // namespace statedict::detail
