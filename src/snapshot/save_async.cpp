#include "statedict/save_async.hpp"

#include <system_error>

#include "base/fail.hpp"
#include "io/local_store.hpp"
#include "os/paths.hpp"
#include "save/save.hpp"
#include "statedict/snapshot.hpp"

namespace statedict::detail {

std::future<SaveReport> save_async(const std::filesystem::path& path, const Field& model,
                                   const SaveOptions& options) {
  std::promise<SaveReport> failure;
  try {
    expect_local(path_text(path));
    // The working directory may change before the thread runs.
    return std::async(std::launch::async,
                      [path = std::filesystem::absolute(path), options, frozen = snapshot(model),
                       owners = owners_for(model, options)]() mutable {
                        // Moved out, so that the memory is freed when the save ends.
                        return save(path, hold(std::move(frozen)), options, {owners});
                      });
  } catch (const Error&) {
    failure.set_exception(std::current_exception());
  } catch (const std::system_error& error) {
    failure.set_exception(std::make_exception_ptr(
        Error(ErrorKind::io, fmt::format("cannot start to save: {}", error.what()))));
  }
  return failure.get_future();
}

}  // namespace statedict::detail
