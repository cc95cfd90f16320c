// The codebooks of GGUF's IQ1, IQ2 and IQ3 types. They are part of the format, and cannot be
// derived.
#pragma once

#include <cstdint>
#include <vector>

namespace statedict::detail {

/// Each has its entries in a row: of eight values, or for IQ3 of four.
struct Codebooks {
  std::vector<std::int8_t> iq1_s, iq2_xxs, iq2_xs, iq2_s, iq3_xxs, iq3_s;
};

const Codebooks& codebooks();

}  // namespace statedict::detail
