// C++17 without exceptions gets a status where the library threw.
#include <statedict/statedict.h>

#include <string_view>

#include "check.h"

int main() {
  static_assert(__cplusplus == 201703L);
  statedict_checkpoint* file = nullptr;
  const statedict_options options = STATEDICT_OPTIONS_INIT;
  CHECK(statedict_open("absent.pt", &options, &file) == STATEDICT_ERROR_IO);
  CHECK(std::string_view(statedict_message()).find("absent.pt") != std::string_view::npos);
}
