#include <algorithm>
#include <map>
#include <string>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/pytorch/lowering.hpp"
#include "formats/pytorch/read.hpp"
#include "formats/pytorch/script.hpp"
#include "formats/safetensors/seal.hpp"
#include "io/sources.hpp"
#include "pickle/python_types.hpp"

namespace statedict::detail {
namespace {

constexpr std::string_view kPickleName = "data.pkl";
constexpr const char* kSkippedData =
    "the file was saved under torch.serialization.skip_data, and holds no values";

// The folder is named after the file at the time it was saved, so it can be anything. Zipping the
// files again may drop it, or put more around it.
const ZipRecord* find_pickle(const ZipArchive& zip) {
  const ZipRecord* found = nullptr;
  for (const ZipRecord& record : zip.records()) {
    if (!record.name.ends_with(kPickleName)) continue;
    if (record.name.substr(record.name.rfind('/') + 1) != kPickleName) continue;
    if (found != nullptr) {
      fail(ErrorKind::unsupported,
           "the zip archive holds several unpacked checkpoints ({} and {}); unpack it and open one "
           "of their folders",
           printable(found->name), printable(record.name));
    }
    const std::string folder(record.name.substr(0, record.name.size() - kPickleName.size()));
    // Anybody may call a pickle that.
    for (const char* const sibling : {"version", ".data/version", "data/0", "byteorder"}) {
      if (zip.find(folder + sibling) != nullptr) found = &record;
    }
  }
  return found;
}

bool is_big_endian(const Source& record) {
  const std::string order = read_string(record, 0, std::min<std::uint64_t>(record.size(), 16));
  if (order != "little" && order != "big") {
    fail(ErrorKind::corrupt, "its byte order '{}' is neither little nor big", printable(order));
  }
  return order == "big";
}

class Archive {
 public:
  // Without checksums every CRC is 0. Under skip_data only the storages' are, and those must fail.
  Archive(const ZipArchive& zip, const ZipRecord& pickle, OpenContext& context)
      : zip_(zip),
        context_(context),
        folder_(pickle.name.substr(0, pickle.name.size() - kPickleName.size())),
        verify_(context.verify_checksums && pickle.crc != 0),
        storages_(zip.records().size()) {
    if (const ZipRecord* const order = find("byteorder"))
      big_endian_ = is_big_endian(*load(*order));
    // A damaged name would make an optional record vanish. A storage that is missing is noticed.
    const std::string storages = folder_ + "data/";
    for (const ZipRecord& record : zip.records()) {
      if (!record.name.starts_with(storages)) zip.check_name(record);
    }
  }

  [[nodiscard]] const ZipRecord* find(std::string_view name) const {
    return zip_.find(folder_ + std::string(name));
  }

  std::string short_text(const ZipRecord& record) {
    const SourcePtr bytes = load(record);
    return read_string(*bytes, 0, std::min<std::uint64_t>(bytes->size(), 64));
  }

  // NAME.pkl, whose storages are NAME/KEY.
  const Value* read(const ZipRecord& pickle) {
    std::string name = std::string(pickle.name.substr(0, pickle.name.rfind('.'))) + '/';
    const std::size_t key_offset = name.size();
    const auto find_storage = [&](const StorageId& id) {
      name.resize(key_offset);
      return storage(name.append(id.key));
    };
    return Lowering::read(*load(pickle), context_.tree, find_storage, big_endian_);
  }

  const Value* with_types(const Value* root) {
    const ZipRecord* const record = find(kTypesRecord);
    if (record == nullptr) return root;
    const SourcePtr bytes = load(*record);
    return restore_types(root, read_string(*bytes, 0, bytes->size()), context_.tree);
  }

 private:
  SourcePtr load(const ZipRecord& record) {
    const std::uint64_t most = context_.tree.limits.pickle_bytes;
    if (record.size > most) {
      fail_limit(fmt::format("its pickle of {} bytes", record.size), "pickle_bytes", most);
    }
    if (record.is_compressed()) context_.count_inflated(record.size);
    return zip_.load(record, verify_);
  }

  StoragePtr storage(const std::string& name) {
    // Storages are written in the order in which the pickle names them.
    const std::span<const ZipRecord> records = zip_.records();
    const bool is_next = next_ < records.size() && records[next_].name == name;
    const ZipRecord* const record = is_next ? &records[next_] : zip_.find(name);
    if (record == nullptr) {
      fail(ErrorKind::corrupt, "its storage is missing: the file has no record {}",
           printable(name));
    }
    next_ = static_cast<std::size_t>(record - records.data());
    StoragePtr& made = storages_[next_++];
    if (!made) {
      made = zip_.storage(*record, verify_, record->crc == 0 ? kSkippedData : nullptr);
    }
    return made;
  }

  const ZipArchive& zip_;
  OpenContext& context_;
  std::string folder_;
  bool verify_;
  bool big_endian_ = false;
  LongList<StoragePtr> storages_;
  std::size_t next_ = 0;  // The record after the last storage's.
};

}  // namespace

const Value* read_pytorch_zip(const Candidate& file, OpenContext& context) {
  const ZipRecord* const pickle = file.zip == nullptr ? nullptr : find_pickle(*file.zip);
  if (pickle == nullptr) return nullptr;
  Archive archive(*file.zip, *pickle, context);
  const Value* const root = archive.with_types(archive.read(*pickle));
  if (const ZipRecord* const id = context.in_shard ? archive.find(kShardKey) : nullptr) {
    context.tree.metadata.emplace_back(kShardKey, archive.short_text(*id));
  }
  const ZipRecord* const constants = archive.find("constants.pkl");
  if (constants == nullptr) return root;
  Tree& tree = context.tree;
  tree.format = "torchscript";
  return with_constants(with_python_optimizer_layout(root, tree),
                        items_of(archive.read(*constants)), tree);
}

const Value* read_pytorch_folder(const Folder& folder, OpenContext& context) {
  const auto has = [&](std::string_view name) { return folder.has(name); };
  if (!has(kPickleName) || !has("data") || !(has("version") || has(".data"))) return nullptr;
  if (has("constants.pkl")) {
    fail(ErrorKind::unsupported, "it is an unpacked TorchScript archive; zip the folder again");
  }
  std::map<std::string, StoragePtr, std::less<>> storages;
  const auto find_storage = [&](const StorageId& id) {
    StoragePtr& storage = storages[std::string(id.key)];
    if (storage) return storage;
    const SourcePtr file = context.open_file(folder.folder("data"), name_within_folder(id.key));
    return storage = std::make_shared<SourceStorage>(file, 0, file->size());
  };
  const Value* const root =
      Lowering::read(*context.open_file(folder, kPickleName), context.tree, find_storage,
                     has("byteorder") && is_big_endian(*context.open_file(folder, "byteorder")));
  if (!has(kTypesRecord)) return root;
  const SourcePtr types = context.open_file(folder, kTypesRecord);
  const std::uint64_t size = std::min(types->size(), context.tree.limits.pickle_bytes);
  return restore_types(root, read_string(*types, 0, size), context.tree);
}

}  // namespace statedict::detail
