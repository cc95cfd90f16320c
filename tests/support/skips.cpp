// Fails a program in which a test was skipped that allowed_skips.txt does not list.
#include <gtest/gtest.h>

#include <fstream>
#include <string>

namespace statedict::test {
namespace {

bool may_be_skipped(const std::string& name) {
  std::ifstream list(STATEDICT_ALLOWED_SKIPS);
  for (std::string part, reason; list >> part && std::getline(list, reason);) {
    if (part != "#" && !reason.empty() && name.find(part) != std::string::npos) return true;
  }
  return false;
}

class SkipCheck final : public testing::Environment {
  void TearDown() override {
    const testing::UnitTest& all = *testing::UnitTest::GetInstance();
    for (int i = 0; i < all.total_test_suite_count(); ++i) {
      const testing::TestSuite& suite = *all.GetTestSuite(i);
      for (int j = 0; j < suite.total_test_count(); ++j) {
        const testing::TestInfo& test = *suite.GetTestInfo(j);
        const std::string name = std::string(suite.name()) + '.' + test.name();
        if (test.result()->Skipped() && !may_be_skipped(name))
          ADD_FAILURE() << name << " was skipped, and tests/allowed_skips.txt does not list it";
      }
    }
  }
};

[[maybe_unused]] const auto* const kSkipCheck = testing::AddGlobalTestEnvironment(new SkipCheck);

}  // namespace
}  // namespace statedict::test
