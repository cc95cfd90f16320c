// A folder opens as its model, but a run also needs the optimizer's file beside it. So every
// checkpoint in and below a folder is verified, and one that fails does not hide the others.
#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "formats/foreign.hpp"
#include "formats/shard_names.hpp"
#include "formats/table.hpp"
#include "io/file_source.hpp"
#include "io/local_store.hpp"
#include "io/sources.hpp"
#include "json.hpp"
#include "os/folders.hpp"
#include "os/paths.hpp"
#include "tree/subtree.hpp"
#include "verify_file.hpp"

namespace statedict::cli {
namespace {

using namespace detail;
namespace fs = std::filesystem;

bool is_folder(const fs::path& path) {
  const std::optional<FileStatus> status = status_of(path);
  return status && status->kind == FileStatus::Kind::folder;
}

// Whether a file of no known format still shows that it was a checkpoint.
bool has_damaged_start(const Source& file, std::string_view head) {
  using namespace std::string_view_literals;
  if (has_known_start(head)) return false;
  // A zip archive's directory comes last. A script or a program may carry an archive along.
  constexpr std::uint64_t kZipEndBytes = 22;
  if (file.size() > kZipEndBytes && !head.starts_with("#!") && !head.starts_with("MZ") &&
      read_string(file, file.size() - kZipEndBytes, 4) == "PK\5\6")
    return true;
  if (head.find('\0') == std::string_view::npos) return false;
  // What follows the first bytes of PyTorch's legacy format, of safetensors and of GGUF.
  return std::ranges::any_of(
      std::array{"little_endian"sv, "\"data_offsets\""sv, "statedict.crc32"sv,
                 "general.architecture"sv},
      [&](std::string_view sign) { return head.find(sign) != std::string_view::npos; });
}

// Prints what each check finds, or gathers it as JSON.
class CheckLog {
 public:
  explicit CheckLog(const VerifyArguments& arguments) : arguments_(arguments) {
    json_.begin_object().key("files").begin_array();
  }

  // Throws for damage.
  void verify(const std::string& path, const Checkpoint& checkpoint) {
    Verification found;
    const std::string text = naming_input(checkpoint, [&] {
      return (found = verification(checkpoint, arguments_.input, arguments_.finite)).text;
    });
    status_ = std::max(status_, found.non_finite.empty() ? 0 : 1);
    if (!arguments_.json) {
      print(text);
      return print_notes(checkpoint.notes());
    }
    json_.begin_object()
        .key("path")
        .text(shown_path(path))
        .key("ok")
        .boolean(found.non_finite.empty());
    json_.key("tensors")
        .integer(checkpoint.entries().size())
        .key("bytes")
        .integer(found.bytes)
        .key("checked_bytes")
        .integer(found.checked_bytes);
    json_.key("notes").begin_array();
    for (const std::string& note : checkpoint.notes()) json_.text(note);
    json_.end();
    if (arguments_.finite) json_.key("non_finite").begin_array();
    for (const auto& [name, nans, infinities] : found.non_finite)
      json_.begin_object()
          .key("name")
          .text(name)
          .key("nan")
          .integer(nans)
          .key("inf")
          .integer(infinities)
          .end();
    if (arguments_.finite) json_.end();
    json_.end();
  }

  void fail(const std::string& path, const Error& error) {
    status_ = kErrorStatus;
    if (!arguments_.json) return print_error(error.what());
    json_.begin_object()
        .key("path")
        .text(shown_path(path))
        .key("ok")
        .boolean(false)
        .key("error")
        .text(error.what())
        .end();
  }

  int finish() {
    if (arguments_.json) print(json_.end().key("ok").boolean(status_ == 0).end().str());
    return status_;
  }

 private:
  const VerifyArguments& arguments_;
  Json json_;
  int status_ = 0;
};

class FolderCheck {
 public:
  FolderCheck(const InputArguments& input, CheckLog& log) : input_(input), log_(log) {}

  void run(const fs::path& root) {
    const std::optional<Error> error = check_folder(root);
    if (error && count_ == 0 && failures_ == 0) throw Error(*error);
    if (!unread_.empty()) {
      print_error("note: these are not checked, as statedict does not read their formats: " +
                  list_text(unread_, unread_.size()));
    }
    if (!deltas_.empty()) {
      print_error("note: these deltas are not checked, as each needs its base (--base): " +
                  list_text(deltas_));
    }
    if (!links_.empty())
      print_error("note: these links to folders are not followed: " + list_text(links_));
  }

 private:
  // Returns why the folder does not open as one checkpoint.
  std::optional<Error> check_folder(const fs::path& folder) {
    std::vector<fs::path> files;
    std::vector<fs::path> folders;
    std::error_code problem;
    for (const std::string& name : list_folder(folder, problem)) {
      if (name.starts_with('.')) continue;
      const fs::path path = folder / path_from(name);
      if (!is_folder(path)) {
        files.push_back(path);
      } else if (!is_link(path)) {
        folders.push_back(path);
      } else {
        links_.push_back(path_text(path));
      }
    }
    if (problem) {
      report(folder,
             Error(ErrorKind::io, fmt::format("cannot list {}: {}", shown_path(path_text(folder)),
                                              problem.message())));
    }
    // An index comes before its shards.
    std::ranges::sort(files, {}, [](const fs::path& file) {
      return std::pair(!looks_like_index(path_text(file.filename())), file);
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
    if (error && error->kind() != ErrorKind::unsupported && failures_ == before)
      report(folder, *error);
    return error;
  }

  void check_file(const fs::path& file) {
    const std::string name = path_text(file.filename());
    Promise promise = looks_like_index(name) ? Promise::checkpoint : promise_of(name, {});
    try {
      const SourcePtr source = file_source(file);
      const std::string head = read_string(*source, 0, std::min(source->size(), kHeadBytes));
      if (!looks_like_index(name)) promise = promise_of(name, head);
      if (has_damaged_start(*source, head)) promise = Promise::checkpoint;
    } catch (const Error&) {
      // Opening it says why, if its name promises anything.
    }
    const std::optional<Error> error = promise == Promise::nothing ? std::nullopt : check(file);
    if (!error) return;
    // Of the names that checkpoints have, only .bin is given to other things too.
    const bool names_model =
        has_extension(name, &Extension::names_model) && !name.ends_with(".bin");
    const bool is_foreign =
        promise == Promise::other_format ||
        (promise == Promise::perhaps && !names_model && error->kind() == ErrorKind::unsupported);
    if (name.ends_with(".delta") && error->kind() == ErrorKind::invalid_argument)
      return deltas_.push_back(path_text(file));
    is_foreign ? unread_.push_back(path_text(file)) : report(file, *error);
  }

  // Returns the error if it does not open.
  std::optional<Error> check(const fs::path& path) {
    Checkpoint checkpoint;
    try {
      checkpoint = open_input(path_text(path), input_);
    } catch (const Error& error) {
      return error;
    }
    for (const std::string& name : Internal::subtree(checkpoint).tree->files) {
      done_.insert((path.parent_path() / path_from(name)).lexically_normal());
    }
    try {
      log_.verify(path_text(path), checkpoint);
      ++count_;
    } catch (const Error& error) {
      report(path, error);
    }
    return std::nullopt;
  }

  [[nodiscard]] bool is_done(const fs::path& file) const {
    return done_.contains(file.lexically_normal());
  }

  void report(const fs::path& path, const Error& error) {
    log_.fail(path_text(path), error);
    ++failures_;
  }

  const InputArguments& input_;
  CheckLog& log_;
  std::set<fs::path> done_;
  std::vector<std::string> unread_;
  std::vector<std::string> deltas_;
  std::vector<std::string> links_;
  std::size_t count_ = 0;
  std::size_t failures_ = 0;
};

}  // namespace

int verify(const VerifyArguments& arguments) {
  const InputArguments& input = arguments.input;
  // Names that are chosen are those of the folder's model.
  const bool selects =
      input.key || !input.include.empty() || !input.exclude.empty() || !input.steps.empty();
  CheckLog log(arguments);
  for (const std::string& path : arguments.files) {
    try {
      if (!selects && is_folder(path_from(path))) {
        FolderCheck(input, log).run(path_from(path));
      } else {
        log.verify(path, open_input(path, input));
      }
    } catch (const Error& error) {
      log.fail(path, error);
    }
  }
  return log.finish();
}

}  // namespace statedict::cli
