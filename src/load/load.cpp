#include "load/load.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "load/execute.hpp"
#include "load/find_root.hpp"
#include "load/report.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {

LoadReport load(const Field& model, const Checkpoint& source, const LoadOptions& options) {
  return load(model, source, options, nullptr);
}

LoadReport load(const Field& model, const Checkpoint& source, const LoadOptions& options,
                const std::function<void(Match&)>& adjust) {
  try {
    Checkpoint root = source[options.top_level_key.value_or("")];
    const Subtree& subtree = Internal::subtree(root);
    LoadPlan plan = plan_load(model, subtree.names(), options);
    LoadReport report = review(plan, options);
    if (plan.root != nullptr) {
      root = Internal::checkpoint(subtree.tree, plan.root->value,
                                  join_name(subtree.path, plan.root->name));
    }
    if (adjust) adjust(plan.match);
    fill(plan.match, root, options, report);
    return report;
  } catch (const Error& error) {
    rethrow_in(fmt::format("cannot load {} into {}", Internal::subtree(source).description(),
                           type_name(model.type->identify(model.object))),
               error);
  }
}

}  // namespace statedict::detail
