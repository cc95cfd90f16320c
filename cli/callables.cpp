#include "callables.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "formats/pytorch/storage_types.hpp"
#include "tree/plain.hpp"

namespace statedict::cli {
namespace {

// All are among what `torch.load` allows with `weights_only=True`. A name must match in full,
// because a pickle can reach anything through the attributes of a harmless one.
constexpr auto kHarmless = std::to_array<std::string_view>({
    "_codecs.encode",
    "builtins.bytearray",
    "builtins.complex",
    "builtins.set",
    "collections.Counter",
    "collections.OrderedDict",
    "torch.Size",
    "torch._tensor._rebuild_from_type_v2",
    "torch._utils._rebuild_device_tensor_from_cpu_tensor",
    "torch._utils._rebuild_device_tensor_from_numpy",
    "torch._utils._rebuild_meta_tensor_no_storage",
    "torch._utils._rebuild_nested_tensor",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_qtensor",
    "torch._utils._rebuild_sparse_tensor",
    "torch._utils._rebuild_tensor",
    "torch._utils._rebuild_tensor_v2",
    "torch._utils._rebuild_tensor_v3",
    "torch._utils._rebuild_wrapper_subclass",
    "torch.device",
    "torch.nn.parameter.Parameter",
    "torch.serialization._get_layout",
    "torch.storage.UntypedStorage",
});

bool is_harmless(std::string_view name) {
  if (std::ranges::find(kHarmless, name) != kHarmless.end()) return true;
  if (detail::is_torch_constant(name)) return true;
  const std::size_t dot = name.rfind('.');
  const std::string_view module = name.substr(0, dot);
  return (module == "torch" && parse_dtype(name.substr(dot + 1))) ||
         ((module == "torch" || module == "torch.cuda") &&
          detail::find_storage_type(name) != nullptr);
}

}  // namespace

std::vector<std::string> foreign_callables(const detail::Tree& tree) {
  std::vector<std::string> foreign = tree.callables;
  std::erase_if(foreign, is_harmless);
  return foreign;
}

}  // namespace statedict::cli
