// A load in two steps, for the features that are built on one: soft updates, broadcasts and
// subscribers. Between the steps the match is known to fit, and no byte has moved.
#pragma once

#include "load/execute.hpp"
#include "load/find_root.hpp"

namespace statedict::detail {

/// Dropping it before `execute` leaves the model as it was. Its arguments must outlive it.
class PreparedLoad {
 public:
  /// Finds the root and matches the model. Throws what `load` would for names, shapes and types.
  PreparedLoad(const Field& model, const Checkpoint& source, const LoadOptions& options);

  [[nodiscard]] const Match& match() const { return plan_.match; }

  /// Has one of the match's fields written with `values`, once its own tensor has passed the
  /// checks.
  void write_instead(const Assignment& assignment, TensorPtr values);

  /// Says that the caller writes that sized field itself, before `execute`.
  void leave_to_caller(const Assignment& assignment);

  /// Moves the bytes, once. `before_writing` runs when every check has passed and the model is
  /// still as it was, and may throw.
  LoadReport execute(const std::function<void()>& before_writing = {});

  /// Throws `error` again, after the words with which a load's own errors start.
  [[noreturn]] void fail(const Error& error) const;

 private:
  Override& override_of(const Assignment& assignment);

  const Field& model_;
  const Checkpoint& source_;
  const LoadOptions& options_;
  Checkpoint root_;
  LoadPlan plan_;
  LoadReport report_;
  std::vector<Override> overrides_;
};

}  // namespace statedict::detail
