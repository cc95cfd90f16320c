#include "statedict/save_async.hpp"

#include <system_error>
#include <utility>

#include "base/fail.hpp"
#include "io/local_store.hpp"
#include "os/paths.hpp"
#include "save/background.hpp"
#include "save/save.hpp"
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
  explicit WatchedTask(const std::filesystem::path& path)
      : save_(std::make_shared<BackgroundSave>(path_text(path))) {}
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

std::function<SaveReport()> frozen_save(const std::filesystem::path& path, const Field& model,
                                        const SaveOptions& options) {
  try {
    expect_local(path_text(path));
    // The working directory may change before the thread runs.
    return [path = std::filesystem::absolute(path), options, frozen = snapshot(model),
            owners = owners_for(model, options)] {
      return save(path, hold(frozen), options, {owners});
    };
  } catch (const Error& error) {
    return throwing(error);
  } catch (const std::system_error& error) {
    return throwing({ErrorKind::io, fmt::format("cannot start to save: {}", error.what())});
  }
}

}  // namespace

std::future<SaveReport> save_async(const std::filesystem::path& path, const Field& model,
                                   const SaveOptions& options) {
  WatchedTask task(path);
  std::function<SaveReport()> work = frozen_save(path, model, options);
  try {
    return std::async(std::launch::async, std::move(task), std::move(work));
  } catch (const std::system_error& error) {
    fail(ErrorKind::io, "cannot start to save: {}", error.what());
  }
}

}  // namespace statedict::detail
