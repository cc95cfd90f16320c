#include "remote/s3_writer.hpp"

#include <algorithm>
#include <random>

#include "base/base64.hpp"
#include "base/crc32.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/bytes.hpp"
#include "io/sources.hpp"
#include "transfer/parallel.hpp"

namespace statedict::detail {
namespace {

constexpr const char* kChecksumHeader = "x-amz-checksum-crc32";
constexpr const char* kSaveIdHeader = "x-amz-meta-statedict-save";

std::string new_save_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

// The CRC-32 in Base64, as S3 takes it. It then refuses a body that was damaged on the way.
std::string checksum_of(std::string_view body) {
  std::string bytes;
  append_little_endian(bytes, crc32_of(std::as_bytes(std::span(body))));
  return to_base64(std::string(bytes.rbegin(), bytes.rend()));
}

// Completing an upload may answer 200, and then fail in the body.
bool is_accepted(const Reply& reply) {
  return reply.is_good() && xml_text(reply.body, "Code").empty();
}

}  // namespace

HttpHeaders S3Object::unchanged() const {
  return {etag.empty() ? HttpHeaders::value_type("if-none-match", "*")
                       : HttpHeaders::value_type("if-match", etag)};
}

S3Writer::S3Writer(S3Store& bucket, std::string folder,
                   std::function<void(std::uint64_t)> while_sending)
    : bucket_(bucket),
      folder_(std::move(folder)),
      while_sending_(std::move(while_sending)),
      save_id_(new_save_id()) {}

S3Object S3Writer::look_at(const std::string& name, const char* method) {
  const Reply reply = send(name, {}, {.url = {}, .method = method});
  if (reply.status == 404 || reply.status == 403) return {.is_denied = reply.status == 403};
  if (!reply.is_good()) bucket_.session()->refuse(reply);
  return {header_of(reply.headers, "etag"), header_of(reply.headers, kSaveIdHeader), reply.body};
}

bool S3Writer::upload(const std::string& name, const Source& source, const HttpHeaders& condition,
                      const std::function<void()>& before_last) {
  constexpr std::uint64_t kMostParts = 10'000;
  constexpr double kSecondsToComplete = 900;  // Amazon sends only blanks while it joins the parts.
  const std::uint64_t part_size = std::max<std::uint64_t>(8 << 20, source.size() / kMostParts + 1);
  throw_if_cancelled();
  if (source.size() <= part_size) {
    const std::string body = read_string(source, 0, source.size());
    source.check_unchanged();
    if (before_last) before_last();
    const Reply reply = send_last(name, {},
                                  {.url = {},
                                   .method = "PUT",
                                   .headers = with_id(condition),
                                   .body = body,
                                   .pulse = pulse()});
    sent_ += body.size();
    return reply.status != kPreconditionFailed && good(reply).is_good();
  }
  const Reply begun = good(send(
      name, {{"uploads", ""}},
      {.url = {}, .method = "POST", .headers = with_id({{"x-amz-checksum-algorithm", "CRC32"}})}));
  const Query upload = {{"uploadId", xml_text(begun.body, "UploadId")}};
  try {
    const std::string parts = upload_parts(name, upload, source, part_size);
    throw_if_cancelled();
    source.check_unchanged();
    if (before_last) before_last();
    const Reply reply = send_last(name, upload,
                                  {.url = {},
                                   .method = "POST",
                                   .headers = condition,
                                   .body = parts,
                                   .pulse = pulse(),
                                   .least_timeout = kSecondsToComplete});
    if (reply.status != kPreconditionFailed) return good(reply).is_good();
  } catch (...) {
    abort_upload(name, upload);
    throw;
  }
  abort_upload(name, upload);
  return false;
}

Reply S3Writer::put(const std::string& name, std::string_view text, const HttpHeaders& condition) {
  return send_last(name, {},
                   {.url = {}, .method = "PUT", .headers = with_id(condition), .body = text});
}

bool S3Writer::remove(const std::string& name, const HttpHeaders& condition) {
  const Reply reply = send(name, {}, {.url = {}, .method = "DELETE", .headers = condition});
  return reply.status != kPreconditionFailed && reply.status != 404 && good(reply).is_good();
}

void S3Writer::throw_if_cancelled() {
  report_progress();
  if (is_cancelled_) std::rethrow_exception(cancellation_);
}

void S3Writer::tidy(std::string_view if_it_fails, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    notes_.push_back(fmt::format("{}: {}", if_it_fails, error.what()));
  }
}

Reply S3Writer::send(const std::string& name, const Query& query, Call call) {
  if (call.method == "PUT" || call.method == "POST")
    call.headers["content-type"] = "application/octet-stream";
  if (call.method == "PUT" && !call.headers.contains(kChecksumHeader))
    call.headers[kChecksumHeader] = checksum_of(call.body);
  return bucket_.send(folder_ + name, query, std::move(call));
}

// Sends the request that makes an object appear. If that lands and its answer is lost, the next
// attempt is refused, so a failure counts only if the object is not this save's.
Reply S3Writer::send_last(const std::string& name, const Query& query, Call call) {
  try {
    Reply reply = send(name, query, std::move(call));
    if (is_accepted(reply) || !has_written(name)) return reply;
  } catch (const Error&) {
    if (!has_written(name)) throw;
  }
  Reply landed;
  landed.status = 200;
  return landed;
}

Reply S3Writer::good(Reply reply) {
  if (!is_accepted(reply)) bucket_.session()->refuse(reply);
  return reply;
}

HttpHeaders S3Writer::with_id(HttpHeaders headers) const {
  headers[kSaveIdHeader] = save_id_;
  return headers;
}

// Returns the list that completes the upload.
std::string S3Writer::upload_parts(const std::string& name, const Query& upload,
                                   const Source& source, std::uint64_t size) {
  constexpr std::uint64_t kBytesInFlight = 128 << 20;
  std::vector<std::string> parts((source.size() - 1) / size + 1);
  const auto threads = static_cast<unsigned>(std::min<std::uint64_t>(
      {parts.size(), bucket_.session()->connections(), kBytesInFlight / size}));
  const auto upload_part = [&](unsigned, std::size_t i) {
    const std::string body =
        read_string(source, i * size, std::min(size, source.size() - i * size));
    Query query = upload;
    query["partNumber"] = std::to_string(i + 1);
    const std::string checksum = checksum_of(body);
    const Reply reply = good(send(name, query,
                                  {.url = {},
                                   .method = "PUT",
                                   .headers = {{kChecksumHeader, checksum}},
                                   .body = body,
                                   .pulse = pulse()}));
    parts[i] = fmt::format(
        "<Part><PartNumber>{}</PartNumber><ETag>{}</ETag><ChecksumCRC32>{}</ChecksumCRC32></Part>",
        i + 1, header_of(reply.headers, "etag"), checksum);
    sent_ += body.size();
  };
  run_parallel(parts.size(), threads, upload_part, [this] { report_progress(); });
  std::string list = "<CompleteMultipartUpload>";
  for (const std::string& part : parts) list += part;
  return list + "</CompleteMultipartUpload>";
}

// The parts of an upload that is neither complete nor aborted are billed.
void S3Writer::abort_upload(const std::string& name, const Query& upload) {
  tidy(fmt::format("the upload of {} could not be aborted, so its parts remain", printable(name)),
       [&] {
         const Reply reply = send(name, upload, {.url = {}, .method = "DELETE"});
         if (reply.status != 404) good(reply);
       });
}

// What the caller's function throws is kept, so that it stops the other threads too.
void S3Writer::report_progress() noexcept {
  if (is_cancelled_ || std::this_thread::get_id() != caller_) return;
  try {
    while_sending_(sent_);
  } catch (...) {
    cancellation_ = std::current_exception();
    is_cancelled_ = true;
  }
}

Pulse S3Writer::pulse() {
  return [this](std::uint64_t) { throw_if_cancelled(); };
}

}  // namespace statedict::detail
