#include "c/places.hpp"

#include <atomic>

#include "base/fail.hpp"
#include "c/arguments.hpp"
#include "io/local_store.hpp"
#include "os/paths.hpp"
#include "statedict/remote.hpp"

namespace statedict::detail {
namespace {

std::atomic<StoreMaker> store_of_url = nullptr;

}  // namespace

void open_urls_from_c(StoreMaker maker) { store_of_url = maker; }

StorePath place_from(const char* path) {
  expect_given(path, "the path");
  if (url_scheme(path).empty()) return folder_store(path_from(path));
  if (store_of_url == nullptr)
    fail(ErrorKind::unsupported,
         "for a URL, link statedict::remote and call statedict_allow_urls()");
  return store_of_url.load()(path);
}

}  // namespace statedict::detail
