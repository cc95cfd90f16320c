#include "formats/delta/channel_index.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/delta/read.hpp"
#include "formats/json_tree.hpp"
#include "formats/json_writer.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

constexpr std::string_view kVersionStart = "version-";
constexpr std::int64_t kIndexFormat = 1;

void expect_of_index(bool holds) {
  if (!holds) fail(ErrorKind::corrupt, "the channel's index is damaged");
}

std::uint64_t index_number(const Value* object, std::string_view key) {
  const Value* const value = find_item(object, key);
  expect_of_index(value != nullptr && is_number(*value));
  const std::optional<std::uint64_t> number = parse_index(compact_json_of(*value));
  expect_of_index(number.has_value());
  return number.value_or(0);
}

// They become part of a file's name.
std::string index_digits(const Value* object, std::string_view key) {
  const Value* const value = find_item(object, key);
  expect_of_index(value != nullptr && value->is<String>());
  std::string digits(*value->get<String>());
  expect_of_index(!digits.empty() && digits.size() <= 32 &&
                  digits.find_first_not_of("0123456789abcdef") == std::string::npos);
  return digits;
}

}  // namespace

std::string StoredVersion::delta_name() const {
  return fmt::format("{}{:09}-{}.delta", kVersionStart, number, tag);
}

std::string StoredVersion::whole_name() const {
  return fmt::format("{}{:09}-{}.whole.delta", kVersionStart, number, tag);
}

std::optional<std::uint64_t> version_in_name(std::string_view name) {
  if (!name.starts_with(kVersionStart)) return std::nullopt;
  const std::string rest(name.substr(kVersionStart.size()));
  const std::size_t tag = rest.find('-') + 1;
  const StoredVersion version{std::strtoull(rest.c_str(), nullptr, 10),
                              rest.substr(tag, rest.find('.') - tag)};
  const bool is_ours = name == version.delta_name() || name == version.whole_name();
  return is_ours ? std::optional(version.number) : std::nullopt;
}

ChannelIndex ChannelIndex::parse(const Source& file, const Limits& limits) {
  Tree json;
  json.limits = limits;
  try {
    const Value* const root = read_json_tree(file, json);
    if (const std::uint64_t format = index_number(root, "format"); format != kIndexFormat) {
      fail(ErrorKind::unsupported, "the channel has format {}, which needs a newer statedict",
           format);
    }
    ChannelIndex index{index_digits(root, "id"), index_number(root, "count")};
    const Value* const list = find_item(root, "versions");
    expect_of_index(list != nullptr && list->is<Sequence>());
    for (const Value* const item : list->get<Sequence>()->items) {
      const StoredVersion version{index_number(item, "version"), index_digits(item, "tag"),
                                  index_digits(item, "digest"), index_number(item, "delta_bytes"),
                                  index_number(item, "whole_bytes")};
      const bool is_first = index.versions.empty();
      expect_of_index(version.whole_bytes > 0 || (!is_first && version.delta_bytes > 0));
      expect_of_index(is_first || version.number > index.versions.back().number);
      index.versions.push_back(version);
    }
    expect_of_index(!index.versions.empty() && index.count >= index.versions.size());
    return index;
  } catch (const Error& error) {
    rethrow_in(kChannelIndexName, error);
  }
}

std::string ChannelIndex::text() const {
  JsonWriter json;
  json.begin_object().key("format").integer(kIndexFormat).key("id").text(id);
  json.key("count").integer(count).key("versions").begin_array();
  for (const StoredVersion& version : versions) {
    json.begin_object().key("version").integer(version.number).key("tag").text(version.tag);
    json.key("digest").text(version.digest).key("delta_bytes").integer(version.delta_bytes);
    json.key("whole_bytes").integer(version.whole_bytes).end();
  }
  return json.end().end().str();
}

std::size_t ChannelIndex::newest_whole() const {
  std::size_t position = versions.size() - 1;
  while (versions[position].whole_bytes == 0) --position;
  return position;
}

std::optional<std::uint64_t> ChannelIndex::bytes_after(std::size_t position) const {
  std::optional<std::uint64_t> bytes = 0;
  while (bytes && ++position < versions.size()) {
    const std::uint64_t more = versions[position].delta_bytes;
    bytes = more > 0 ? checked_add(*bytes, more) : std::nullopt;
  }
  return bytes;
}

Checkpoint ChannelIndex::open_latest(const std::function<SourcePtr(const std::string&)>& open,
                                     const OpenOptions& options) const {
  const std::span chain = std::span(versions).subspan(newest_whole());
  Checkpoint latest = open_delta(open(chain[0].whole_name()), {}, chain[0].digest, options);
  for (const StoredVersion& version : chain.subspan(1)) {
    latest =
        open_delta(open(version.delta_name()), {[&] { return latest; }}, version.digest, options);
  }
  return latest;
}

const Value* read_channel(const Folder& folder, OpenContext& context) {
  if (!folder.has(kChannelIndexName)) return nullptr;
  const ChannelIndex index =
      ChannelIndex::parse(*context.open_file(folder, kChannelIndexName), context.tree.limits);
  const auto open = [&](const std::string& name) {
    try {
      return context.open_file(folder, name);
    } catch (const Error& error) {
      rethrow_in(name, error);
    }
  };
  const Checkpoint latest = index.open_latest(open, context.options);
  const Subtree& subtree = Internal::subtree(latest);
  context.tree.graft(subtree.tree);
  context.tree.take_metadata(*subtree.tree);
  return subtree.root;
}

}  // namespace statedict::detail
