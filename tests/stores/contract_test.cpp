// What every store promises, whether it is statedict's own or a user's.
#include <gmock/gmock.h>

#include <cstdlib>
#include <thread>

#include "base/crc32.hpp"
#include "formats/write_files.hpp"
#include "hf/resolve_read.hpp"
#include "io/local_store.hpp"
#include "io/own_store.hpp"
#include "io/sources.hpp"
#include "load/open.hpp"
#include "statedict/remote.hpp"
#include "stores/fake_server.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace statedict::test {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;

class TextReader final : public Reader {
 public:
  explicit TextReader(std::string text) : text_(std::move(text)) {}
  [[nodiscard]] std::uint64_t size() const override { return text_.size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    std::ranges::copy(std::as_bytes(std::span(text_)).subspan(offset, out.size()), out.begin());
  }

 private:
  std::string text_;
};

std::string text_of(const Reader& reader) {
  std::string text(reader.size(), '\0');
  reader.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

// A user's store. It keeps its files in the fake server, and fails when that does.
class MemoryStore final : public Store {
 public:
  explicit MemoryStore(FakeServer& server) : server_(server) {}

  [[nodiscard]] Kind kind_of(const std::string& name) const override {
    return files().contains(name) ? Kind::file : list(name).empty() ? Kind::absent : Kind::folder;
  }
  [[nodiscard]] std::shared_ptr<const Reader> open(const std::string& name) const override {
    if (!files().contains(name)) throw Error::no_such_file(name + " is absent");
    return std::make_shared<TextReader>(files().at(name));
  }
  [[nodiscard]] std::vector<std::string> list(const std::string& folder) const override {
    const std::string prefix = folder.empty() ? "" : folder + '/';
    std::vector<std::string> names;
    for (const std::string& name : children_of(files(), prefix))
      names.push_back(name.substr(prefix.size(), name.find('/', prefix.size()) - prefix.size()));
    return names;
  }
  void write(const std::string& name, const Reader& bytes) override {
    files_to_change()[name] = text_of(bytes);
  }
  void remove(const std::string& name) override { files_to_change().erase(name); }

 private:
  [[nodiscard]] Files& files() const {
    if (server_.forced_status != 0) throw Error(ErrorKind::io, "the store is down");
    return server_.files;
  }
  Files& files_to_change() {
    if (server_.writes_left >= 0 && server_.writes_left-- == 0) server_.forced_status = 503;
    return files();
  }

  FakeServer& server_;
};

// The folder of an archive, as the homes of an open checkpoint keep it.
class KeptArchive final : public detail::OwnStore {
 public:
  explicit KeptArchive(detail::Folder root) : view_(std::make_shared<View>(std::move(root))) {}
  [[nodiscard]] detail::Located locate(const std::string& name, const Limits&) const override {
    return {view_, name};
  }

 private:
  struct View final : detail::StoreView {
    explicit View(detail::Folder folder) : root(std::move(folder)) {}
    Kind kind_of(const std::string& name) override { return root.kind_of(name); }
    detail::SourcePtr open(const std::string& name) override { return root.open(name); }
    std::vector<std::string> list(const std::string& name) override {
      return root.folder(name).list();
    }
    [[nodiscard]] std::string location(const std::string& name) const override { return name; }
    std::string identity(const std::string& name) override { return root.identity(name); }
    detail::Folder root;
  };

  std::shared_ptr<View> view_;
};

// Stored records, which is all that a test needs.
std::string zip_of(const Files& files) {
  const auto number = [](std::uint64_t value, int bytes) {
    std::string text;
    for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> 8 * i);
    return text;
  };
  std::string records;
  std::string directory;
  for (const auto& [name, bytes] : files) {
    const std::string common = number(20, 2) + number(0, 8) +
                               number(detail::crc32_of(std::as_bytes(std::span(bytes))), 4) +
                               number(bytes.size(), 4) + number(bytes.size(), 4) +
                               number(name.size(), 2) + number(0, 2);
    directory += "PK\1\2" + number(20, 2) + common + number(0, 2) + number(0, 8);
    directory += number(records.size(), 4) + name;
    records.append("PK\3\4").append(common).append(name).append(bytes);
  }
  return records + directory + "PK\5\6" + number(0, 4) + number(files.size(), 2) +
         number(files.size(), 2) + number(directory.size(), 4) + number(records.size(), 4) +
         number(0, 2);
}

Dict model_of(float value) { return {{"a", iota({4}, value)}, {"b", iota({4}, value + 4)}}; }

std::string bytes_of(float value, Format format = Format::safetensors) {
  const std::vector<std::byte> bytes = to_bytes(model_of(value), {.format = format});
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

float value_at(const StorePath& place) {
  const float value = floats(load_tensor(place, "a"))[0];
  EXPECT_EQ(floats(load_tensor(place, "b"))[0], value + 4);
  return value;
}

class StoreContract : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
#ifndef _WIN32
    setenv("HF_HUB_CACHE", (folder_ / "no cache").c_str(), 1);
    setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
    setenv("AWS_CONFIG_FILE", "/dev/null", 1);
    setenv("AWS_SHARED_CREDENTIALS_FILE", "/dev/null", 1);
    for (const char* name : {"HF_HUB_OFFLINE", "AWS_PROFILE", "AWS_DEFAULT_PROFILE"})
      unsetenv(name);
#endif
  }

  static bool is(std::initializer_list<std::string_view> kinds) {
    return std::ranges::count(kinds, GetParam()) > 0;
  }

  std::shared_ptr<Store> store_of(Files files) {
    files["first.pt"] = bytes_of(0, Format::pytorch);
    server_->files = files;
    if (is({"user"})) return std::make_shared<MemoryStore>(*server_);
    if (is({"folder"})) {
      const std::shared_ptr<Store> store = folder_store(folder_.path());
      for (const auto& [name, bytes] : files) store->write(name, TextReader(bytes));
      return store;
    }
    if (is({"archive"})) return archive_of(files);
    const char* const url = is({"hub"})  ? "hf://org/model"
                            : is({"s3"}) ? "s3://b"
                                         : "http://fake.invalid/web/";
    return detail::url_store(server_, url,
                             {.endpoint = "http://fake.invalid",
                              .token = "made-up",
                              .credentials =
                                  [] {
                                    return remote::Credentials{"key", "secret"};
                                  },
                              .attempts = 1});
  }

  std::shared_ptr<FakeServer> server_ = std::make_shared<FakeServer>();

 private:
  std::shared_ptr<Store> archive_of(const Files& files) {
    write_file(folder_ / "all.zip", zip_of(files));
    std::optional<detail::Folder> root;
    detail::open_with("", {}, [&](detail::OpenContext& context) {
      context.read_folders = nullptr;
      const auto* const read = read_named(detail::local_folder(folder_.path()), "all.zip", context);
      root = std::ranges::find(context.homes, "first.pt", &detail::Home::file)->folder;
      return read;
    });
    return std::make_shared<KeptArchive>(root.value());
  }

  TempFolder folder_;
};

TEST_P(StoreContract, TellsFilesFromFoldersAndFromNothing) {
  std::string large(300'000, 'x');
  large.back() = 'y';
  const auto store = store_of({{"a b/empty", ""}, {"a b/large", large}, {"a b/c/d", "text"}});
  EXPECT_EQ(store->kind_of("a b/empty"), Store::Kind::file);
  EXPECT_EQ(store->kind_of("a b/lar"), Store::Kind::absent);
  EXPECT_EQ(store->kind_of("no/such"), Store::Kind::absent);
  EXPECT_EQ(text_of(*store->open("a b/empty")), "");
  const std::shared_ptr<const Reader> reader = store->open("a b/large");
  std::thread other([&] { EXPECT_EQ(text_of(*reader), large); });
  EXPECT_EQ(text_of(*reader), large);
  other.join();
  if (is({"web"})) {
    EXPECT_ERROR(store->list("a b"), io, "does not list");
    return;
  }
  EXPECT_EQ(store->kind_of("a b/c"), Store::Kind::folder);
  EXPECT_THAT(store->list(""), UnorderedElementsAre("a b", "first.pt"));
  EXPECT_THAT(store->list("a b"), UnorderedElementsAre("empty", "large", "c"));
  EXPECT_THAT(store->list("nothing"), ElementsAre());
}

TEST_P(StoreContract, TellsAMissingFileFromAFailure) {
  const auto store = store_of({});
  const auto is_missing = [&](const char* name) {
    try {
      open({store, name});
    } catch (const Error& error) {
      return error.is_no_such_file();
    }
    ADD_FAILURE() << name << " opens";
    return false;
  };
  EXPECT_TRUE(is_missing("other.pt"));
  EXPECT_ERROR(open({store, "../first.pt"}), invalid_argument, "leads out");
  if (is({"folder", "archive"})) return;
  for (const int status : {401, 503}) {
    server_->forced_status = status;
    EXPECT_FALSE(is_missing("first.pt"));
    EXPECT_ERROR(store->kind_of("first.pt"), io);
  }
}

TEST_P(StoreContract, OpensAFolderAsItsModel) {
  const std::string arguments = bytes_of(9, Format::pytorch);
  const auto store =
      store_of({{"hub/config.json", "{}"},
                {"hub/model.safetensors", bytes_of(1)},
                {"hub/pytorch_model.bin", bytes_of(9, Format::pytorch)},
                {"hub/checkpoint-5/model.safetensors", bytes_of(9)},
                {"named/config.json", R"({"transformers_weights": "w.safetensors"})"},
                {"named/model.safetensors", bytes_of(9)},
                {"named/w.safetensors", bytes_of(2)},
                {"gguf/net.gguf", bytes_of(3, Format::gguf)},
                {"gguf/training_args.bin", arguments},
                {"early/checkpoint-5/model.safetensors", bytes_of(4)},
                {"two/a.gguf", bytes_of(9, Format::gguf)},
                {"two/b.pt", bytes_of(9, Format::pytorch)},
                {"steps/checkpoint-5/model.safetensors", bytes_of(9)},
                {"steps/checkpoint-10/model.safetensors", bytes_of(9)},
                {"lost/training_args.bin", arguments},
                {"lost/checkpoint-5/model.safetensors", bytes_of(9)},
                {"arguments/training_args.bin", arguments}});
  Tensor a;
  load({{"a", a}}, {store, "named/w.safetensors"}, {.allow_unused = true});
  EXPECT_EQ(floats(a)[0], 2);
  if (is({"web"})) return;
  EXPECT_EQ(value_at({store, "hub"}), 1);
  EXPECT_EQ(value_at({store, "named/"}), 2);
  EXPECT_EQ(value_at({store, "gguf"}), 3);
  EXPECT_EQ(value_at({store, "early"}), 4);
  EXPECT_ERROR(open({store, "two"}), unsupported, "several", "a.gguf", "b.pt");
  EXPECT_ERROR(open({store, "steps"}), unsupported, "checkpoint-5", "checkpoint-10");
  EXPECT_ERROR(open({store, "lost"}), unsupported, "checkpoint-5");
  EXPECT_ERROR(open({store, "arguments"}), unsupported, "trainer's files");
}

TEST_P(StoreContract, TakesSavesOrSaysThatItCannot) {
  const auto store = store_of({});
  if (!is({"folder", "s3", "user"})) {
    EXPECT_ERROR(save({store, "m.pt"}, model_of(1)), unsupported);
    EXPECT_ERROR(store->write("m.pt", TextReader("")), unsupported, "only be read");
    return;
  }
  store->write("run/notes.txt", TextReader("mine"));
  float value = 0;
  for (const std::uint64_t size : {0, 16, 16, 0}) {
    const SaveReport report =
        save({store, "run/m.pt"}, model_of(++value), {.max_shard_size = size});
    EXPECT_EQ(value_at({store, "run/m.pt"}), value);
    EXPECT_EQ(store->list("run").size(), report.files.size() + 1);
    EXPECT_ERROR(save({store, "run/m.pt"}, model_of(9), {.overwrite = false}), io, "exists");
  }
  store->remove("run/notes.txt");
  store->remove("run/notes.txt");
  EXPECT_THAT(store->list("run"), ElementsAre("m.pt"));

  const CheckpointFolder run({store, "steps"}, {.keep = 2});
  EXPECT_FALSE(run.latest());
  for (const int step : {1, 2, 4, 3}) run.save(step, model_of(static_cast<float>(step)));
  EXPECT_EQ(CheckpointFolder({store, "steps"}).latest().value().step, 3);
  EXPECT_EQ(store->kind_of("steps/step-000000001.pt"), Store::Kind::absent);
  if (is({"folder"})) return;
  server_->forced_status = 503;
  EXPECT_ERROR(run.latest(), io);
}

// Saves weights and a config that both tell their version.
void save_version(const StorePath& place, int version, std::uint64_t shard_size) {
  const auto text = std::make_shared<TextReader>(fmt::format(R"({{"v": {}}})", version));
  const detail::SideFiles side{{{"config.json", detail::reader_source(text, "")}}, {"stale.txt"}};
  const std::string file = "model.safetensors";
  const std::vector<detail::Shard> shards = detail::lay_out_shards(
      Format::safetensors, open(to_bytes(model_of(static_cast<float>(version)))), {}, shard_size);
  const detail::Located located = detail::locate_in_store(place);
  const auto destination = located.output->destination(
      located.name, detail::checkpoint_names(file),
      {.shards = detail::shard_names(file, shards.size()), .makes_folder = true});
  detail::write_files(*destination, file, shards, {}, {}, side);
}

// Local folders have tests/save/faults_test.cpp.
TEST_P(StoreContract, KeepsOneWholeModelIfItGoesDownAtAnyWrite) {
  if (!is({"s3", "user"})) return;
  for (const auto& [before, after] : {std::pair(99, 99), {16, 99}, {99, 16}, {16, 16}}) {
    std::set<float> seen;
    for (int writes = 0, has_failed = 1; has_failed != 0; ++writes) {
      SCOPED_TRACE(fmt::format("{} to {}, write {}", before, after, writes));
      const StorePath place(store_of({}), "m/");
      save_version(place, 1, before);
      place.store->write("m/stale.txt", TextReader(""));
      server_->writes_left = writes;
      try {
        save_version(place, 2, after);
      } catch (const Error&) {
        EXPECT_NE(server_->forced_status, 0);
      }
      has_failed = std::exchange(server_->forced_status, 0);
      server_->writes_left = -1;
      const float version = value_at(place);
      seen.insert(version);
      const detail::Folder folder = detail::locate_in_store(place).output->folder("m");
      EXPECT_EQ(detail::read_string(*folder.open("config.json"), 6, 1)[0] - '0', version);
      EXPECT_EQ(folder.has("stale.txt"), version == 1);
      EXPECT_EQ(value_at({place.store, "m/model.safetensors"}), version);
      save_version(place, 3, after);
      EXPECT_EQ(value_at(place), 3);
      EXPECT_THAT(place.store->list("m"), testing::Each(testing::Not(testing::StartsWith("."))));
    }
    EXPECT_THAT(seen, ElementsAre(1, 2));
  }
}

INSTANTIATE_TEST_SUITE_P(Each, StoreContract,
                         testing::Values("folder", "archive", "hub", "web", "s3", "user"),
                         [](const auto& one) { return one.param; });

}  // namespace
}  // namespace statedict::test
