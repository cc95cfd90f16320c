// The step that adds a LoRA to the weights that it was trained for.
#include <algorithm>
#include <cmath>
#include <set>

#include "base/fail.hpp"
#include "hf/adapters/merge.hpp"
#include "os/paths.hpp"
#include "statedict/open.hpp"
#include "steps/catalog.hpp"
#include "steps/rules.hpp"
#include "tensor/views.hpp"
#include "transfer/read.hpp"

namespace statedict {
namespace detail {
namespace {

// A weight before and after the merge.
struct MergedWeight {
  const Leaf* leaf;
  TensorPtr before;
  TensorPtr after;
};

// A few that are spread over the model.
std::vector<MergedWeight> sample_of(const Items& before, const Items& after,
                                    const std::vector<TensorPtr>& summed) {
  constexpr std::size_t kSamples = 8;
  std::set<TensorPtr> chosen;
  for (std::size_t i = 0; i < summed.size(); i += summed.size() / kSamples + 1)
    chosen.insert(summed[i]);
  std::vector<MergedWeight> sample;
  for (std::size_t i = 0; i < before.size(); ++i) {
    if (chosen.contains(before[i].tensor) && after[i].selected)
      sample.push_back({before[i].leaf, before[i].tensor, after[i].tensor});
  }
  return sample;
}

std::vector<float> first_values(const LazyTensor& tensor, DType dtype) {
  constexpr std::int64_t kValues = 16384;
  const std::int64_t rows =
      std::clamp<std::int64_t>(kValues * tensor.shape[0] / tensor.numel(), 1, tensor.shape[0]);
  return read_tensor({}, shared(cast(slice(tensor, 0, 0, rows), dtype)), DType::float32,
                     {.verify_checksums = false, .threads = 1})
      .to_vector<float>();
}

// A change that is smaller than half a step of the output's type is rounded away.
void note_lost_effect(Draft& draft, std::span<const MergedWeight> sample,
                      const std::string& adapter) {
  double kept = 0;
  double whole = 0;
  DType dtype = DType::float32;
  for (const MergedWeight& one : sample) {
    const auto item = std::ranges::find(draft.items, one.leaf, &Item::leaf);
    if (item == draft.items.end() || !item->selected || !item->tensor || one.before->numel() == 0 ||
        element_size(item->tensor->dtype) != 2 || item->coding.is_part())
      continue;
    dtype = item->tensor->dtype;
    const std::vector<float> base = first_values(*one.before, DType::float32);
    const std::vector<float> exact = first_values(*one.after, DType::float32);
    const std::vector<float> rounded_base = first_values(*one.before, dtype);
    const std::vector<float> rounded = first_values(*one.after, dtype);
    for (std::size_t i = 0; i < base.size(); ++i) {
      const double change = exact[i] - base[i];
      kept += (rounded[i] - rounded_base[i]) * change;
      whole += change * change;
    }
  }
  if (!(kept < whole / 2)) return;
  draft.edit().add_note(
      fmt::format("rounding to {} loses {:.0f}% of the effect of {}; precision float32 (--dtype "
                  "float32) keeps it",
                  to_string(dtype), 100 * (1 - kept / whole), adapter));
}

void merge_into(Draft& draft, const Adapter& adapter, double scale) {
  const Items before = draft.items;
  try {
    const std::vector<TensorPtr> summed =
        merge_adapter(draft.items, draft.edit_model(), adapter, scale);
    draft.last_checks.emplace_back(
        [sample = sample_of(before, draft.items, summed), name = adapter.name](Draft& done) {
          note_lost_effect(done, sample, name);
        });
  } catch (const Error& error) {
    rethrow_in("merge_lora of " + adapter.name, error);
  }
}

}  // namespace

std::vector<StepRow> adapter_steps() {
  using enum Parameter::Type;
  return {
      {"merge_lora",
       "Add a LoRA or DoRA of PEFT, diffusers, kohya or MLX",
       "adapter",
       {{"adapter", path},
        {"scale", number, "1", "lora-scale",
         "How strongly to merge the adapter before it (default 1)"}},
       [](Given a) {
         return transform::merge_lora(open_adapter(a.text("adapter"), a.opener()),
                                      a.number("scale"));
       }},
  };
}

}  // namespace detail

Transform transform::merge_lora(const Checkpoint& adapter, double scale) {
  using namespace detail;
  if (!std::isfinite(scale))
    fail(ErrorKind::invalid_argument, "a LoRA's scale cannot be {}", scale);
  Adapter read = read_adapter(adapter);
  const std::string text = fmt::format("{} {}", read.name, scale);
  return Rule::rewriting("merge_lora", text,
                         [own = std::move(read), scale](Draft& draft, const RuleContext&) {
                           merge_into(draft, own, scale);
                         });
}

Transform transform::merge_lora(const std::filesystem::path& adapter, double scale) {
  const auto open_path = [](const std::string& path) { return open(detail::path_from(path)); };
  return merge_lora(detail::open_adapter(detail::path_text(adapter), open_path), scale);
}

}  // namespace statedict
