#include "io/local_store.hpp"

#include <algorithm>

#include "base/crc32.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/commit_journal.hpp"
#include "io/file_source.hpp"
#include "os/folders.hpp"
#include "os/paths.hpp"

namespace statedict::detail {
namespace {

namespace fs = std::filesystem;

std::optional<FileId> id_of(const std::optional<FileStatus>& status) {
  return status ? std::optional(status->id) : std::nullopt;
}

std::vector<std::string> sorted_names_in(const fs::path& folder, std::error_code& error) {
  std::vector<std::string> names = list_folder(folder.empty() ? "." : folder, error);
  std::ranges::sort(names);
  return names;
}

bool is_bucket_or_hub(std::string_view url) {
  const std::string scheme = lower_case(url_scheme(url));
  return scheme == "s3" || scheme == "hf";
}

// Whether a URL has a user part that its scheme does not take, or that a slash has cut short.
bool has_stray_user(std::string_view url) {
  constexpr std::size_t kNone = std::string_view::npos;
  const std::string_view rest = url.substr(url_scheme(url).size() + 3);
  std::string_view host = rest.substr(0, rest.find_first_of("/?#"));
  if (is_bucket_or_hub(url)) return host.find_first_of(":@") != kNone && rest.find('@') != kNone;
  if (rest.find('@', host.size()) == kNone) return false;
  // A path may have an @ too, but then what follows the host's colon is a port.
  host.remove_prefix(host.find_last_of("@]") + 1);
  const std::size_t colon = host.find(':');
  return colon != kNone && parse_index(host.substr(colon + 1)).value_or(kNone) > 65535;
}

}  // namespace

FileKind LocalStore::kind_of(const std::string& name) {
  const std::optional<FileStatus> status = look_at(path_of(name));
  if (status) return status->kind == FileStatus::Kind::folder ? Kind::folder : Kind::file;
  // If the system won't say, opening the file will tell why.
  return is_absent(path_of(name)) ? Kind::absent : Kind::file;
}

SourcePtr LocalStore::open(const std::string& name) {
  if (!watches_) return file_source(path_of(name));
  Opened file{path_of(name), {}, nullptr};
  try {
    file.source = file_source(file.path, &file.id);
  } catch (const Error&) {
    look_at(file.path);
    throw;
  }
  return opened_.emplace_back(std::move(file)).source;
}

std::vector<std::string> LocalStore::list(const std::string& folder) {
  const fs::path path = path_of(folder);
  if (const auto known = listings_.find(path); known != listings_.end()) return known->second;
  std::error_code error;
  std::vector<std::string> names = sorted_names_in(path, error);
  if (error && is_absent(path)) throw Error::no_such_file("there is no such folder");
  if (error) fail(ErrorKind::io, "cannot list the folder: {}", error.message());
  if (watches_) listings_[path] = names;
  return names;
}

bool LocalStore::is_being_replaced(const std::string& name) {
  return look_at(commit_lock_of(path_of(name))).has_value();
}

std::string LocalStore::location(const std::string& name) const { return path_text(path_of(name)); }

std::string LocalStore::identity(const std::string& name) {
  const fs::path path = path_of(name);
  const std::optional<FileStatus> status = status_of(path.empty() ? "." : path);
  return status ? fmt::format("file {} {}", status->id.first, status->id.second) : "";
}

void LocalStore::stop_watching() {
  watches_ = false;
  opened_ = {};
  seen_ = {};
  listings_ = {};
  std::error_code error;
  if (fs::path whole = fs::absolute(root_.empty() ? "." : root_, error); !error)
    root_ = std::move(whole);
}

// A save replaces the index before it touches any shard that this index names. In a model's folder
// it writes a journal before it touches anything, and a file that is absent matters too.
bool LocalStore::opened_one_version() const {
  bool is_model = false;
  for (const auto& [path, id] : seen_) {
    if (!path_text(path).ends_with(kCommitJournal)) continue;
    if (id_of(status_of(path)) != id) return false;
    is_model = true;
  }
  return (opened_.size() <= 1 && !is_model) || !was_a_file_replaced();
}

bool LocalStore::has_changed() const {
  const auto differs = [](const auto& seen) { return id_of(status_of(seen.first)) != seen.second; };
  const auto lists_others = [](const auto& listing) {
    std::error_code ignored;
    return sorted_names_in(listing.first, ignored) != listing.second;
  };
  return was_a_file_replaced() || std::ranges::any_of(seen_, differs) ||
         std::ranges::any_of(listings_, lists_others);
}

fs::path LocalStore::path_of(const std::string& name) const {
  return name.empty() ? root_ : root_ / path_from(name);
}

bool LocalStore::was_a_file_replaced() const {
  return std::ranges::any_of(
      opened_, [](const Opened& file) { return id_of(status_of(file.path)) != file.id; });
}

std::optional<FileStatus> LocalStore::look_at(const fs::path& path) {
  const std::optional<FileStatus> status = status_of(path);
  if (watches_) seen_.emplace_back(path, id_of(status));
  return status;
}

std::string hidden_stem(std::string_view file) {
  return fmt::format(".statedict-{:08x}", crc32_of(std::as_bytes(std::span(file))));
}

fs::path commit_lock_of(const fs::path& path) {
  return path.parent_path() / (hidden_stem(path_text(path.filename())) + ".lock");
}

std::string_view url_scheme(std::string_view path) {
  constexpr std::string_view kSchemeLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-._";
  const std::size_t length = path.find_first_not_of(kSchemeLetters);
  return path.substr(
      0, length != std::string_view::npos && path.substr(length).starts_with("://") ? length : 0);
}

std::string shown_path(std::string_view path) {
  const std::size_t scheme = url_scheme(path).size();
  // There is no telling where such a password ends.
  if (scheme != 0 && has_stray_user(path)) return printable(path.substr(0, scheme)) + "://...";
  if (scheme == 0 || is_bucket_or_hub(path)) return printable(path);
  std::string_view rest = path.substr(0, path.find_first_of("?#")).substr(scheme + 3);
  rest.remove_prefix(rest.substr(0, rest.find('/')).rfind('@') + 1);
  // What reads as a port and a path may as well be a password that starts with digits and a slash.
  const std::string_view host = rest.substr(0, rest.find('/'));
  const bool has_port = host.find(':', host.rfind(']') + 1) != std::string_view::npos;
  const bool has_user = rest.data() != path.data() + scheme + 3;
  if (const std::size_t at = rest.rfind('@');
      (has_port || has_user) && at != std::string_view::npos)
    return printable(fmt::format("{}://.../{}", path.substr(0, scheme), rest.substr(at + 1)));
  return printable(std::string(path.substr(0, scheme + 3)).append(rest));
}

void expect_no_stray_user(std::string_view url) {
  if (!has_stray_user(url)) return;
  fail(ErrorKind::invalid_argument, "{}",
       is_bucket_or_hub(url)
           ? "this kind of URL takes no user or password; set AWS_ACCESS_KEY_ID and "
             "AWS_SECRET_ACCESS_KEY for S3, or HF_TOKEN for the Hub"
           : "the URL's password seems to have a /, ? or #; write those as %2F, %3F and %23");
}

void expect_local(std::string_view path) {
  if (url_scheme(path).empty()) return;
  fail(ErrorKind::unsupported,
       "it is a URL, and {}:// is no local folder; statedict::remote::open, save and store, in "
       "statedict/remote.hpp, take hf://, http(s):// and s3://",
       url_scheme(path));
}

}  // namespace statedict::detail
