// A URL as a store.
#include <re2/re2.h>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/table.hpp"
#include "io/local_store.hpp"
#include "os/file.hpp"
#include "os/paths.hpp"
#include "remote/s3_writer.hpp"

namespace statedict::detail {
namespace {

class UrlStore final : public OwnStore {
 public:
  UrlStore(std::shared_ptr<Http> http, std::string url, remote::Options access)
      : http_(std::move(http)),
        url_(std::move(url)),
        scheme_(lower_case(url_scheme(url_))),
        access_(std::move(access)) {}

  [[nodiscard]] std::string location() const override { return shown_path(url_); }

  [[nodiscard]] Located locate(const std::string& name, const Limits& limits) const override {
    expect_no_stray_user(url_);
    const std::string url = Folder::joined(url_, name);
    if (scheme_ == "hf") return locate_on_hub(http_, url, access_, limits);
    if (scheme_ == "s3") return locate_in_s3(http_, url, access_, limits);
    if (scheme_ != "http" && scheme_ != "https")
      fail(ErrorKind::unsupported, "it is a URL, but none of hf://, http://, https:// and s3://");
    const Url root = Url::parse(url_);
    return locate_on_web(http_, name.empty() ? root : root.below(url_escaped(name)), access_,
                         limits);
  }

  void write(const std::string& name, const Reader& bytes) override {
    if (scheme_ != "s3") return Store::write(name, bytes);
    const Located place = locate(name_in_store(name), {});
    writer_to(place).upload(place.name, *reader_source({std::shared_ptr<void>(), &bytes}, {}), {});
  }

  void remove(const std::string& name) override {
    if (scheme_ != "s3") return Store::remove(name);
    const Located place = locate(name_in_store(name), {});
    writer_to(place).remove(place.name);
  }

  bool write_if(const std::string& name, const std::string& expected,
                const std::string& text) override {
    if (scheme_ != "s3") return Store::write_if(name, expected, text);
    const Located place = locate(name_in_store(name), {});
    S3Writer writer = writer_to(place);
    const S3Object old = writer.look_at(place.name, "GET");
    if (old.text != expected) return false;
    const Reply reply = writer.put(place.name, text, old.unchanged());
    if (!reply.is_good() && reply.status != S3Writer::kPreconditionFailed)
      static_cast<S3Store&>(*place.view).session()->refuse(reply);
    return reply.is_good();
  }

 private:
  static S3Writer writer_to(const Located& place) {
    return {static_cast<S3Store&>(*place.view), "", [](std::uint64_t) {}};
  }

  std::shared_ptr<Http> http_;
  std::string url_;
  std::string scheme_;
  remote::Options access_;
};

// transformers takes a bare ORG/NAME for a model on the Hub, so users type one.
Checkpoint open_path(const std::string& path, const OpenOptions& options) {
  try {
    return open(path_from(path), options);
  } catch (const Error& error) {
    const bool may_be_on_hub = error.is_no_such_file() &&
                               RE2::FullMatch(path, R"(\w[\w.-]*/\w[\w.-]*)") &&
                               !has_extension(path, &Extension::names_model) &&
                               !name_exists(path_from(path).parent_path());
    if (!may_be_on_hub) throw;
    throw Error::no_such_file(
        fmt::format("{}; for a model on the Hugging Face Hub, write hf://{}", error.what(), path));
  }
}

}  // namespace

std::shared_ptr<Store> url_store(std::shared_ptr<Http> http, const std::string& url,
                                 const remote::Options& access) {
  if (url_scheme(url).empty()) return folder_store(path_from(url));
  return std::make_shared<UrlStore>(std::move(http), url, access);
}

Checkpoint open_url(std::shared_ptr<Http> http, const std::string& url, const OpenOptions& options,
                    const remote::Options& access) {
  if (url_scheme(url).empty()) return open_path(url, options);
  return open(url_store(std::move(http), url, access), options);
}

SaveReport save_url(std::shared_ptr<Http> http, const std::string& url, const Field& model,
                    const SaveOptions& options, const remote::Options& access) {
  if (url_scheme(url).empty()) return save(path_from(url), model, options);
  return save(StorePath(url_store(std::move(http), url, access)), model, options);
}

}  // namespace statedict::detail
