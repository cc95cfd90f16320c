#include <string>
#include <vector>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "formats/pytorch/lowering.hpp"
#include "formats/pytorch/read.hpp"
#include "io/sources.hpp"

namespace statedict::detail {
namespace {

constexpr std::string_view kPickleName = "data.pkl";
constexpr const char* kSkippedData =
    "the file was saved under torch.serialization.skip_data, and holds no values";

// The folder is named after the file at the time it was saved, so it can be anything.
const ZipRecord* find_pickle(const ZipArchive& zip) {
  if (const ZipRecord* const bare = zip.find(kPickleName)) return bare;
  const ZipRecord* found = nullptr;
  for (const ZipRecord& record : zip.records()) {
    if (!record.name.ends_with(kPickleName)) continue;
    if (record.name.substr(record.name.find('/') + 1) != kPickleName) continue;
    if (found != nullptr) return nullptr;
    found = &record;
  }
  return found;
}

bool is_big_endian(const ZipArchive& zip, const std::string& folder, bool verify) {
  const ZipRecord* const record = zip.find(folder + "byteorder");
  if (record == nullptr) return false;
  const std::string order =
      record->size > 16 ? "" : read_string(*zip.load(*record, verify), 0, record->size);
  if (order != "little" && order != "big") {
    fail(ErrorKind::corrupt, "its byte order '{}' is neither little nor big", printable(order));
  }
  return order == "big";
}

SourcePtr load_pickle(const ZipArchive& zip, const ZipRecord& record, bool verify,
                      const Limits& limits) {
  if (record.size > limits.pickle_bytes) {
    fail_limit(fmt::format("its pickle of {} bytes", record.size), "pickle_bytes",
               limits.pickle_bytes);
  }
  return zip.load(record, verify);
}

}  // namespace

const Value* read_pytorch_zip(const Candidate& file, Reading& reading) {
  const ZipRecord* const pickle = file.zip == nullptr ? nullptr : find_pickle(*file.zip);
  if (pickle == nullptr) return nullptr;
  const ZipArchive& zip = *file.zip;
  const std::string folder(pickle->name.substr(0, pickle->name.size() - kPickleName.size()));
  if (zip.find(folder + "constants.pkl") != nullptr) return nullptr;  // TorchScript

  // Without checksums every CRC is 0. Under skip_data only the storages' are, and those must fail.
  const bool verify = reading.verify_checksums && pickle->crc != 0;
  const SourcePtr bytes = load_pickle(zip, *pickle, verify, reading.tree.limits);

  std::vector<StoragePtr> storages(zip.records().size());
  std::string name = folder + "data/";
  const std::size_t key_offset = name.size();
  const auto find_storage = [&](const StorageId& id) {
    name.resize(key_offset);
    const ZipRecord* const record = zip.find(name.append(id.key));
    if (record == nullptr) {
      fail(ErrorKind::corrupt, "its storage is missing: the file has no record {}",
           printable(name));
    }
    StoragePtr& storage = storages[static_cast<std::size_t>(record - zip.records().data())];
    if (!storage) storage = zip.storage(*record, verify, record->crc == 0 ? kSkippedData : nullptr);
    return storage;
  };
  return Lowering::read(*bytes, reading.tree, find_storage, is_big_endian(zip, folder, verify));
}

}  // namespace statedict::detail
