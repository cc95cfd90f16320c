#include "run/step_files.hpp"

#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/distributed/write.hpp"
#include "formats/json_tree.hpp"
#include "formats/json_writer.hpp"
#include "hf/settings.hpp"
#include "io/leftovers.hpp"
#include "io/own_store.hpp"
#include "io/sources.hpp"
#include "io/zip.hpp"
#include "load/verify.hpp"
#include "os/atomic_file.hpp"
#include "os/folders.hpp"

namespace statedict::detail {
namespace {

// An empty file, which says that the run was rolled back to before this step.
std::string abandoned_name(std::uint64_t step) {
  return '.' + StepFiles::name_of(step, false) + ".abandoned";
}

std::string record_name(std::uint64_t step) {
  return '.' + StepFiles::name_of(step, true) + ".json";
}

void write_text(const StorePath& place, const std::string& text) {
  write_source(*place.store, place.name, *memory_source(borrowed(text.data()), text.size(), {}));
}

}  // namespace

bool is_damage(const Error& error) {
  return error.kind() == ErrorKind::corrupt || error.kind() == ErrorKind::checksum ||
         error.kind() == ErrorKind::unsupported;
}

StepFiles::StepFiles(const StorePath& place, KnownSteps& known) : place_(place), known_(known) {
  const Located located = locate_in_store(place);
  try {
    names_ = located.view->list(located.name);
  } catch (const Error& error) {
    if (error.is_no_such_file() && located.view->kind_of(located.name) == FileKind::absent) return;
    rethrow_in(printable(place.location()), error);
  }
  for (const std::string& name : names_) {
    const std::size_t start = name.find("step-");
    if (start > 1) continue;
    const std::uint64_t step = std::strtoull(name.c_str() + start + 5, nullptr, 10);
    if (name == name_of(step, false)) files_.insert(step);
    if (name == name_of(step, true) && is_committed(step)) folders_.insert(step);
    if (name == abandoned_name(step)) abandoned.insert(step);
    if (name == record_name(step)) recorded_.insert(step);
    if (name == name_of(step, false) + std::string(kPartialEnd)) unfinished_.push_back(name);
  }
  steps.insert(files_.begin(), files_.end());
  steps.insert(folders_.begin(), folders_.end());
}

std::string StepFiles::name_of(std::uint64_t step, bool is_folder) {
  return fmt::format("step-{:09}{}", step, is_folder ? "" : ".pt");
}

StorePath StepFiles::at(const std::string& name) const {
  return {place_.store, Folder::joined(place_.name, name)};
}

bool StepFiles::is_committed(std::uint64_t step) {
  const std::lock_guard lock(known_.mutex);
  // Asking a disk again costs nothing.
  if (known_.committed.contains(step) && !local_path_of(place_)) return true;
  const std::string metadata = at(name_of(step, true) + '/' + kMetadataName).name;
  if (place_.store->kind_of(metadata) != FileKind::file) return false;
  known_.committed.insert(step);
  return true;
}

Checkpoint StepFiles::open_verified(std::uint64_t step, bool keeps) {
  try {
    Checkpoint file = open(at(name_of(step)));
    verify_stored(file, {}, keeps);
    remember(step, true);
    return file;
  } catch (const Error& error) {
    if (is_damage(error)) remember(step, false);
    throw;
  }
}

bool StepFiles::is_intact(std::uint64_t step) {
  {
    const std::lock_guard lock(known_.mutex);
    const auto known = known_.verdicts.find(step);
    if (known != known_.verdicts.end() && known->second.version == version_of(step))
      return known->second.is_intact;
  }
  try {
    // The other ranks wait meanwhile, so of their files only the lengths are checked.
    folders_.contains(step) ? open(at(name_of(step))) : open_verified(step, false);
    remember(step, true);
    return true;
  } catch (const Error& error) {
    if (is_damage(error) || error.is_no_such_file()) return false;
    throw;
  }
}

void StepFiles::remember(std::uint64_t step, bool is_intact) {
  const std::lock_guard lock(known_.mutex);
  known_.verdicts[step] = {version_of(step), is_intact};
}

bool StepFiles::is_own(std::uint64_t step) const {
  if (folders_.contains(step)) return recorded_.contains(step);
  try {
    const Located file = locate_in_store(at(name_of(step)));
    const ZipArchive zip(file.view->open(file.name));
    return zip.find(std::string("archive/") + kStepMark) != nullptr;
  } catch (const Error& error) {
    if (is_damage(error) || error.is_no_such_file()) return false;
    rethrow_in(name_of(step), error);
  }
}

// Only a local file tells cheaply whether it was written to.
std::string StepFiles::version_of(std::uint64_t step) const {
  const auto path = local_path_of(at(name_of(step)));
  const std::optional<FileStatus> file = path ? status_of(*path) : std::nullopt;
  if (!file) return {};
  return fmt::format("{} {} {}", file->size, file->modified.first, file->modified.second);
}

StepRecord StepFiles::record_of(std::uint64_t step) {
  if (!recorded_.contains(step)) return {};
  const std::lock_guard lock(known_.mutex);
  if (known_.records.contains(step)) return known_.records[step];
  try {
    Tree tree;
    const Settings json(parse_json_tree(text_in_store(at(record_name(step))), tree));
    StepRecord record{static_cast<std::uint64_t>(json.integer("non_finite"))};
    for (const Settings& metric : json["metrics"].elements())
      record.metrics.emplace(metric.name(), metric.is_set() ? metric.as_number() : std::nan(""));
    return known_.records[step] = record;
  } catch (const Error& error) {
    rethrow_in(record_name(step), error);
  }
}

void StepFiles::write_record(std::uint64_t step, const StepRecord& record, bool is_folder) {
  if (!is_folder && record.non_finite == 0 && record.metrics.empty() && !recorded_.contains(step))
    return;
  JsonWriter json;
  json.begin_object().key("non_finite").integer(record.non_finite).key("metrics").begin_object();
  for (const auto& [name, value] : record.metrics)
    std::isfinite(value) ? json.key(name).real(value) : json.key(name).null();
  write_text(at(record_name(step)), json.end().end().str());
  recorded_.insert(step);
  const std::lock_guard lock(known_.mutex);
  known_.records[step] = record;
}

std::vector<std::string> StepFiles::make_latest(std::uint64_t saved, bool is_folder) {
  if (is_folder && files_.erase(saved) > 0) remove(name_of(saved, false));
  if (!is_folder && folders_.erase(saved) > 0) remove_folder(saved);
  (is_folder ? folders_ : files_).insert(saved);
  steps.insert(saved);
  remember(saved, true);
  if (abandoned.erase(saved) > 0) remove(abandoned_name(saved));
  // The newest goes last, so that a kill leaves it or the saved one as the latest.
  std::vector<std::string> names;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (*step <= saved || !abandoned.insert(*step).second) continue;
    write_text(at(abandoned_name(*step)), {});
    names.push_back(name_of(*step));
  }
  return names;
}

// The metadata goes first, so that a kill leaves no step that seems whole.
void StepFiles::remove_folder(std::uint64_t step) {
  const StorePath folder = at(name_of(step, true));
  std::vector<std::string> names = place_.store->list(folder.name);
  std::ranges::partition(names, [](const std::string& name) { return name == kMetadataName; });
  for (const std::string& name : names) {
    if (name == kMetadataName || generation_of(name) || name.starts_with(".statedict-"))
      place_.store->remove(Folder::joined(folder.name, name));
  }
  std::error_code stays;  // It does if somebody has put a file of their own into it.
  if (const auto path = local_path_of(folder)) std::filesystem::remove(*path, stays);
  const std::lock_guard lock(known_.mutex);
  known_.committed.erase(step);
}

void StepFiles::remove_step(std::uint64_t step) {
  if (files_.erase(step) > 0) remove(name_of(step, false));
  if (folders_.erase(step) > 0) remove_folder(step);
  if (recorded_.erase(step) > 0) remove(record_name(step));
  steps.erase(step);
  const std::lock_guard lock(known_.mutex);
  known_.verdicts.erase(step);
  known_.records.erase(step);
}

void StepFiles::remove_leftovers() {
  for (const std::string& name : unfinished_) remove(name);
  for (const std::uint64_t step : abandoned) {
    if (!steps.contains(step)) remove(abandoned_name(step));
  }
  for (const std::uint64_t step : std::set(recorded_)) {
    if (steps.contains(step)) continue;
    if (std::ranges::count(names_, name_of(step, true)) > 0) remove_folder(step);
    remove_step(step);
  }
  if (const auto path = local_path_of(place_)) remove_lone_leftovers(*path, names_);
}

}  // namespace statedict::detail
