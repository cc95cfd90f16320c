#include "save/background.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <mutex>
#include <vector>

#include "formats/shard_names.hpp"
#include "os/paths.hpp"
#include "os/process.hpp"
#include "os/process_id.hpp"

namespace statedict::detail {

struct BackgroundSave::State {
  std::string place;
  std::int64_t process = process_id();  // A forked child has none of its parent's threads.
  std::promise<void> ending = {};
  std::shared_future<void> ended = ending.get_future();
  std::string failure = {};
  std::atomic<bool> is_acknowledged = false;
};

namespace {

using BackgroundSaves = std::vector<std::shared_ptr<BackgroundSave::State>>;

struct BackgroundRegistry {
  std::mutex mutex;
  BackgroundSaves running;  // In the order of their calls.
  BackgroundSaves failed;
};

// It is never destroyed, since a future may outlive any static object.
BackgroundRegistry& background_registry() {
  static auto* const registry = [] {
    watch_forks([] { background_registry().mutex.lock(); },
                [] { background_registry().mutex.unlock(); });
    return new BackgroundRegistry;
  }();
  return *registry;
}

std::atomic<bool> was_background_used = false;
thread_local bool is_background_thread = false;

struct ExitStatusGuard {
  ~ExitStatusGuard() {
    if (!was_background_used) return;
    const std::lock_guard lock(background_registry().mutex);
    bool has_failed = false;
    for (const auto& save : background_registry().failed) {
      if (save->is_acknowledged || save->process != process_id()) continue;
      std::fprintf(stderr, "statedict: a save in the background failed: %s\n",
                   save->failure.c_str());
      has_failed = true;
    }
    if (!has_failed) return;
    std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  }
};

// It is made first, so that the program's own static objects have been destroyed when it acts.
#if defined(__GNUC__) && !defined(__APPLE__)
[[gnu::init_priority(101)]]
#endif
const ExitStatusGuard exit_status_guard;

// One spelling of a checkpoint's location, which ends in a slash.
std::string place_of_save(std::string location) {
  namespace fs = std::filesystem;
  if (location.find("://") == std::string::npos) {
    // A link in the last place is replaced and not followed, unless it leads to a folder.
    std::error_code error;
    const fs::path path = fs::absolute(path_from(location), error);
    const bool is_folder = fs::is_directory(path, error);
    const fs::path folder = fs::weakly_canonical(is_folder ? path : path.parent_path(), error);
    if (!error) location = path_text(is_folder ? folder : folder / path.filename());
  }
  const std::size_t name = location.rfind('/') + 1;
  if (const auto file = file_of_index(std::string_view(location).substr(name))) {
    location = location.substr(0, name) + *file;
  }
  return location.ends_with('/') ? location : location + '/';
}

void wait_for_saves_before(const BackgroundSave::State* own, const std::string& place,
                           const Progress& progress) {
  std::unique_lock lock(background_registry().mutex);
  const BackgroundSaves running = background_registry().running;
  lock.unlock();
  for (const auto& save : running) {
    if (save.get() == own) return;
    const bool overlaps = save->place.starts_with(place) || place.starts_with(save->place);
    if (!overlaps || save->process != process_id()) continue;
    const std::shared_future<void> ended = save->ended;
    while (ended.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
      if (progress) progress(0, 0);
    }
  }
}

}  // namespace

BackgroundSave::BackgroundSave(const std::string& location) : state_(std::make_shared<State>()) {
  state_->place = place_of_save(location);
  const std::lock_guard lock(background_registry().mutex);
  background_registry().running.push_back(state_);
  was_background_used = true;
}

void BackgroundSave::begin() {
  wait_for_saves_before(state_.get(), state_->place, {});
  is_background_thread = true;
}

void BackgroundSave::end() {
  is_background_thread = false;
  release();
}

void BackgroundSave::release() {
  const std::lock_guard lock(background_registry().mutex);
  if (std::erase(background_registry().running, state_) > 0 && state_->process == process_id()) {
    state_->ending.set_value();
  }
}

void BackgroundSave::fail(std::string message) {
  const std::lock_guard lock(background_registry().mutex);
  BackgroundSaves& failed = background_registry().failed;
  std::erase_if(failed, [](const auto& save) { return save->is_acknowledged.load(); });
  state_->failure = std::move(message);
  failed.push_back(state_);
}

void BackgroundSave::acknowledge() { state_->is_acknowledged = true; }

void wait_for_background_saves(const std::string& location, const Progress& progress) {
  if (!was_background_used || is_background_thread) return;
  wait_for_saves_before(nullptr, place_of_save(location), progress);
}

}  // namespace statedict::detail
