// A folder opens as its model, but a run also needs the optimizer's file beside it. So every
// checkpoint in and below a folder is verified, and one that fails does not hide the others.
#include <algorithm>
#include <filesystem>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "formats/foreign.hpp"
#include "formats/shard_names.hpp"
#include "io/file_source.hpp"
#include "io/sources.hpp"
#include "tree/subtree.hpp"
#include "verify_file.hpp"

namespace statedict::cli {
namespace {

using namespace detail;
namespace fs = std::filesystem;

void verify_open(const Checkpoint& checkpoint, const InputArguments& input) {
  print(naming_input(checkpoint, [&] { return verification(checkpoint, input); }));
  print_notes(checkpoint.notes());
}

class FolderCheck {
 public:
  explicit FolderCheck(const InputArguments& input) : input_(input) {}

  int run(const fs::path& root) {
    const std::optional<Error> error = check_folder(root);
    if (error && count_ == 0 && failures_ == 0) throw Error(*error);
    if (!unread_.empty()) {
      print_error("note: these are not checked, as statedict does not read their formats: " +
                  list_text(unread_, unread_.size()));
    }
    return failures_ > 0 ? kErrorStatus : 0;
  }

 private:
  // Returns why the folder does not open as one checkpoint.
  std::optional<Error> check_folder(const fs::path& folder) {
    std::vector<fs::path> files;
    std::vector<fs::path> folders;
    std::error_code problem;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder, problem)) {
      std::error_code ignored;
      if (entry.path().filename().native().starts_with('.')) continue;
      if (!entry.is_directory(ignored)) files.push_back(entry.path());
      if (entry.is_directory(ignored) && !entry.is_symlink(ignored))
        folders.push_back(entry.path());
    }
    // An index comes before its shards.
    std::ranges::sort(files, {}, [](const fs::path& file) {
      return std::pair(!looks_like_index(file.filename().native()), file);
    });
    std::ranges::sort(folders);

    const std::size_t before = failures_;
    std::optional<Error> error;
    if (std::ranges::none_of(files, [&](const fs::path& file) { return is_done(file); })) {
      error = check(folder);
    }
    for (const fs::path& file : files) {
      if (!is_done(file)) check_file(file);
    }
    for (const fs::path& inner : folders) check_folder(inner);
    // Several checkpoints or none are no damage, and a file's own error says more than its
    // folder's.
    if (error && error->kind() != ErrorKind::unsupported && failures_ == before) report(*error);
    return error;
  }

  void check_file(const fs::path& file) {
    const std::string name = file.filename();
    Promise promise = looks_like_index(name) ? Promise::checkpoint : promise_of(name, {});
    try {
      const SourcePtr source = file_source(file);
      const std::string head = read_string(*source, 0, std::min(source->size(), kHeadBytes));
      if (!looks_like_index(name)) promise = promise_of(name, head);
    } catch (const Error&) {
      // Opening it says why, if its name promises anything.
    }
    const std::optional<Error> error = promise == Promise::nothing ? std::nullopt : check(file);
    if (!error) return;
    const bool is_foreign =
        promise == Promise::other_format ||
        (promise == Promise::perhaps && error->kind() == ErrorKind::unsupported);
    is_foreign ? unread_.push_back(file) : report(*error);
  }

  // Returns the error if it does not open.
  std::optional<Error> check(const fs::path& path) {
    Checkpoint checkpoint;
    try {
      checkpoint = open_input(path, input_);
    } catch (const Error& error) {
      return error;
    }
    for (const std::string& name : Internal::subtree(checkpoint).tree->files) {
      done_.insert((path.parent_path() / name).lexically_normal());
    }
    try {
      verify_open(checkpoint, input_);
      ++count_;
    } catch (const Error& error) {
      report(error);
    }
    return std::nullopt;
  }

  [[nodiscard]] bool is_done(const fs::path& file) const {
    return done_.contains(file.lexically_normal());
  }

  void report(const Error& error) {
    print_error(error.what());
    ++failures_;
  }

  const InputArguments& input_;
  std::set<fs::path> done_;
  std::vector<std::string> unread_;
  std::size_t count_ = 0;
  std::size_t failures_ = 0;
};

}  // namespace

int verify(const VerifyArguments& arguments) {
  const InputArguments& input = arguments.input;
  // Names that are chosen are those of the folder's model.
  const bool selects =
      input.key || !input.include.empty() || !input.exclude.empty() || !input.remap.empty();
  std::error_code ignored;
  if (!selects && fs::is_directory(arguments.file, ignored)) {
    return FolderCheck(input).run(arguments.file);
  }
  verify_open(open_input(arguments.file, input), input);
  return 0;
}

}  // namespace statedict::cli
