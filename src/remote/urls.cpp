// Opening and saving by URL.
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/folder.hpp"
#include "io/local_store.hpp"
#include "load/open.hpp"
#include "os/paths.hpp"
#include "remote/s3_store.hpp"
#include "save/save.hpp"

namespace statedict::detail {
namespace {

Located locate(std::shared_ptr<Http> http, const std::string& url, const remote::Options& access,
               const Limits& limits) {
  expect_no_stray_user(url);
  const std::string scheme = lower_case(url_scheme(url));
  if (scheme == "hf") return locate_on_hub(std::move(http), url, access, limits);
  if (scheme == "s3") return locate_in_s3(std::move(http), url, access, limits);
  if (scheme == "http" || scheme == "https")
    return locate_on_web(std::move(http), url, access, limits);
  fail(ErrorKind::unsupported, "it is a URL, but none of hf://, http://, https:// and s3://");
}

}  // namespace

Checkpoint open_url(std::shared_ptr<Http> http, const std::string& url, const OpenOptions& options,
                    const remote::Options& access) {
  if (url_scheme(url).empty()) return open(path_from(url), options);
  return open_with(shown_path(url), options, [&](OpenContext& context) {
    Located place = locate(std::move(http), url, access, options.limits);
    place.name.erase(place.name.find_last_not_of('/') + 1);
    const Value* const root = read_named(Folder(place.store, std::string(folder_name(place.name))),
                                         std::string(file_name(place.name)), context);
    for (std::string& note : place.store->session()->finish_opening())
      context.tree.add_note(std::move(note));
    context.tree.visit_home = [place](const auto& visit) {
      visit_home(place.store, place.name, visit);
    };
    return root;
  });
}

SaveReport save_url(std::shared_ptr<Http> http, const std::string& url, const Field& model,
                    const SaveOptions& options, const remote::Options& access) {
  if (url_scheme(url).empty()) return save(path_from(url), model, options);
  try {
    if (lower_case(url_scheme(url)) != "s3")
      fail(ErrorKind::unsupported, "it is a URL, and of those only s3:// can be saved to");
    const Located place = locate(std::move(http), url, access, {});
    return save_in(static_cast<S3Store&>(*place.store), place.name, model, options);
  } catch (const Error& error) {
    rethrow_in("cannot save " + shown_path(url), error);
  }
}

}  // namespace statedict::detail
