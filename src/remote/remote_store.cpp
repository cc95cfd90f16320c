#include "remote/remote_store.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/commit_journal.hpp"
#include "io/local_store.hpp"
#include "transfer/parallel.hpp"

namespace statedict::detail {
namespace {

// A web server has no listing. The files beside the named one get its query too, which may be a key
// to them all.
class WebStore final : public RemoteStore {
 public:
  WebStore(std::shared_ptr<Session> session, Url folder, std::string escaped_name)
      : RemoteStore(std::move(session),
                    Url{folder.scheme, folder.authority, folder.path, {}}.text()),
        folder_(std::move(folder)),
        escaped_name_(std::move(escaped_name)) {}

 private:
  OpenedFile request_file(const std::string& name) override {
    // A signature covers the name as it was spelled.
    const std::string escaped =
        name == url_unescaped(escaped_name_) ? escaped_name_ : url_escaped(name);
    Url url = folder_;
    url.path += escaped;
    return open_remote_file(session(), url, printable(url_for(name)));
  }

  std::optional<Listing> request_listing(const std::string& /*folder*/) override {
    return std::nullopt;
  }

  // A query that is signed for one file is refused for its neighbours in several ways.
  [[nodiscard]] bool may_mean_absent(const Reply& reply) const override {
    return RemoteStore::may_mean_absent(reply) ||
           (!folder_.query.empty() && (reply.status == 400 || reply.status == 401));
  }

  Url folder_;
  std::string escaped_name_;
};

std::string without_last_slash(const std::string& name) {
  return name.substr(0, name.find_last_not_of('/') + 1);
}

}  // namespace

FileKind RemoteStore::kind_of(const std::string& name) {
  if (name.empty()) return Kind::folder;
  if (name.ends_with('/')) return kind_of(without_last_slash(name));
  if (const auto parent = listings_.find(std::string(folder_name(name)));
      parent != listings_.end() && parent->second) {
    const auto found = parent->second->find(std::string(file_name(name)));
    return found != parent->second->end() ? found->second : Kind::absent;
  }
  const std::string folder(folder_name(name));
  const bool is_journal = file_name(name) == kCommitJournal;
  const auto can_ask_parent = [&] { return !listings_.contains(folder) && listing(folder); };
  // Whoever asks for another hidden name is looking around in a folder.
  if (!is_journal && file_name(name).starts_with('.') && can_ask_parent()) return kind_of(name);
  const OpenedFile& opened = file(name);
  if (opened.source) return Kind::file;
  if (!may_mean_absent(opened.reply)) session_->refuse(opened.reply);
  if (is_journal) return Kind::absent;
  const std::optional<Listing>& inside = listing(name);
  if (inside && !inside->empty()) return Kind::folder;
  // Only a listing tells a file that may not be read from one that is absent.
  return opened.reply.status == 403 && can_ask_parent() ? kind_of(name) : Kind::absent;
}

bool RemoteStore::may_mean_absent(const Reply& reply) const {
  // A bucket answers 403 for what it lacks, to whoever may not list it.
  return reply.status == 404 || reply.status == 410 || reply.status == 403;
}

bool RemoteStore::can_list(const std::string& folder) {
  return listing(without_last_slash(folder)).has_value();
}

void RemoteStore::fail_to_list(const std::string& /*folder*/) {
  fail(ErrorKind::io, "the server does not list the folder; name a file or an index");
}

std::string RemoteStore::url_for(const std::string& name) const {
  const std::string url = Folder::joined(root_, name);
  return root_.starts_with("http") ? shown_path(url) : url;
}

SourcePtr RemoteStore::open(const std::string& name) {
  const OpenedFile& opened = file(name);
  if (!opened.source) session_->refuse(opened.reply);
  return opened.source;
}

std::vector<std::string> RemoteStore::list(const std::string& folder) {
  const std::optional<Listing>& found = listing(without_last_slash(folder));
  if (!found) fail_to_list(folder);
  std::vector<std::string> names;
  for (const auto& [name, kind] : *found) names.push_back(name);
  return names;
}

void RemoteStore::expect(const std::vector<std::string>& names) {
  // In steps, so that an index which names a million absent shards costs few requests.
  const std::size_t step = session_->connections();
  for (std::size_t first = 0; first < names.size(); first += step) {
    std::vector<OpenedFile> opened(std::min(step, names.size() - first));
    run_parallel(opened.size(), opened.size(), [&](unsigned, std::size_t i) {
      const auto known = files_.find(names[first + i]);
      opened[i] = known != files_.end() ? known->second : request_file(names[first + i]);
    });
    for (std::size_t i = 0; i < opened.size(); ++i) files_.emplace(names[first + i], opened[i]);
    if (std::ranges::any_of(opened, [](const OpenedFile& one) { return !one.source; })) return;
  }
}

void RemoteStore::check_size(const Listing& listing, std::uint64_t pages) const {
  // Pages may be empty, but not for ever.
  constexpr std::uint64_t kSparePages = 100;
  if (listing.size() > session_->limits().names)
    fail_limit("the folder's listing", "names", session_->limits().names);
  if (pages > listing.size() + kSparePages)
    fail(ErrorKind::io, "the server's listing does not end");
}

const OpenedFile& RemoteStore::file(const std::string& name) {
  const auto known = files_.find(name);
  return (known != files_.end() ? known : files_.emplace(name, request_file(name)).first)->second;
}

const std::optional<RemoteStore::Listing>& RemoteStore::listing(const std::string& folder) {
  const auto known = listings_.find(folder);
  if (known != listings_.end()) return known->second;
  std::optional<Listing> found = request_listing(folder);
  if (found) {
    std::erase_if(*found, [](const auto& one) {
      return !is_within_folder(one.first) || one.first.find('/') != std::string::npos;
    });
  }
  return listings_.emplace(folder, std::move(found)).first->second;
}

Located locate_on_web(std::shared_ptr<Http> http, Url url, const remote::Options& options,
                      const Limits& limits) {
  Url folder = std::move(url);
  const std::string name(file_name(folder.path));
  if (name.empty())
    fail(ErrorKind::invalid_argument, "a web server lists no folders; name a file or an index");
  folder.path.resize(folder.path.size() - name.size());
  auto session =
      std::make_shared<Session>(std::move(http), std::make_shared<Service>(), options, limits);
  return {std::make_shared<WebStore>(std::move(session), std::move(folder), name),
          url_unescaped(name)};
}

}  // namespace statedict::detail
