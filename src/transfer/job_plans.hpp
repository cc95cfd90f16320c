// Plans the jobs whose tensors are derived, compressed or scattered. Each function tells `finder`
// how the job reads, and returns what adds the job's tasks, which must outlive those.
#pragma once

#include "transfer/holds.hpp"
#include "transfer/tasks.hpp"

namespace statedict::detail {

using AddTasks = std::function<void(TaskList& tasks)>;

/// `destination` has strides, and lies in host memory.
AddTasks plan_copy(TensorPtr source, Buffer destination, HoldFinder& finder);

/// `destination` has strides, and lies on a device.
AddTasks plan_upload(TensorPtr source, Buffer destination, HoldFinder& finder);

AddTasks plan_steps(std::vector<TensorPtr> inputs, std::int64_t steps, std::int64_t step_bytes,
                    std::function<void(KernelInputs&, std::int64_t)> work, HoldFinder& finder);
AddTasks plan_stream(std::vector<StreamedTensor> tensors, Consumer consume, HoldFinder& finder);

}  // namespace statedict::detail
