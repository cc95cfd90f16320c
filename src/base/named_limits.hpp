// The members of `Limits` by name, for the command and for Python.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "statedict/limits.hpp"

namespace statedict::detail {

struct NamedLimit {
  std::string_view name;
  std::uint64_t Limits::*member;
};

inline constexpr std::array<NamedLimit, 8> kNamedLimits = {{
    {"depth", &Limits::depth},
    {"names", &Limits::names},
    {"name_bytes", &Limits::name_bytes},
    {"visits", &Limits::visits},
    {"header_bytes", &Limits::header_bytes},
    {"pickle_bytes", &Limits::pickle_bytes},
    {"expanded_bytes", &Limits::expanded_bytes},
    {"inflated_bytes", &Limits::inflated_bytes},
}};
static_assert(sizeof(Limits) == kNamedLimits.size() * sizeof(std::uint64_t),
              "list the new limit above");

inline std::string limit_names() {
  std::vector<std::string> names;
  names.reserve(kNamedLimits.size());
  for (const NamedLimit& limit : kNamedLimits) names.emplace_back(limit.name);
  return list_text(names, names.size());
}

}  // namespace statedict::detail
