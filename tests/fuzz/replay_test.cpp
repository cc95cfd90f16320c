// Replays the fuzzers' seeds, and the inputs that once made them fail.

#include <gtest/gtest.h>

#include "io/bytes.hpp"
#include "support/files.hpp"
#include "targets.hpp"

namespace statedict {
namespace {

namespace fs = std::filesystem;

struct Target {
  const char* name;
  std::size_t (*run)(std::string_view input);
  const char* fixture;
};

constexpr std::array<Target, 6> kTargets = {{{"pickle", fuzz::pickle, "variants"},
                                             {"archive", fuzz::archive, "variants"},
                                             {"folder", fuzz::folder, "distributed"},
                                             {"gguf", fuzz::gguf, "engines"},
                                             {"onnx", fuzz::onnx, "engines"},
                                             {"quantized", fuzz::quantized, "engines"}}};

std::size_t replay(const Target& target, const fs::path& input) {
  return target.run(detail::as_text(test::read_file(input)));
}

// Seeds that were refused at once would leave the fuzzer with nothing to work on.
TEST(Fuzz, SeedsReachTheirTensors) {
  for (const Target& target : kTargets) {
    std::size_t seeds = 0;
    std::size_t fruitful = 0;
    for (const fs::path& seed :
         fs::directory_iterator(test::fixture(target.fixture) / "seeds" / target.name)) {
      ++seeds;
      fruitful += replay(target, seed) > 0 ? 1 : 0;
    }
    EXPECT_GE(seeds, 5) << target.name;
    EXPECT_GE(fruitful, seeds * 3 / 4) << target.name;
  }
}

TEST(Fuzz, TheStoredDeltasReachTheirTensors) {
  const fs::path folder = fs::path(STATEDICT_FINDINGS) / "../../tests/stored/v3/delta";
  EXPECT_EQ(fuzz::delta(detail::as_text(test::read_file(folder / "whole.delta"))), 6);
  EXPECT_EQ(fuzz::delta(detail::as_text(test::read_file(folder / "step.delta"))), 8);
}

TEST(Fuzz, FindingsStayFixed) {
  std::size_t findings = 0;
  std::vector targets(kTargets.begin(), kTargets.end());
  targets.push_back({"delta", fuzz::delta, nullptr});
  for (const Target& target : targets) {
    const fs::path folder = fs::path(STATEDICT_FINDINGS) / target.name;
    if (!fs::exists(folder)) continue;
    for (const fs::path& finding : fs::directory_iterator(folder)) {
      EXPECT_NO_THROW(replay(target, finding)) << finding;
      ++findings;
    }
  }
  EXPECT_GT(findings, 0);
}

}  // namespace
}  // namespace statedict
