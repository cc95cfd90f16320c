#include "statedict/checkpoint_folder.hpp"

#include <map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/file_source.hpp"
#include "io/local_store.hpp"
#include "io/zip.hpp"
#include "os/atomic_file.hpp"
#include "os/folders.hpp"
#include "os/paths.hpp"
#include "save/save.hpp"
#include "tree/subtree.hpp"

namespace statedict {
namespace detail {
namespace {

// A stored format, as the files' names are.
constexpr const char* kStepMark = "statedict.step";

std::string step_name(std::uint64_t step) { return fmt::format("step-{:09}.pt", step); }

// The newest first.
std::map<std::uint64_t, std::filesystem::path, std::greater<>> steps_in(
    const std::filesystem::path& folder) {
  std::map<std::uint64_t, std::filesystem::path, std::greater<>> steps;
  if (is_absent(folder)) return steps;
  for (const std::string& name : local_folder(folder).list()) {
    const std::uint64_t step =
        name.starts_with("step-") ? std::strtoull(name.c_str() + 5, nullptr, 10) : 0;
    if (name == step_name(step)) steps.emplace(step, folder / name);
  }
  return steps;
}

bool has_step_mark(const std::filesystem::path& path) {
  try {
    return ZipArchive(file_source(path)).find(std::string("archive/") + kStepMark) != nullptr;
  } catch (const Error&) {
    return false;
  }
}

Checkpoint open_verified(const std::filesystem::path& path) {
  Checkpoint file = open(path);
  Transfer transfer;
  for (const Entry& entry : file.entries()) transfer.verify(entry.name(), Internal::tensor(entry));
  transfer.run();
  return file;
}

// A damaged file may have lost its mark, and a run that resumes before it must be able to go on.
void expect_replaceable(const std::filesystem::path& path, std::uint64_t step) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored) || has_step_mark(path)) return;
  try {
    open_verified(path);
  } catch (const Error&) {
    return;
  }
  fail(ErrorKind::io, "{} exists, and no CheckpointFolder wrote it; move it away to save this step",
       step_name(step));
}

}  // namespace
}  // namespace detail

CheckpointFolder::CheckpointFolder(const std::filesystem::path& path,
                                   const CheckpointFolderOptions& options)
    : options_(options) {
  detail::expect_local(detail::path_text(path));
  path_ = std::filesystem::absolute(path.empty() ? "." : path);
}

SaveReport CheckpointFolder::save_field(std::uint64_t step, const detail::Field& model,
                                        const SaveOptions& options) const {
  using namespace detail;
  if (options.max_shard_size > 0 || options.format.value_or(Format::pytorch) != Format::pytorch)
    fail(ErrorKind::invalid_argument, "a CheckpointFolder has one .pt file for each step");
  SaveOptions durable = options;
  durable.durable = true;
  if (make_folders(path_)) sync_folder(path_ / "..");
  expect_replaceable(path_ / step_name(step), step);
  SaveReport report = detail::save(path_ / step_name(step), model, durable, {.mark = kStepMark});
  // Later steps are those of a run that was rolled back, and may be damaged. They do not count.
  std::size_t count = 0;
  std::vector<std::string> later;
  for (const auto& [other, path] : steps_in(path_)) {
    if (other > step) later.push_back(step_name(other));
    if (options_.keep > 0 && other <= step && has_step_mark(path) && ++count > options_.keep)
      remove_file(path);
  }
  if (!later.empty()) {
    report.notes.push_back(
        "latest() prefers the folder's later steps to this one; after a rollback, remove them: " +
        list_text(later));
  }
  return report;
}

std::optional<CheckpointFolder::Latest> CheckpointFolder::latest(
    std::vector<std::string>* passed_over) const {
  using namespace detail;
  std::vector<std::string> own;
  std::vector<std::string>& notes = passed_over != nullptr ? *passed_over : own;
  notes.clear();
  for (const auto& [step, path] : steps_in(path_)) {
    try {
      const Checkpoint file = open_verified(path);
      const Subtree& subtree = Internal::subtree(file);
      const std::shared_ptr<Tree> tree = Tree::derived_from(subtree.tree);
      for (const std::string& note : notes) tree->add_note(note);
      return Latest{step, Internal::checkpoint(tree, subtree.root)};
    } catch (const Error& error) {
      notes.push_back(fmt::format("{} is passed over: {}", step_name(step), error.what()));
    }
  }
  return std::nullopt;
}

}  // namespace statedict
