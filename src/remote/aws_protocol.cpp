#include "remote/aws_protocol.hpp"

#include <algorithm>
#include <chrono>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "remote/sha256.hpp"

namespace statedict::detail {
namespace {

std::string in_hex(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) text += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  return text;
}

std::string time_stamp() {
  using namespace std::chrono;
  const auto now = floor<seconds>(system_clock::now());
  const year_month_day date(floor<days>(now));
  const hh_mm_ss time(now - floor<days>(now));
  return fmt::format("{:04}{:02}{:02}T{:02}{:02}{:02}Z", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()),
                     time.hours().count(), time.minutes().count(), time.seconds().count());
}

}  // namespace

bool is_label(std::string_view text) {
  return !text.empty() &&
         text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos;
}

std::string amazon_endpoint(const std::string& service, const std::string& region) {
  if (!is_label(region)) fail(ErrorKind::invalid_argument, "'{}' is no region", printable(region));
  return fmt::format("https://{}.{}.amazonaws.com{}", service, region,
                     region.starts_with("cn-") ? ".cn" : "");
}

void sign_request(const SigningScope& scope, const std::string& method, const Url& url,
                  HttpHeaders& headers, std::optional<std::string_view> body) {
  const std::string stamp = time_stamp();
  const std::string payload = body ? in_hex(sha256(*body)) : "UNSIGNED-PAYLOAD";
  HttpHeaders covered = {
      {"host", url.host()}, {"x-amz-content-sha256", payload}, {"x-amz-date", stamp}};
  if (!scope.keys.session_token.empty()) covered["x-amz-security-token"] = scope.keys.session_token;
  for (const auto& header : headers) {
    if (header.first.starts_with("x-amz-")) covered.insert(header);
  }
  std::string lines;
  std::string names;
  for (const auto& [name, value] : covered) {
    lines += fmt::format("{}:{}\n", name, value);
    names += (names.empty() ? "" : ";") + name;
  }
  const std::string request =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}", method, url.path, url.query, lines, names, payload);
  std::string key = "AWS4" + scope.keys.secret_access_key;
  std::string parts;
  for (const std::string& part :
       {stamp.substr(0, 8), scope.region, scope.service, std::string("aws4_request")}) {
    key = hmac_sha256(key, part);
    parts += (parts.empty() ? "" : "/") + part;
  }
  const std::string signature = hmac_sha256(
      key, fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", stamp, parts, in_hex(sha256(request))));
  headers.merge(covered);
  headers["authorization"] =
      fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
                  scope.keys.access_key_id, parts, names, in_hex(signature));
}

std::vector<std::string> xml_texts(std::string_view xml, std::string_view tag) {
  constexpr std::pair<std::string_view, char> kEntities[] = {
      {"&amp;", '&'},   {"&lt;", '<'},  {"&gt;", '>'},  {"&quot;", '"'},
      {"&apos;", '\''}, {"&#34;", '"'}, {"&#39;", '\''}};
  const std::string start = fmt::format("<{}>", tag);
  std::vector<std::string> texts;
  for (std::size_t at = xml.find(start); at != std::string_view::npos; at = xml.find(start)) {
    std::string& text = texts.emplace_back();
    for (xml.remove_prefix(at + start.size()); !xml.empty() && xml[0] != '<';) {
      const auto* const entity = std::ranges::find_if(
          kEntities, [&](const auto& one) { return xml.starts_with(one.first); });
      text += entity != std::end(kEntities) ? entity->second : xml[0];
      xml.remove_prefix(entity != std::end(kEntities) ? entity->first.size() : 1);
    }
  }
  return texts;
}

std::string xml_text(std::string_view xml, std::string_view tag) {
  const std::vector<std::string> all = xml_texts(xml, tag);
  return all.empty() ? "" : all[0];
}

}  // namespace statedict::detail
