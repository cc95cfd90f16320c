// The formats that a save can write.
#pragma once

namespace statedict {

/// The formats that can be written. Later releases may add more.
enum class Format { pytorch, safetensors, npz, npy, gguf, pytorch_distributed, delta };

}  // namespace statedict
