#include "formats/safetensors/read.hpp"

#include <simdjson.h>

#include <algorithm>

#include "base/fail.hpp"
#include "base/long_list.hpp"
#include "base/memory.hpp"
#include "base/name_index.hpp"
#include "base/text.hpp"
#include "formats/safetensors/dtypes.hpp"
#include "formats/safetensors/seal.hpp"
#include "formats/safetensors/strides.hpp"
#include "formats/safetensors/tree_json.hpp"
#include "io/bytes.hpp"
#include "statedict/detail/huge_pages.hpp"

namespace statedict::detail {
namespace {

namespace dom = simdjson::dom;

// Where a tensor lies, counted from the end of the header.
struct Range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  std::string_view name;
};

struct Description {
  std::string_view dtype;
  Dims shape;
  Range range;
};

[[noreturn]] void fail_header(std::string_view what) {
  fail(ErrorKind::corrupt, "the safetensors header is damaged: {}", what);
}

std::string_view without_leading_space(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

bool parse_extents(dom::element json, Dims& shape) {
  dom::array extents;
  if (json.get(extents) != simdjson::SUCCESS) return false;
  shape.reserve(extents.size());
  for (const dom::element extent : extents) {
    shape.push_back(0);
    if (extent.get(shape.back()) != simdjson::SUCCESS || shape.back() < 0) return false;
  }
  return true;
}

bool parse_range(dom::element json, Range& range) {
  dom::array pair;
  return json.get(pair) == simdjson::SUCCESS && pair.size() == 2 &&
         pair.at(0).get(range.begin) == simdjson::SUCCESS &&
         pair.at(1).get(range.end) == simdjson::SUCCESS && range.begin <= range.end;
}

Description describe(std::string_view name, dom::element json) {
  dom::object fields;
  if (json.get(fields) != simdjson::SUCCESS) fail_header(printable(name) + " is no tensor");
  Description tensor{.dtype = {}, .shape = {}, .range = {.name = name}};
  int dtypes = 0;
  int shapes = 0;
  int ranges = 0;
  for (const auto [key, value] : fields) {
    bool valid = true;
    if (key == "dtype") {
      valid = ++dtypes == 1 && value.get(tensor.dtype) == simdjson::SUCCESS;
    } else if (key == "shape") {
      valid = ++shapes == 1 && parse_extents(value, tensor.shape);
    } else if (key == "data_offsets") {
      valid = ++ranges == 1 && parse_range(value, tensor.range);
    }
    if (!valid) fail_header(fmt::format("{} has a bad or repeated {}", printable(name), key));
  }
  if (dtypes + shapes + ranges != 3) {
    fail_header(printable(name) + " lacks its dtype, shape or data_offsets");
  }
  return tensor;
}

LazyTensor make_tensor(Description& tensor, const SourcePtr& source, std::uint64_t data_offset,
                       std::optional<std::uint32_t> crc,
                       std::shared_ptr<Table<SourceStorage>>& storages) {
  Dims& shape = tensor.shape;
  const std::optional<DType> dtype = parse_safetensors_dtype(tensor.dtype);
  if (!dtype) {
    return unreadable_tensor(DType::bits8, std::move(shape), ErrorKind::unsupported,
                             fmt::format("its dtype {} is not known", printable(tensor.dtype)));
  }
  if (dtype == DType::float4_e2m1fn_x2) {
    if (shape.empty() || shape.back() % 2 != 0) {
      return unreadable_tensor(*dtype, std::move(shape), ErrorKind::unsupported,
                               "its rows of 4-bit numbers do not fill whole bytes");
    }
    shape.back() /= 2;
  }
  const std::uint64_t bytes = tensor.range.end - tensor.range.begin;
  const std::optional<std::int64_t> count = checked_numel(shape);
  if (!count || static_cast<std::uint64_t>(*count) * element_size(*dtype) != bytes) {
    fail_header(fmt::format("{} has {} bytes, which does not suit {} {}",
                            printable(tensor.range.name), bytes, to_string(*dtype),
                            printable(shape_text(shape))));
  }
  return dense_tensor(
      add_shared_row(storages, source, data_offset + tensor.range.begin, bytes, crc), *dtype,
      std::move(shape));
}

// A shard's id counts only while the header is sealed.
void read_metadata(dom::element json, bool sealed, Tree& tree) {
  if (json.is_null()) return;
  dom::object pairs;
  if (json.get(pairs) != simdjson::SUCCESS) fail_header("__metadata__ is no object");
  for (const auto [key, value] : pairs) {
    if (key == kSealKey || (key == kShardKey && !sealed)) continue;
    std::string_view text;
    tree.metadata.emplace_back(
        key, value.get(text) == simdjson::SUCCESS ? std::string(text) : simdjson::minify(value));
  }
}

// `size()` saturates on very large objects.
std::size_t count_distinct_names(dom::object header) {
  std::size_t count = 0;
  std::size_t metadata = 0;
  std::string_view last;
  bool rises = true;  // Then none repeats, and most writers sort them.
  for (const dom::key_value_pair member : header) {
    ++count;
    if (member.key == "__metadata__") {
      ++metadata;
    } else {
      rises = rises && std::exchange(last, member.key) < member.key;
    }
  }
  if (rises && metadata <= 1) return count;
  NameIndex names(count);
  for (const dom::key_value_pair member : header) {
    if (names.insert(member.key, 0)) fail_header("it names " + printable(member.key) + " twice");
  }
  return count;
}

// In a file without checksums, tensors that don't tile the data are the one sign of damage.
void check_tiling(std::span<Range> ranges, std::uint64_t data_bytes) {
  const auto bounds = [](const Range& range) { return std::pair(range.begin, range.end); };
  if (!std::ranges::is_sorted(ranges, {}, bounds)) std::ranges::sort(ranges, {}, bounds);
  std::uint64_t covered = 0;
  for (const Range& range : ranges) {
    if (range.begin != covered) {
      fail_header(fmt::format("{} {} the data before it", printable(range.name),
                              range.begin < covered ? "overlaps" : "leaves a gap after"));
    }
    covered = range.end;
  }
  if (covered > data_bytes) {
    fail(ErrorKind::corrupt,
         "the file is truncated: its tensors take {} bytes, and it has only {}; was a download or "
         "a save interrupted?",
         covered, data_bytes);
  }
  if (covered < data_bytes) {
    fail(ErrorKind::corrupt,
         "the file has {} after its last tensor; was a download resumed at the wrong place?",
         count_text(data_bytes - covered, "byte"));
  }
}

}  // namespace

bool is_safetensors(std::string_view head) {
  if (head.size() <= kLengthBytes) return false;
  // Text may have a brace there too, but no length that anyone could mean ends in text.
  const char top = head[kLengthBytes - 1];
  if (top >= '\t' && top <= '~') return false;
  const std::string_view json = without_leading_space(head.substr(kLengthBytes));
  if (!json.starts_with('{')) return false;
  const std::string_view members = without_leading_space(json.substr(1));
  return members.empty() || members.starts_with('"') || members.starts_with('}');
}

const Value* read_safetensors(const Candidate& file, OpenContext& context) {
  Tree& tree = context.tree;
  const auto length = little_endian<std::uint64_t>(file.head);
  if (!fits_within(kLengthBytes, length, file.source->size())) {
    fail(ErrorKind::corrupt,
         "the file is truncated: its safetensors header takes {} bytes, and it has only {} in all",
         length, file.source->size());
  }
  if (length > tree.limits.header_bytes) {
    fail_limit(fmt::format("its header of {} bytes", length), "header_bytes",
               tree.limits.header_bytes);
  }
  const Memory padded = allocate_zeroed(length + simdjson::SIMDJSON_PADDING);
  file.source->read(kLengthBytes, {padded.get(), length});
  const std::string_view json = as_text({padded.get(), length});
  const bool sealed = context.verify_checksums && is_sealed(json);
  const std::vector<std::uint32_t> crcs = sealed ? open_seal(json) : std::vector<std::uint32_t>();
  // Some writers pad with NUL rather than with spaces.
  const std::size_t used = json.find_last_not_of('\0') + 1;
  dom::parser parser;
  dom::document document;
  if (document.allocate(used) != simdjson::SUCCESS) throw std::bad_alloc();
  // A header of many tensors fills about twice its size of the tape.
  advise_huge_pages(document.tape.get(), 4 * used);
  advise_huge_pages(document.string_buf.get(), used);
  dom::object header;
  if (const auto error =
          parser.parse_into_document(document, json.data(), used, false).get(header)) {
    fail_header(simdjson::error_message(error));
  }

  const std::size_t count = count_distinct_names(header);
  const std::uint64_t data_offset = kLengthBytes + length;
  Dict dict;
  LongList<Range> ranges;
  std::shared_ptr<Table<SourceStorage>> storages;
  dict.items.reserve(count);
  ranges.reserve(count);
  for (const auto [name, value] : header) {
    if (name == "__metadata__") {
      read_metadata(value, sealed, tree);
      continue;
    }
    Description tensor = describe(name, value);
    if (sealed && ranges.size() == crcs.size()) fail_header("it has too few checksums");
    const auto crc = sealed ? std::optional(crcs[ranges.size()]) : std::nullopt;
    ranges.push_back(tensor.range);
    dict.items.emplace_back(tree.add(name),
                            tree.add(make_tensor(tensor, file.source, data_offset, crc, storages)));
  }
  check_tiling(ranges, file.source->size() - data_offset);
  restore_strides(dict, tree);
  const Value* const flat = tree.add(std::move(dict));
  return context.in_shard ? flat : restore_tree(flat, tree);
}

}  // namespace statedict::detail
