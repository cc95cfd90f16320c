#include "statedict/open.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>

#include "io/bytes.hpp"
#include "summary.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/system.hpp"
#include "tree/subtree.hpp"

namespace statedict {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using detail::Internal;
using namespace test;

fs::path good(const std::string& name) { return test::fixture("formats/good/" + name); }
fs::path special(const std::string& name) { return test::fixture("formats/special/" + name); }
std::string expected(const std::string& name) { return text_of(good(name + ".expected")); }

std::string safetensors(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return std::string(detail::as_text(std::as_bytes(std::span(&length, 1)))) + header + data;
}

std::string one_byte(const std::string& name, char value) {
  return safetensors(R"({")" + name + R"(":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}})",
                     {value});
}

TEST(Open, ReadsWhatPyTorchAndSafetensorsWrote) {
  int files = 0;
  for (const fs::path& path : fs::directory_iterator(good(""))) {
    if (path.extension() == ".expected") continue;
    SCOPED_TRACE(path);
    const std::string wanted = expected(path.filename().string());
    EXPECT_EQ(summary(open(path)), wanted);
    if (!fs::is_directory(path)) {
      const std::vector<std::byte> bytes = test::read_file(path);
      EXPECT_EQ(summary(open(std::span(bytes))), wanted);
    }
    ++files;
  }
  EXPECT_GE(files, 41);
}

TEST(Open, TellsTheFormatByContent) {
  const TempFolder folder;
  fs::copy(good("small.pt"), folder / "a.safetensors");
  fs::copy(good("dtypes.safetensors"), folder / "b.pt");
  EXPECT_EQ(open(folder / "a.safetensors").format(), "pytorch");
  EXPECT_EQ(open(folder / "b.pt").format(), "safetensors");
  EXPECT_EQ(open(good("small_legacy.pt")).format(), "pytorch-legacy");
  // These header lengths start like a pickle, a zip archive, JSON and a web page.
  for (const std::size_t length : {0x0280, 0x4b50, 0x227b, 0x3c}) {
    write_file(folder / "c", safetensors("{}" + std::string(length - 2, ' '), ""));
    EXPECT_EQ(open(folder / "c").format(), "safetensors");
  }
}

TEST(Open, NamesWhatIsNoCheckpoint) {
  const std::string padding(40, '\1');
  EXPECT_ERROR(open_text(""), corrupt, "empty");
  EXPECT_ERROR(open_text("PK\3"), corrupt, "truncated");
  EXPECT_ERROR(open_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"),
               unsupported, "Git LFS", "git lfs pull");
  EXPECT_ERROR(open_text("\n\n<!DOCTYPE html><html>"), unsupported, "web page");
  EXPECT_ERROR(open_text("Entry not found"), unsupported, "text", "Entry not found");
  EXPECT_ERROR(open_text("GGUF\3\0\0\0{\0\0\0"s + padding), corrupt, "GGUF");
  EXPECT_ERROR(open_text("\x08\x07\x12\x07pytorch" + padding), corrupt, "ONNX");
  EXPECT_ERROR(open_text("\x89HDF\r\n\x1a\n" + padding), unsupported, "HDF5");
  EXPECT_ERROR(open_text("\x1f\x8b\x08" + padding), unsupported, "gzip");
  EXPECT_ERROR(open_text(std::string(2000, '\0')), unsupported, "zeros");
  EXPECT_ERROR(open_text(padding), unsupported, "not a checkpoint");
  EXPECT_ERROR(open(special("no_pickle.zip")), unsupported, "no_pickle.zip", "archive/data/0");
  EXPECT_ERROR(open(special("bzip2.pt")), unsupported, "method 12");
  EXPECT_ERROR(open(special("absent.pt")), io, "absent.pt", "No such file");
#ifdef _WIN32
  EXPECT_ERROR(open("NUL"), io, "a pipe or a device");
#else
  const TempFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_ERROR(open(folder / "pipe"), io, "a pipe or a device");
#endif
}

TEST(Open, SaysThatAFileIsTruncatedWhereverItIsCut) {
  for (const char* name : {"small.pt", "zip64.pt", "small_legacy.pt", "dtypes.safetensors"}) {
    const std::string whole = text_of(good(name));
    for (std::size_t size = 4; size < whole.size(); ++size) {
      EXPECT_ERROR(open_text(whole.substr(0, size)), corrupt, "truncated") << name << " " << size;
    }
  }
}

TEST(PyTorch, KeepsTheValuesThatAreNoTensors) {
  for (int protocol = 0; protocol <= 5; ++protocol) {
    const Checkpoint file = open(good(fmt::format("protocol{}.pt", protocol)));
    std::string values;
    for (const char* key : {"epoch", "size", "device", "dtype", "counts", "seen", "seed"}) {
      values += printed(file[key]) + " ";
    }
    EXPECT_EQ(values, "7 (2, 3) 'cuda:1' torch.bfloat16 {'a': 2} {4} 1180591620717411303424 ");
    EXPECT_EQ(file["blob"].as<std::string>(), "\0\xff"s);
    EXPECT_EQ(file["args"].class_name(), "argparse.Namespace");
    EXPECT_EQ(file["args.rate"].as<double>(), 0.5);
    const auto* model = Internal::subtree(file["model"]).root->get<detail::Dict>();
    EXPECT_EQ(Internal::subtree(file["model"]).root->python_type, detail::PythonType::ordered_dict);
    EXPECT_NE(detail::find_item(model->metadata, "1"), nullptr);
  }
}

TEST(PyTorch, TensorsOfOneStorageShareIt) {
  for (const char* name : {"views.pt", "views_legacy.pt"}) {
    const std::vector<Entry> entries = open(good(name)).entries();
    EXPECT_TRUE(are_tied(*Internal::tensor(entries[0]), *Internal::tensor(entries[1])));
    EXPECT_FALSE(are_tied(*Internal::tensor(entries[0]), *Internal::tensor(entries[2])));
  }
}

TEST(PyTorch, AnUnreadableTensorIsListedAndFailsWhenAskedFor) {
  const Checkpoint file = open(special("unreadable.pt"));
  std::vector<std::string> names;
  for (const Entry& entry : file.entries()) names.push_back(entry.name());
  EXPECT_EQ(names, file.keys());
  EXPECT_EQ(printed(file["meta"]), "tensor(float16 [4, 5])");
  EXPECT_EQ(printed(file["wrapper"]), "tensor(float32 [2, 3])");
  EXPECT_ERROR(file["meta"].as<Tensor>(), unsupported, "unreadable.pt", "meta device");
  EXPECT_ERROR(file["wrapper"].as<Tensor>(), unsupported, "TwoTensor");
  EXPECT_ERROR(file["secret"].as<Tensor>(), unsupported, "_rebuild_secret_tensor");
  EXPECT_ERROR(file["nested"].as<Tensor>(), unsupported, "_rebuild_nested_tensor");
  EXPECT_ERROR(file["flagged"].as<Tensor>(), unsupported, "mirrored");
  EXPECT_ERROR(file["odd_dtype"].as<Tensor>(), unsupported, "torch.uint3");
  EXPECT_ERROR(file["outside"].as<Tensor>(), corrupt, "too short");
  EXPECT_ERROR(file["backwards"].as<Tensor>(), corrupt, "strides");
  EXPECT_ERROR(file["lazy"].as<Tensor>(), unsupported, "lazy module");
  EXPECT_EQ(file["wrapper.a"].as<std::vector<float>>(), file["fine"].as<std::vector<float>>());
}

TEST(PyTorch, AMissingOrShortStorageFailsOnlyItsTensor) {
  for (const auto& [name, cause] :
       {std::pair("no_storage.pt", "missing"), std::pair("short_storage.pt", "too short")}) {
    const Checkpoint file = open(special(name));
    EXPECT_ERROR(file["first"].as<Tensor>(), corrupt, "first", name, cause);
    EXPECT_EQ(file["second"].as<std::vector<int>>(), (std::vector{0, 1, 2, 3, 4, 5}));
  }
}

TEST(PyTorch, ChecksTheChecksumsUnlessToldNotTo) {
  std::string bytes = text_of(good("small.pt"));
  bytes.at(bytes.find("\4\0\0\0\0\0\0\0\5\0\0\0\0\0\0\0"s)) = 9;
  EXPECT_ERROR(open_text(bytes)["second"].as<Tensor>(), checksum, "second", "damaged");
  EXPECT_EQ(open_text(bytes, {.verify_checksums = false})["second"].as<std::vector<int>>()[4], 9);

  bytes.at(bytes.find("first")) = 'w';
  EXPECT_ERROR(open_text(bytes), checksum, "data.pkl", "--no-verify");
  EXPECT_TRUE(open_text(bytes, {.verify_checksums = false}).contains("wirst"));
  EXPECT_ERROR(summary(open(special("skip_data.pt"))), checksum, "first", "skip_data");
}

TEST(PyTorch, RefusesEqualNamesAndWhatPassesALimit) {
  EXPECT_ERROR(open(special("same_name.pt")), corrupt, "same_name.pt", "['a.b']", "['a']['b']");
  const Checkpoint expanded = open(special("expanded.pt"));
  EXPECT_ERROR(expanded.as<Tensor>(), limit, "expanded_bytes");
  for (const char* name : {"small.pt", "small_legacy.pt"}) {
    EXPECT_ERROR(open(good(name), {.limits = {.pickle_bytes = 150}}), limit, name, "pickle_bytes");
  }
}

TEST(Safetensors, KeepsItsMetadataOnceForAllShards) {
  using Pairs = std::vector<std::pair<std::string, std::string>>;
  const auto metadata = [](const Checkpoint& file) {
    Pairs pairs = Internal::subtree(file).tree->metadata;
    std::ranges::sort(pairs);
    return pairs;
  };
  EXPECT_EQ(metadata(open(good("dtypes.safetensors"))), (Pairs{{"format", "pt"}, {"note", "é"}}));
  EXPECT_EQ(metadata(open(good("sharded_safetensors"))), (Pairs{{"format", "pt"}}));
}

TEST(Safetensors, ReadsUnalignedDataInTheOrderOfTheHeader) {
  const Checkpoint file = open_text(safetensors(
      R"( {"z":{"dtype":"I16","shape":[],"data_offsets":[1,3]},"__metadata__":null,
           "a":{"dtype":"F6_E2M3","shape":[1],"data_offsets":[0,1]}})" +
          "\0\0"s,
      "\7\1\2"));
  EXPECT_EQ(file.keys(), (std::vector<std::string>{"z", "a"}));
  EXPECT_EQ(file["z"].as<int>(), 0x0201);
  EXPECT_ERROR(file["a"].as<Tensor>(), unsupported, "F6_E2M3");
}

TEST(Safetensors, RefusesAHeaderThatDoesNotAddUp) {
  const auto with = [](const std::string& second) {
    return open_text(safetensors(
        R"({"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]})" + second + "}", "1234"));
  };
  const std::string b = R"(,"b":{"dtype":"U8",)";
  EXPECT_EQ(with(b + R"("shape":[2],"data_offsets":[2,4]})").entries().size(), 2);
  EXPECT_ERROR(with(""), corrupt, "2 bytes after its last tensor");
  EXPECT_ERROR(with(","), corrupt, "header is damaged");
  EXPECT_ERROR(with(R"(,"a":{})"), corrupt, "a twice");
  EXPECT_ERROR(with(b + R"("shape":[3],"data_offsets":[1,4]})"), corrupt, "b overlaps");
  EXPECT_ERROR(with(b + R"("shape":[1],"data_offsets":[3,4]})"), corrupt, "gap");
  EXPECT_ERROR(with(b + R"("shape":[1],"data_offsets":[2,4]})"), corrupt, "b has 2 bytes");
  EXPECT_ERROR(with(b + R"("shape":[-2],"data_offsets":[2,4]})"), corrupt, "shape");
  EXPECT_ERROR(with(b + R"("shape":[4294967296,4294967296],"data_offsets":[2,2]})"), corrupt,
               "suit");
  EXPECT_ERROR(with(b + R"("shape":[2],"data_offsets":[4,2]})"), corrupt, "data_offsets");
  EXPECT_ERROR(with(b + R"("shape":[2]})"), corrupt, "lacks");
  EXPECT_ERROR(open_text(one_byte("a", 1), {.limits = {.header_bytes = 9}}), limit, "header_bytes");
}

class Sharded : public testing::Test {
 protected:
  Checkpoint with_map(const std::string& members) {
    write_file(index, R"({"weight_map":{)" + members + "}}");
    return open(index);
  }

  const TempFolder folder;
  const fs::path index = folder / "model.safetensors.index.json";
};

TEST_F(Sharded, OpensAnIndexHoweverItWasSaved) {
  fs::copy(good("sharded_safetensors"), folder.path());
  std::string windows;
  for (const char c : text_of(index)) windows += c == '\n' ? "\r\n" : std::string{c};
  std::string utf16 = "\xff\xfe";
  for (const char c : windows) utf16 += {c, '\0'};
  for (const std::string& text : {windows, "\xef\xbb\xbf\n" + windows, utf16}) {
    write_file(index, text);
    EXPECT_EQ(summary(open(index)), expected("sharded_safetensors"));
  }
  write_file(folder / "other.index.json", R"({"a": 1})");
  EXPECT_ERROR(open(folder / "other.index.json"), unsupported, "JSON", "weight_map");
  write_file(index, windows.substr(0, 60));
  EXPECT_ERROR(open(index), corrupt, "truncated");
}

TEST_F(Sharded, FollowsTheLinksOfACache) {
#ifdef _WIN32
  GTEST_SKIP() << "making links needs a privilege";
#endif
  for (const fs::path& blob : fs::directory_iterator(good("sharded_pytorch"))) {
    fs::create_symlink(blob, folder.path() / blob.filename());
  }
  EXPECT_EQ(summary(open(folder.path())), expected("sharded_pytorch"));
}

TEST_F(Sharded, NamesAMissingOrDamagedShard) {
  fs::copy(good("sharded_safetensors"), folder.path());
  const char* const shard = "model-00002-of-00003.safetensors";
  fs::resize_file(folder / shard, 40);
  EXPECT_ERROR(open(folder.path()), corrupt, shard, "truncated");
  fs::remove(folder / shard);
  EXPECT_ERROR(open(folder.path()), io, shard, "missing");
  fs::remove(index);
  EXPECT_ERROR(open(folder.path()), io, "index.json is missing");
}

TEST_F(Sharded, NoTensorVanishesWhereIndexAndShardsDisagree) {
  write_file(folder / "one", one_byte("unlisted", 1));
  write_file(folder / "stale", one_byte("kept", 2));
  write_file(folder / "two", one_byte("kept", 3));
  const Checkpoint file = with_map(R"("lost":"one","kept":"two","gone":"stale")");
  EXPECT_EQ(file.keys(), (std::vector<std::string>{"lost", "kept", "gone", "unlisted"}));
  EXPECT_ERROR(file["lost"].as<Tensor>(), corrupt, "lost", "in one, which lacks it");
  EXPECT_EQ(file["kept"].as<int>(), 3);
  EXPECT_EQ(file["unlisted"].as<int>(), 1);
}

TEST_F(Sharded, RefusesABadIndex) {
  EXPECT_ERROR(with_map(R"("a":"../x")"), corrupt, "outside its folder");
  EXPECT_ERROR(with_map(R"("a":"sub/../../x")"), corrupt, "outside its folder");
  EXPECT_ERROR(with_map(R"("a":")" + good("small.pt").generic_string() + '"'), corrupt, "outside");
#ifdef _WIN32
  EXPECT_ERROR(with_map(R"("a":"..\\x")"), corrupt, "outside its folder");
  EXPECT_ERROR(with_map(R"("a":"C:x")"), corrupt, "outside its folder");
#endif
  EXPECT_ERROR(with_map(R"("a":"x","a":"y")"), corrupt, "a twice");
  EXPECT_ERROR(with_map(R"("a":1)"), corrupt, "no file name");
  EXPECT_ERROR(with_map(""), corrupt, "empty");
  EXPECT_ERROR(with_map(R"("a":"model.safetensors.index.json")"), unsupported, "JSON");
}

TEST_F(Sharded, ReadsMoreShardsThanTheProcessMayOpen) {
#ifdef _WIN32
  GTEST_SKIP() << "Windows has no such limit";
#endif
  constexpr int kShards = 100;
  std::string members;
  for (int i = 0; i < kShards; ++i) {
    write_file(folder / std::to_string(i), one_byte(std::to_string(i), static_cast<char>(i)));
    members += fmt::format(R"({0}"{1}":"{1}")", i > 0 ? "," : "", i);
  }
  const FewDescriptors few(48);
  EXPECT_NO_THROW({
    const Checkpoint file = with_map(members);
    for (int i = 0; i < kShards; ++i) EXPECT_EQ(file[i].as<int>(), i);
    write_file(folder / "new", one_byte("99", 0));
    fs::rename(folder / "new", folder / "99");
    EXPECT_EQ(file[99].as<int>(), 99);  // As for a file whose descriptor is held.
    write_file(folder / "98", one_byte("98 was here", 0));
    EXPECT_ERROR(file[98].as<int>(), io, "changed after it was opened");
  });
}

TEST(Folder, OpensItsOneModelAndNeverGuessesAmongSeveral) {
  const TempFolder folder;
  EXPECT_ERROR(open(folder.path()), unsupported, "is empty");
  write_file(folder / "training_args.bin", "not the model");
  write_file(folder / "best.pth", one_byte("a", 1));
  EXPECT_EQ(open(folder.path())["a"].as<int>(), 1);
  write_file(folder / "last.pth", one_byte("a", 2));
  EXPECT_ERROR(open(folder.path()), unsupported, "several", "best.pth, last.pth");
  write_file(folder / "pytorch_model.bin", one_byte("a", 3));
  write_file(folder / "model.safetensors", one_byte("a", 4));
  EXPECT_EQ(open(folder.path())["a"].as<int>(), 4);
  write_file(folder / "model.safetensors.index.json", "{}");
  EXPECT_ERROR(open(folder.path()), unsupported, "several");
}

}  // namespace
}  // namespace statedict
