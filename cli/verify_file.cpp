#include "verify_file.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "load/verify.hpp"
#include "tree/subtree.hpp"

namespace statedict::cli {

Verification verification(const Checkpoint& checkpoint, const InputArguments& input, bool finite) {
  using namespace detail;
  const bool checks = input.open.verify_checksums;
  ProgressBar progress("verifying");
  const Coverage coverage = verify_stored(checkpoint, transfer_options(input, progress), finite);
  const bool is_good = checks && coverage.checked_bytes == coverage.bytes;
  const std::string verdict =
      checks ? coverage_text(coverage) : "checksums were not checked (--no-verify)";
  Verification result{
      fmt::format("{}: read {} ({}); {}\n", Internal::subtree(checkpoint).description(),
                  quantity_text(checkpoint.entries().size(), "tensor"), size_text(coverage.bytes),
                  paint(is_good ? Style::good : Style::warning, verdict)),
      coverage.bytes, checks ? coverage.checked_bytes : 0};
  if (finite) result.non_finite = find_non_finite(checkpoint, transfer_options(input, progress));
  for (const auto& [name, nans, infinities] : result.non_finite) {
    result.text += fmt::format("  {}: {} NaN, {} infinite\n", paint(Style::bad, printable(name)),
                               nans, infinities);
  }
  return result;
}

}  // namespace statedict::cli
