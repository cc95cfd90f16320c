// Parses the formulas of a family, which are a small part of Python's expressions.
#pragma once

#include <string>
#include <vector>

#include "tree/value.hpp"

namespace statedict::detail {

struct Formula {
  enum class Kind {
    constant,
    name,
    call,    ///< Of the function or the operator in `word`.
    choice,  ///< `A if B else C`, in that order.
    list,
    dict,  ///< Keys and values, in turn.
    each,  ///< `[A for WORD in B if C]`, in that order. C may be absent.
  };

  Kind kind;
  std::string word = {};
  std::vector<Formula> parts = {};
  const Value* constant = nullptr;
};

/// Its constants lie in `tree`. Throws `ErrorKind::invalid_argument`.
Formula parse_formula(std::string_view text, Tree& tree);

}  // namespace statedict::detail
