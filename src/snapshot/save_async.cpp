#include "snapshot/save_async.hpp"

#include <system_error>
#include <utility>

#include "base/fail.hpp"
#include "io/local_store.hpp"
#include "os/paths.hpp"
#include "save/background.hpp"
#include "save/save_to_store.hpp"
#include "statedict/snapshot.hpp"

namespace statedict::detail {
namespace {

// A `std::future` does not say whether anybody asked it, so these two classes find out. Either the
// error's text is read, or `get` lets go of the future's task while the error is in flight.
class WatchedError final : public Error {
 public:
  WatchedError(const Error& error, std::shared_ptr<BackgroundSave> save)
      : Error(error), save_(std::move(save)) {}

  [[nodiscard]] const char* what() const noexcept override {
    save_->acknowledge();
    return Error::what();
  }

 private:
  std::shared_ptr<BackgroundSave> save_;
};

class WatchedTask {
 public:
  explicit WatchedTask(const std::string& location)
      : save_(std::make_shared<BackgroundSave>(location)) {}
  WatchedTask(WatchedTask&&) noexcept = default;
  ~WatchedTask() {
    if (save_ && std::uncaught_exceptions() > 0) save_->acknowledge();
  }

  SaveReport operator()(std::function<SaveReport()> work) const {
    const auto end = [](BackgroundSave* save) { save->end(); };
    const std::unique_ptr<BackgroundSave, decltype(end)> turn(save_.get(), end);
    save_->begin();
    try {
      // Taken out, so that the snapshot is freed when the save ends.
      return std::exchange(work, nullptr)();
    } catch (const Error& error) {
      save_->fail(error.what());
      throw WatchedError(error, save_);
    } catch (const std::bad_alloc&) {
      save_->fail("out of memory");
      throw;
    }
  }

 private:
  std::shared_ptr<BackgroundSave> save_;
};

std::function<SaveReport()> throwing(const Error& error) {
  return [error]() -> SaveReport { throw error; };
}

// The working directory may change before the thread runs.
std::filesystem::path pinned(const std::filesystem::path& path) {
  expect_local(path_text(path));
  return std::filesystem::absolute(path);
}

StorePath pinned(const StorePath& place) { return place; }

template <class Target>
std::function<SaveReport()> frozen_save(const Target& target, const Field& model,
                                        const SaveOptions& options) {
  try {
    return [target = pinned(target), options, frozen = snapshot(model),
            owners = owners_for(model, options)] {
      return save(target, hold(frozen), options, {owners});
    };
  } catch (const Error& error) {
    return throwing(error);
  } catch (const std::system_error& error) {
    return throwing({ErrorKind::io, fmt::format("cannot start to save: {}", error.what())});
  }
}

}  // namespace

std::future<SaveReport> start_saving(const std::string& location,
                                     std::function<SaveReport()> work) {
  try {
    return std::async(std::launch::async, WatchedTask(location), std::move(work));
  } catch (const std::system_error& error) {
    fail(ErrorKind::io, "cannot start to save: {}", error.what());
  }
}

std::future<SaveReport> save_async(const std::filesystem::path& path, const Field& model,
                                   const SaveOptions& options) {
  return start_saving(path_text(path), frozen_save(path, model, options));
}

std::future<SaveReport> save_async(const StorePath& place, const Field& model,
                                   const SaveOptions& options) {
  return start_saving(place.location(), frozen_save(place, model, options));
}

}  // namespace statedict::detail
