// Asserts on the errors that the library throws.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string_view>

#include "statedict/error.hpp"

namespace statedict::test {

testing::AssertionResult throws(const std::function<void()>& action, ErrorKind kind,
                                std::initializer_list<std::string_view> phrases);

}  // namespace statedict::test

/// Expects `expression` to throw an `Error` of `ErrorKind::kind` whose message has every phrase.
#define EXPECT_ERROR(expression, kind, ...)                                     \
  EXPECT_TRUE(::statedict::test::throws([&] { static_cast<void>(expression); }, \
                                        ::statedict::ErrorKind::kind, {__VA_ARGS__}))
