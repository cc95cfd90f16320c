// How the C API answers: with a status, and a message that each thread keeps.
#pragma once

#include <fmt/core.h>

#include <span>

#include "base/text.hpp"
#include "statedict/statedict.h"

namespace statedict::detail {

statedict_status answer(statedict_status status, std::string_view text) noexcept;
/// The answer for the exception that is being handled.
statedict_status answer_failure() noexcept;

template <class Call>
statedict_status guarded(const Call& call) noexcept {
  try {
    return call();
  } catch (...) {
    return answer_failure();
  }
}

std::string lines_of(std::span<const std::string> notes);

template <class Report>
std::string remarks_of(Report report) {
  for (const auto& [name, count] : report.underflowed)
    report.notes.push_back(
        fmt::format("{}: {} underflowed", printable(name), count_text(count, "value")));
  return lines_of(report.notes);
}

}  // namespace statedict::detail
