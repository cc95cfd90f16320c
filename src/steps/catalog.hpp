// Steps as data. Each has one row, which stands beside its code. The command's flags, Python's
// functions and recipes, and through those the C API, are all made from the rows.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "statedict/recipe.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

struct Parameter {
  enum class Type : std::uint8_t {
    pattern,
    patterns,
    text,
    texts,
    integer,
    integers,
    number,
    flag,  ///< The command has a second flag for the step, which ends in this name and sets it.
    dtype,
    path,      ///< Of a checkpoint, which is opened when the step is made.
    metadata,  ///< Text, a number, a bool or a list of those.
  };

  std::string_view name;  ///< As in C++.
  Type type;
  std::string_view fallback = {};  ///< In JSON. Without one it is required.
  /// A flag of its own in the command, which belongs to the step before it.
  std::string_view option = {};
  std::string_view help = {};  ///< Of that flag.
  /// Whether that flag is for every such step that has none of its own.
  bool is_shared = false;
};

/// Opens a path or a URL.
using Opener = std::function<Checkpoint(const std::string& path)>;

struct StepRow;

/// A step's arguments, which have the types that its row asks for.
class Arguments {
 public:
  /// `given` is a dict by parameter, which lies in `tree`. Throws `ErrorKind::invalid_argument` for
  /// one that is unknown, missing or of another type.
  Arguments(const StepRow& row, const Dict& given, std::shared_ptr<const Tree> tree, Opener open);

  [[nodiscard]] const Value& value(std::string_view name) const;
  [[nodiscard]] bool has(std::string_view name) const { return !value(name).is<None>(); }
  [[nodiscard]] std::string text(std::string_view name) const;
  [[nodiscard]] Strings texts(std::string_view name) const;
  [[nodiscard]] std::int64_t integer(std::string_view name) const;
  [[nodiscard]] Shape integers(std::string_view name) const;
  [[nodiscard]] double number(std::string_view name) const;
  [[nodiscard]] bool flag(std::string_view name) const;
  [[nodiscard]] DType dtype(std::string_view name) const;
  [[nodiscard]] const Opener& opener() const { return open_; }
  /// Keeps the values alive.
  [[nodiscard]] std::shared_ptr<const Tree> tree() const { return tree_; }

 private:
  std::shared_ptr<Tree> tree_ = std::make_shared<Tree>();
  const Value* values_;
  Opener open_;
};

using Given = const Arguments&;

struct StepRow {
  std::string_view name;
  std::string_view help;  ///< One sentence, without its full stop.
  /// The words that follow the command's flag, by parameter. One word may join several with : or /.
  /// "a=b" is a word such as `KEY=3`, or a list such as `q=8,k=2`.
  std::string_view operands;
  std::vector<Parameter> parameters;
  Transform (*make)(Given arguments);
  /// Makes the step that undoes it. It may throw to say why there is none.
  Transform (*undo)(Given arguments) = nullptr;
  std::string_view flag = {};  ///< If the command does not call it by its name.
};

const std::vector<StepRow>& catalog();

/// Throws `ErrorKind::invalid_argument`, with the nearest name.
const StepRow& step_named(std::string_view name);

/// Throws `ErrorKind::invalid_argument` for a `name` of some `kind` that is none of the `known`.
[[noreturn]] void fail_unknown(std::string_view kind, std::string_view name,
                               std::span<const std::string_view> known);

/// The JSON file at a path or a URL, whatever its name ends in.
Checkpoint read_json_at(const std::string& path, const Opener& open);

/// A recipe that was parsed into `tree`, and whose steps open their files with `open`.
Recipe make_recipe(const Value& root, const std::shared_ptr<const Tree>& tree, const Opener& open);

// The rows of each file of steps.
std::vector<StepRow> naming_steps();
std::vector<StepRow> layout_steps();
std::vector<StepRow> joining_steps();
std::vector<StepRow> value_steps();
std::vector<StepRow> casting_steps();
std::vector<StepRow> quantizing_steps();
std::vector<StepRow> folding_steps();
std::vector<StepRow> adapter_steps();
std::vector<StepRow> metadata_steps();

}  // namespace statedict::detail
