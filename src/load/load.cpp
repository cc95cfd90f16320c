#include "load/load.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "load/execute.hpp"
#include "load/find_root.hpp"
#include "load/report.hpp"
#include "steps/select.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {

PreparedLoad::PreparedLoad(const Field& model, const Checkpoint& source, const LoadOptions& options)
    : model_(model), source_(source), options_(options), root_(source) {
  try {
    root_ = with_hidden_tensors(source[options.top_level_key.value_or("")], selection_of(options));
    plan_ = plan_load(model, root_, options);
    report_ = review(plan_, options);
  } catch (const Error& error) {
    fail(error);
  }
}

void PreparedLoad::write_instead(const Assignment& assignment, TensorPtr values) {
  override_of(assignment).values = std::move(values);
}

void PreparedLoad::leave_to_caller(const Assignment& assignment) {
  override_of(assignment).is_written = true;
}

Override& PreparedLoad::override_of(const Assignment& assignment) {
  overrides_.resize(match().assignments.size());
  return overrides_[&assignment - match().assignments.data()];
}

LoadReport PreparedLoad::execute(const std::function<void()>& before_writing) {
  const Subtree& subtree = Internal::subtree(root_);
  const Checkpoint found = plan_.root == nullptr
                               ? root_
                               : Internal::checkpoint(subtree.tree, plan_.root->value,
                                                      join_name(subtree.path, plan_.root->name));
  try {
    detail::execute(plan_.match, overrides_, found, options_, report_, before_writing);
  } catch (const Error& error) {
    fail(error);
  }
  return std::move(report_);
}

void PreparedLoad::fail(const Error& error) const {
  // Users of Python and C have never seen the class that holds their tensors.
  const std::string type = type_name(model_.type->identify(model_.object));
  rethrow_in(fmt::format("cannot load {} into {}", Internal::subtree(source_).description(),
                         type == "statedict::Bindings" ? "the model" : type),
             error);
}

LoadReport load(const Field& model, const Checkpoint& source, const LoadOptions& options) {
  return PreparedLoad(model, source, options).execute();
}

}  // namespace statedict::detail
