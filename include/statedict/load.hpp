// Loads a checkpoint into a model: all of it, or none.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "statedict/bindings.hpp"
#include "statedict/checkpoint.hpp"
#include "statedict/open.hpp"
#include "statedict/strings.hpp"
#include "statedict/transform.hpp"

namespace statedict {

/// Told the bytes done and their total, on the calling thread. It may throw to cancel; once a load
/// has begun to write sized fields, it finishes instead.
using Progress = std::function<void(std::uint64_t done, std::uint64_t total)>;

/// In the order in which a load applies them.
struct LoadOptions {
  /// The key or dotted path to load from; "" is the root. Unset, the root is used, or else the one
  /// nested dict that holds the whole model.
  std::optional<std::string> top_level_key = {};
  /// Unanchored RE2 patterns, exact names and a test. If any is given, any one of them selects.
  Strings include = {};
  Strings names = {};                            ///< See `include`.
  std::function<bool(const Entry&)> where = {};  ///< See `include`.
  /// Patterns that win over the three above. A field whose tensor is left out is skipped.
  Strings exclude = {};
  Remap remap = {};  ///< Renames the file's tensors.
  /// Closes the gaps that a `Sequential` leaves: 0, 2, 4 become 0, 1, 2.
  bool compact_indices = false;
  std::vector<Transform> transforms = {};  ///< Steps, which run in order.
  /// Floating-point tensors are rounded to this type, and an empty `Tensor` keeps it.
  std::optional<DType> precision = {};
  /// Whether fields that the file lacks are fine. A load that fills nothing never is.
  bool allow_partial = false;
  /// Whether tensors that no field takes are fine. Unset, the file's other top-level parts are, but
  /// a tensor that belongs in one of the model's own modules, such as a forgotten bias, is not.
  std::optional<bool> allow_unused = {};
  /// False moves wrong shapes, types and ranges to `LoadReport::errors`, and leaves those fields.
  bool validate = true;
  bool verify_checksums = true;  ///< False ignores the file's checksums.
  /// 0 means the CPUs that this process may use, or a few more threads to keep a disk busy.
  unsigned threads = 0;
  Progress progress = {};  ///< Told how far it is.
  /// False checks sized fields' checksums while it writes them, which saves a pass over the file.
  /// Damage then leaves the model partly written, and the error says so.
  bool all_or_nothing = true;
};

/// What a load did. Fields have their names in the model, and tensors theirs after renaming.
struct LoadReport {
  std::vector<std::string> applied;  ///< Fields that were filled.
  std::vector<std::string> skipped;  ///< Fields whose tensors were filtered out.
  std::vector<std::string> missing;  ///< Fields that the file lacks.
  std::vector<std::string> unused;   ///< Tensors that no field took.
  std::vector<std::string> errors;   ///< "field: problem", with `validate = false`.
  /// For each field with any, the finite values that were beyond its type's range.
  std::map<std::string, std::uint64_t> overflowed;
  std::string top_level_key;       ///< The root that was given or found.
  std::vector<std::string> notes;  ///< The file's notes, what the search chose, and suggestions.
  /// For each field with any, the values that were too small for its type, and became zero.
  std::map<std::string, std::uint64_t> underflowed = {};
};

/// Prints the counts, the first names of each list, and the notes.
STATEDICT_API std::ostream& operator<<(std::ostream& out, const LoadReport& report);

namespace detail {
STATEDICT_API LoadReport load(const Field& model, const Checkpoint& source,
                              const LoadOptions& options);
}

/// Fills `model`, which is any field: a struct, a tensor, a container, or `{{"name", field}, ...}`.
/// Throws one `Error` that lists every problem, and then leaves the model as it was, unless the
/// message says that an I/O or device failure left it partly written. No other thread may use the
/// model meanwhile.
template <class Model = Dict>
LoadReport load(Model&& model, const Checkpoint& source, const LoadOptions& options = {}) {
  using Held = std::remove_reference_t<Model>;
  static_assert(!std::is_const_v<Held> || detail::View<std::remove_cv_t<Held>> ||
                    detail::Pointer<std::remove_cv_t<Held>> ||
                    std::is_same_v<Held, const detail::Field>,
                "a const model cannot be loaded into");
  return detail::load(detail::refer_to(std::forward<Model>(model)), source, options);
}

/// Opens `path` and loads it.
template <class Model = Dict>
LoadReport load(Model&& model, const std::filesystem::path& path, const LoadOptions& options = {}) {
  return statedict::load(std::forward<Model>(model),
                         detail::open_local(path, {.verify_checksums = options.verify_checksums}),
                         options);
}

}  // namespace statedict
