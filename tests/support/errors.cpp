#include "support/errors.hpp"

namespace statedict::test {

testing::AssertionResult throws(const std::function<void()>& action, ErrorKind kind,
                                std::initializer_list<std::string_view> phrases) {
  try {
    action();
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (error.kind() != kind) {
      return testing::AssertionFailure()
             << "the error has kind " << static_cast<int>(error.kind()) << ": " << message;
    }
    for (const std::string_view phrase : phrases) {
      if (message.find(phrase) == std::string_view::npos) {
        return testing::AssertionFailure() << "'" << phrase << "' is not in: " << message;
      }
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace statedict::test
