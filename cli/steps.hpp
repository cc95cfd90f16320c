// The flags that stand for steps, which are made from the catalog's rows.
#pragma once

#include <string>
#include <vector>

#include "statedict/transform.hpp"

namespace statedict::detail {
struct Parameter;
struct StepRow;
}  // namespace statedict::detail

namespace statedict::cli {

using Words = std::vector<std::string>;

struct StepFlag {
  enum class Kind {
    step,
    modifier,  ///< It gives a parameter of the step before it.
    recipe,
    reversed_recipe,
  };

  std::string name;
  Words operands;  ///< What the help calls each word that it takes.
  std::string help;
  Kind kind = Kind::step;
  const detail::StepRow* row = nullptr;
  /// What a modifier gives, or what a step's second flag sets to true.
  const detail::Parameter* parameter = nullptr;
};

const std::vector<StepFlag>& step_flags();

struct GivenStep {
  const StepFlag* flag;
  Words words;
};

/// In the order given. Throws `ErrorKind::invalid_argument`, which names the flag.
std::vector<Transform> make_steps(const std::vector<GivenStep>& given);

/// Throws `ErrorKind::invalid_argument` for a word that is none.
double real_number(const std::string& word);

/// "a,b" as "a" and "b". Empty text has no words.
Words split_at(std::string_view text, char separator);

}  // namespace statedict::cli
