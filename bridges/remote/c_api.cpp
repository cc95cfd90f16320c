#include "statedict/remote.hpp"
#include "statedict/statedict.h"

extern "C" STATEDICT_API void statedict_allow_urls() {
  statedict::detail::open_urls_from_c(
      [](const std::string& url) { return statedict::remote::store(url); });
}
