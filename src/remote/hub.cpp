// A repository of the Hugging Face Hub as a store, at one commit.
#include <algorithm>
#include <atomic>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "io/file_source.hpp"
#include "io/local_store.hpp"
#include "remote/remote_store.hpp"

namespace statedict::detail {
namespace {

std::string trimmed_line(const std::string& text) {
  const std::size_t begin = std::min(text.find_first_not_of(" \t\r\n"), text.size());
  return text.substr(begin, text.find_last_not_of(" \t\r\n") + 1 - begin);
}

bool is_commit(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string hub_home() {
  const std::string caches = first_given(
      {path_from_environment({"XDG_CACHE_HOME"}), from_environment({"HOME"}) + "/.cache"});
  return first_given({path_from_environment({"HF_HOME"}), caches + "/huggingface"});
}

std::string hub_token() {
  if (is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) return {};
  const std::string given = from_environment({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (!given.empty()) return trimmed_line(given);
  return trimmed_line(
      text_of_file(first_given({path_from_environment({"HF_TOKEN_PATH"}), hub_home() + "/token"})));
}

bool is_hub_offline() {
  return is_switched_on("HF_HUB_OFFLINE") || is_switched_on("TRANSFORMERS_OFFLINE");
}

struct Repository {
  std::string type;  // "models", "datasets" or "spaces".
  std::string id;    // "ORG/NAME"

  // Only a model's URL leaves out the type.
  [[nodiscard]] std::string path() const { return type == "models" ? id : type + '/' + id; }
};

class HubService final : public Service {
 public:
  explicit HubService(const remote::Options& options)
      : endpoint(Url::parse(first_given(
            {options.endpoint, from_environment({"HF_ENDPOINT"}), "https://huggingface.co"}))),
        token_(options.token.empty() ? hub_token() : options.token) {}

  void authorize(const std::string& /*method*/, const Url& url, HttpHeaders& headers) override {
    if (!token_.empty() && url.has_origin_of(endpoint))
      headers["authorization"] = "Bearer " + token_;
  }

  std::string explain(const Reply& reply) override {
    const std::string code = header_of(reply.headers, "x-error-code");
    const char* const cure = token_.empty() ? "set HF_TOKEN" : "the token has no access to it";
    if (code == "GatedRepo")
      return fmt::format("the repository is gated: accept its terms on the Hub; {}", cure);
    if (code == "RevisionNotFound") return "the repository has no such revision";
    if (code == "EntryNotFound") return "the repository has no such file";
    if (reply.status == kNotCached) return "it is not in the cache, and the Hub is offline";
    if (code == "RepoNotFound" || reply.status == 401)
      return fmt::format("the repository does not exist, or is private and {}",
                         token_.empty() ? "needs HF_TOKEN" : cure);
    return {};
  }

  [[nodiscard]] bool signs_ranges() const override { return true; }

  static constexpr int kNotCached = -1;  // The status of a reply that was never sent.
  const Url endpoint;

 private:
  std::string token_;
};

class HubStore final : public RemoteStore {
 public:
  HubStore(std::shared_ptr<Session> session, Url endpoint, const Repository& repository,
           const std::string& revision)
      : RemoteStore(std::move(session), fmt::format("hf://{}{}{}", repository.path(),
                                                    revision.empty() ? "" : "@", revision)),
        endpoint_(std::move(endpoint)),
        repository_(repository),
        revision_(first_given({revision, "main"})),
        cache_(fmt::format(
            "{}/{}--{}--{}",
            first_given({path_from_environment({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}),
                         hub_home() + "/hub"}),
            repository.type, folder_name(repository.id), file_name(repository.id))) {}

 private:
  [[nodiscard]] Url resolve_url(const std::string& name) const {
    return endpoint_.below(fmt::format("{}/resolve/{}/{}", url_escaped(repository_.path()),
                                       url_escaped(revision_, ""), url_escaped(name)));
  }

  [[nodiscard]] std::string cached_path(const std::string& name) const {
    return fmt::format("{}/snapshots/{}/{}", cache_, revision_, name);
  }

  static constexpr int kEmptyFile = 416;  // It has no range to give.

  // Takes the commit from the first answer. Only a missing file is no error.
  void pin_by(const Reply& reply) {
    const std::string code = header_of(reply.headers, "x-error-code");
    if (reply.status >= 400 && reply.status != kEmptyFile &&
        (reply.status != 404 || code == "RepoNotFound" || code == "RevisionNotFound"))
      session()->refuse(reply);
    is_pinned_ = true;
    if (const std::string commit = header_of(reply.all_headers, "x-repo-commit");
        is_commit(commit)) {
      revision_ = commit;
    } else if (!is_commit(revision_) && reply.status != 404) {
      session()->add_note(
          "the server names no commit, so files may be of different ones if the repository changes "
          "meanwhile");
    } else {
      is_pinned_ = is_commit(revision_);
    }
  }

  // Empty if the cache does not know the revision.
  [[nodiscard]] std::string cached_commit() const {
    const std::string commit = is_commit(revision_)
                                   ? revision_
                                   : trimmed_line(text_of_file(cache_ + "/refs/" + revision_));
    return is_commit(commit) ? commit : "";
  }

  void go_offline() {
    is_offline_ = true;
    is_pinned_ = true;
    revision_ = cached_commit();
    if (revision_.empty()) fail(ErrorKind::io, "it is not in the cache, and the Hub is offline");
  }

  // Any name's answer has the commit, even that of a file which is not there.
  void pin(const std::string& name) {
    if (is_hub_offline()) return go_offline();
    is_pinned_ = is_commit(revision_);
    if (is_pinned_) return;
    Reply reply;
    try {
      reply = session()->send({.url = resolve_url(name), .method = "HEAD", .stays_on_host = true});
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::io || cached_commit().empty()) throw;
      fail(ErrorKind::io, "{}; HF_HUB_OFFLINE=1 reads the cache's copy, which may be out of date",
           error.what());
    }
    pin_by(reply);
  }

  // A branch may have moved, but the cache's copy of a commit that the user names is that commit.
  template <class Request>
  auto or_from_cache(const Request& request) {
    try {
      return request();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::io || !names_commit_ || !status_of(cached_path(""))) throw;
    }
    is_offline_ = true;
    session()->add_note(
        "the Hub cannot be reached, so only the cache's files of the commit are read");
    return request();
  }

  [[nodiscard]] bool may_mean_absent(const Reply& reply) const override {
    return reply.status == 404 || reply.status == HubService::kNotCached;
  }

  OpenedFile request_file(const std::string& name) override {
    // Without a cache to look into, the file's own answer may as well pin the commit.
    if (!is_pinned_ && (status_of(cache_) || is_hub_offline())) pin(name);
    return or_from_cache([&] { return find_file(name); });
  }

  std::optional<Listing> request_listing(const std::string& folder) override {
    if (!is_pinned_) pin("config.json");
    return or_from_cache([&] { return find_listing(folder); });
  }

  OpenedFile find_file(const std::string& name) {
    const auto cached = is_commit(revision_) ? status_of(cached_path(name)) : std::nullopt;
    if (cached && cached->kind == FileStatus::Kind::regular)
      return {file_source(cached_path(name)), {}};
    if (is_offline_) return {nullptr, {{HubService::kNotCached}, endpoint_, {}, {}}};
    const auto pinned_url = [this, name](const Reply& reply) {
      if (!is_pinned_) pin_by(reply);
      return resolve_url(name);
    };
    return open_remote_file(session(), resolve_url(name), printable(url_for(name)), pinned_url);
  }

  std::optional<Listing> find_listing(const std::string& folder) {
    Listing listing;
    if (is_offline_) {
      LocalStore cache(cached_path(""));
      if (cache.kind_of(folder) != Kind::folder) return listing;
      for (const std::string& name : cache.list(folder))
        listing[name] = cache.kind_of(Folder::joined(folder, name));
      return listing;
    }
    const std::string path = fmt::format("api/{}/{}/tree/{}", repository_.type,
                                         url_escaped(repository_.id), url_escaped(revision_, ""));
    std::optional<Url> next = endpoint_.below(Folder::joined(path, url_escaped(folder)));
    for (std::uint64_t pages = 0; next; check_size(listing, ++pages)) {
      const Reply reply = session()->send({*next});
      if (reply.status == 404 && !folder.empty() && pages == 0) {
        const bool is_absent = header_of(reply.headers, "x-error-code") == "EntryNotFound";
        return is_absent ? std::optional(listing) : std::nullopt;  // A mirror may have no listings.
      }
      if (!reply.is_good()) session()->refuse(reply);
      add_page(reply.body, listing);
      const std::string link = header_of(reply.headers, "link");
      const std::size_t end = link.rfind('>', link.find("rel=\"next\""));
      const std::size_t begin = link.rfind('<', end) + 1;
      next = link.find("rel=\"next\"") != std::string::npos
                 ? std::optional(next->follow(link.substr(begin, end - begin)))
                 : std::nullopt;
    }
    return listing;
  }

  void add_page(const std::string& json, Listing& listing) const {
    Tree tree;
    tree.limits = session()->limits();
    const auto* entries = parse_json_tree(json, tree)->get<Sequence>();
    if (entries == nullptr) fail(ErrorKind::io, "the server's listing is no list");
    for (const Value* const entry : entries->items) {
      const auto text = [&](std::string_view key) {
        const Value* const value = find_item(entry, key);
        return value != nullptr && value->is<String>() ? std::string(*value->get<String>()) : "";
      };
      listing[std::string(file_name(text("path")))] =
          text("type") == "directory" ? Kind::folder : Kind::file;
    }
  }

  Url endpoint_;
  Repository repository_;
  std::string revision_;  // The commit, once it is pinned.
  std::string cache_;     // The repository's folder in the standard cache, which is only read.
  bool is_pinned_ = false;
  bool names_commit_ = is_commit(revision_);
  std::atomic<bool> is_offline_ = false;
};

}  // namespace

Located locate_on_hub(std::shared_ptr<Http> http, const std::string& url,
                      const remote::Options& options, const Limits& limits) {
  std::string_view rest = std::string_view(url).substr(url.find("://") + 3);
  const auto take = [&rest](std::string_view ends) {
    std::string part(rest.substr(0, rest.find_first_of(ends)));
    rest.remove_prefix(std::min(part.size() + 1, rest.size()));
    return part;
  };
  std::string owner = take("/");
  const bool has_type = owner == "models" || owner == "datasets" || owner == "spaces";
  const std::string type = has_type ? std::exchange(owner, take("/")) : "models";
  const bool has_revision = rest.find('@') < rest.find('/');
  const std::string name = take("/@");
  std::string revision = has_revision ? url_unescaped(take("/")) : "";
  // A pull request's revision has slashes of its own.
  if (revision == "refs") revision += '/' + take("/");
  if (revision == "refs/pr" || revision == "refs/convert") revision += '/' + take("/");
  if (owner.empty() || name.empty() ||
      !is_within_folder(fmt::format("{}/{}/{}/{}", owner, name, revision, rest)))
    fail(ErrorKind::invalid_argument, "expected hf://ORG/NAME[@REVISION][/PATH]");
  const auto service = std::make_shared<HubService>(options);
  auto session = std::make_shared<Session>(std::move(http), service, options, limits);
  return {std::make_shared<HubStore>(std::move(session), service->endpoint,
                                     Repository{type, owner + '/' + name}, revision),
          std::string(rest)};
}

}  // namespace statedict::detail
