#include "statedict/snapshot.hpp"

#include <system_error>

#include "channel/pack.hpp"
#include "core/fail.hpp"
#include "core/internal.hpp"
#include "core/memory.hpp"
#include "plan/describe.hpp"
#include "statedict/save_async.hpp"

namespace statedict::detail {

Checkpoint snapshot(const Field& model) {
  const Checkpoint live = describe(model);
  const std::string name = "a snapshot of " + Internal::subtree(live).description();
  try {
    return pack(live, name, allocate);
  } catch (const Error& error) {
    rethrow_in("cannot take " + name, error);
  }
}

std::future<SaveReport> save_async(const std::filesystem::path& path, const Field& model,
                                   const SaveOptions& options) {
  std::promise<SaveReport> failure;
  try {
    // The working directory may change before the thread runs.
    return std::async(std::launch::async, [path = std::filesystem::absolute(path), options,
                                           frozen = snapshot(model)]() mutable {
      // Moved out, so that the memory is freed when the save ends and not with the future.
      return save(path, hold(std::move(frozen)), options);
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
