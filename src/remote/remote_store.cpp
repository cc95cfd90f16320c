#include "remote/remote_store.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/local_store.hpp"
#include "transfer/parallel.hpp"

namespace statedict::detail {
namespace {

// A web server has no listing. The files beside the named one get its query too, which may be a key
// to them all.
class WebStore final : public RemoteStore {
 public:
  WebStore(std::shared_ptr<Session> session, Url folder, std::string escaped_name)
      : RemoteStore(std::move(session), shown_path(folder.text())),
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

  Url folder_;
  std::string escaped_name_;
};

std::string without_last_slash(const std::string& name) {
  return name.substr(0, name.find_last_not_of('/') + 1);
}

}  // namespace

Store::Kind RemoteStore::kind_of(const std::string& name) {
  if (name.empty()) return Kind::folder;
  if (name.ends_with('/')) return kind_of(without_last_slash(name));
  if (const auto parent = listings_.find(std::string(folder_name(name)));
      parent != listings_.end() && parent->second) {
    const auto found = parent->second->find(std::string(file_name(name)));
    return found != parent->second->end() ? found->second : Kind::absent;
  }
  const std::string folder(folder_name(name));
  // Whoever asks for a hidden name is looking around in a folder.
  if (file_name(name).starts_with('.') && !listings_.contains(folder) && listing(folder))
    return kind_of(name);
  if (file(name).source) return Kind::file;
  const std::optional<Listing>& inside = listing(name);
  return inside && !inside->empty() ? Kind::folder : Kind::absent;
}

SourcePtr RemoteStore::open(const std::string& name) {
  const OpenedFile& opened = file(name);
  if (!opened.source) session_->refuse(opened.reply);
  return opened.source;
}

std::vector<std::string> RemoteStore::list(const std::string& folder) {
  const std::optional<Listing>& found = listing(without_last_slash(folder));
  if (!found) fail(ErrorKind::io, "the server does not list the folder; name a file or an index");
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
    for (std::size_t i = 0; i < opened.size(); ++i) {
      files_.emplace(names[first + i], opened[i]);
      try {
        open(names[first + i]);
      } catch (const Error& error) {
        rethrow_in("the shard " + printable(names[first + i]), error);
      }
    }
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

Located locate_on_web(std::shared_ptr<Http> http, const std::string& url,
                      const remote::Options& options, const Limits& limits) {
  Url folder = Url::parse(url);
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
