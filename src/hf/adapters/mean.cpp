#include "hf/adapters/mean.hpp"

#include <algorithm>
#include <numeric>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_writer.hpp"
#include "hf/model_files.hpp"
#include "hf/model_info.hpp"
#include "ops/codes.hpp"
#include "ops/scaled.hpp"
#include "tensor/views.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

Adapter plain_adapter(const Checkpoint& tensors) {
  const Tree& tree = *Internal::subtree(tensors).tree;
  const auto is_plain = [](const auto& one) { return !one.second.bias && !one.second.magnitude; };
  if (tree.model && tree.model->is_adapter()) {
    Adapter adapter = read_adapter(tensors);
    if (adapter.parameters.empty() && adapter.tokens.empty() &&
        std::ranges::all_of(adapter.layers, is_plain))
      return adapter;
  }
  fail(ErrorKind::unsupported,
       "cannot average {}: the mean of a LoRA's factors is not the mean of its changes, and only "
       "PEFT's plain LoRAs are "
       "averaged by those; merge each with its share (--merge-lora ADAPTER --lora-scale 0.5)",
       tree.name);
}

}  // namespace

std::optional<AdapterMean> mean_of_adapters(std::span<const Checkpoint> adapters,
                                            std::span<const double> weights) {
  const std::vector<Entry>& entries = adapters.back().entries();
  if (std::ranges::none_of(entries, names_lora_factor, &Entry::name)) return std::nullopt;
  std::vector<Adapter> all;
  std::ranges::transform(adapters, std::back_inserter(all), plain_adapter);
  std::map<TensorPtr, std::string> names;
  for (const Entry& entry : entries) names.emplace(Internal::tensor(entry), entry.name());

  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  AdapterMean mean;
  std::int64_t usual_rank = 0;
  JsonWriter ranks;
  ranks.begin_object();
  for (const auto& [module, last] : all.back().layers) {
    std::vector<TensorPtr> downs;
    std::vector<TensorPtr> ups;
    for (std::size_t i = 0; i < all.size(); ++i) {
      const auto found = all[i].layers.find(module);
      if (found == all[i].layers.end())
        fail(ErrorKind::mismatch, "cannot average: {} has no {}", all[i].name, printable(module));
      const LoraLayer& layer = found->second;
      const auto factor = static_cast<float>(layer.scale * weights[i] / sum);
      downs.push_back(shared(cast(*layer.down, DType::float32)));
      ups.push_back(shared(with_number(*layer.up, Operation::multiply, float_tensor({factor}))));
    }
    const TensorPtr down = shared(concatenate(downs, 0));
    mean.factors[names.at(last.down)] = down;
    mean.factors[names.at(last.up)] = shared(concatenate(ups, 1));
    if (usual_rank == 0) usual_rank = down->shape[0];
    if (down->shape[0] != usual_rank) ranks.key('^' + module).integer(down->shape[0]);
  }
  // Each alpha is its rank, since the scales are in the factors now.
  ModelConfig config(all.back().folder.value().open(kAdapterConfigFile));
  ranks.end();
  for (const char* key : {"r", "lora_alpha"}) config.set(key, std::to_string(usual_rank));
  for (const char* key : {"rank_pattern", "alpha_pattern"}) config.set(key, ranks.str());
  config.set("use_rslora", "false");
  mean.config = config.file();
  return mean;
}

}  // namespace statedict::detail
