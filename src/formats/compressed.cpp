#include "formats/compressed.hpp"

#include "formats/notes.hpp"
#include "formats/table.hpp"
#include "io/gzip.hpp"

namespace statedict::detail {

bool is_compressed(std::string_view head) { return is_gzip(head) || is_zlib(head); }

const Value* read_compressed(const Candidate& file, OpenContext& context) {
  if (!has_known_start(inflated_head(*file.source, kHeadBytes))) return nullptr;
  const OpenContext::Inside inside(context);
  const InflatedFile inner =
      inflate_file(*file.source, context.verify_checksums,
                   [&](std::uint64_t bytes) { context.count_spooled(bytes); });
  if (inner.end < file.source->size()) {
    note_rest(*file.source, inner.end, "compressed data", context.tree);
  }
  return try_read_source(context.metered(inner.bytes), context, file.place);
}

}  // namespace statedict::detail
