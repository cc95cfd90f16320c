// Lets Python hand tensors to statedict and get them back.
#include <ATen/dlpack.h>

#include "statedict/dlpack.hpp"

namespace sd = statedict;

// Both give the same memory back, and the name of the dtype that statedict saw.
extern "C" DLManagedTensor* echo(DLManagedTensor* tensor, const char** dtype) {
  const sd::TensorView view = sd::from_dlpack(tensor);
  *dtype = sd::to_string(view.dtype()).data();
  return sd::to_dlpack(view);
}

extern "C" DLManagedTensorVersioned* echo_versioned(DLManagedTensorVersioned* tensor,
                                                    const char** dtype) {
  const sd::TensorView view = sd::from_dlpack(tensor);
  *dtype = sd::to_string(view.dtype()).data();
  return sd::to_dlpack<DLManagedTensorVersioned>(view);
}
