/* For the tests that GoogleTest cannot be compiled into. */
#pragma once

#include <stdio.h>  /* NOLINT(modernize-deprecated-headers) */
#include <stdlib.h> /* NOLINT(modernize-deprecated-headers) */

static inline void check_at(int holds, const char* condition, int line) {
  if (holds != 0) return;
  (void)fprintf(stderr, "line %d: %s is false\n", line, condition);
  exit(EXIT_FAILURE);
}

#define CHECK(...) check_at((__VA_ARGS__) ? 1 : 0, #__VA_ARGS__, __LINE__)
