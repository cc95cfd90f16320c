#include "run/rotation.hpp"

#include <cmath>

namespace statedict::detail {
namespace {

// The newest of the steps that are not abandoned and have the least cost. NaN is no cost.
template <class Cost>
std::optional<std::uint64_t> cheapest_step(StepFiles& files, const Cost& cost_of) {
  std::multimap<double, std::uint64_t> ranked;
  for (const std::uint64_t step : files.steps) {
    if (files.abandoned.contains(step)) continue;
    const double cost = cost_of(files.record_of(step));
    if (!std::isnan(cost)) ranked.emplace(cost, step);
  }
  for (const auto& [cost, step] : ranked) {
    if (files.is_intact(step)) return step;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::uint64_t> last_finite_step(StepFiles& files) {
  return cheapest_step(files,
                       [](const StepRecord& one) { return static_cast<double>(one.non_finite); });
}

void rotate(StepFiles& files, const CheckpointFolderOptions& options) {
  std::vector<std::uint64_t> own;
  for (const std::uint64_t step : files.steps) {
    if (!files.abandoned.contains(step)) own.push_back(step);
  }
  if (options.keep == 0 || own.size() <= options.keep) return;
  const std::string& metric = options.keep_best.metric;
  const double sign = options.keep_best.is == CheckpointFolderOptions::Best::Is::min ? 1 : -1;
  const auto cost = [&](const StepRecord& one) {
    const auto found = one.metrics.find(metric);
    return found != one.metrics.end() && std::isfinite(found->second) ? sign * found->second
                                                                      : std::nan("");
  };
  const std::set spared = {last_finite_step(files),
                           metric.empty() ? std::nullopt : cheapest_step(files, cost)};
  std::size_t intact = 0;
  for (std::size_t i = 0; intact + own.size() - i > options.keep; ++i) {
    const bool stays =
        spared.contains(own[i]) || (options.keep_every > 0 && own[i] % options.keep_every == 0);
    if ((intact == options.keep && stays) || !files.is_own(own[i])) continue;
    if (intact < options.keep) {
      intact += files.is_intact(own[i]) ? 1 : 0;
    } else {
      files.remove_step(own[i]);
    }
  }
}

}  // namespace statedict::detail
