#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "formats/distributed/assemble.hpp"
#include "summary.hpp"
#include "support/errors.hpp"
#include "support/seeds.hpp"

namespace statedict {
namespace {

namespace fs = std::filesystem;
using namespace test;
using Lines = std::multiset<std::string>;
using testing::ElementsAre;

Checkpoint variant(const std::string& name) { return open(fixture("variants/" + name)); }
fs::path distributed(const std::string& name) { return fixture("distributed/" + name); }

Lines lines_of(const std::string& text) {
  Lines lines;
  std::istringstream in(text);
  for (std::string line; std::getline(in, line);) lines.insert(line);
  return lines;
}

Lines expected_of(const fs::path& path) { return lines_of(text_of(path.string() + ".expected")); }

TEST(Variants, HaveTheTensorsThatPythonGives) {
  int files = 0;
  for (const char* folder : {"variants/good", "distributed/good"}) {
    for (const fs::path& path : fs::directory_iterator(fixture(folder))) {
      if (path.extension() == ".expected") continue;
      SCOPED_TRACE(path);
      EXPECT_EQ(lines_of(summary(open(path))), expected_of(path));
      ++files;
    }
  }
  EXPECT_GE(files, 59);
}

TEST(Variants, NameTheirFormat) {
  for (const auto& [name, format] : {std::pair("script.pt", "torchscript"),
                                     {"plain2.pkl", "pickle"},
                                     {"first_format.pth", "pytorch-tar"},
                                     {"version1.npy", "npy"},
                                     {"small.npz", "npz"},
                                     {"one_inside.zip", "pytorch"},
                                     {"several_inside.zip", "zip"},
                                     {"gnu.tar", "tar"}}) {
    EXPECT_EQ(variant(std::string("good/") + name).format(), format);
  }
}

TEST(Module, KeepsTheOrderOfItsStateDictAndItsOtherAttributes) {
  const Checkpoint file = variant("good/module.pt");
  EXPECT_EQ(summary(file), text_of(fixture("variants/good/module.pt.expected")));
  const Checkpoint model = file["model"];
  EXPECT_EQ(model.class_name(), "__main__.Net");
  EXPECT_EQ(model["names"][1].as<std::string>(), "dog");
  EXPECT_EQ(model["body.2.eps"].as<double>(), 1e-5);
  EXPECT_THAT(model["stride"].as<std::vector<float>>(), ElementsAre(8, 16));
  EXPECT_THAT(model["scratch"].as<std::vector<float>>(), ElementsAre(1, 1));
  EXPECT_FALSE(model.contains("_forward_hooks"));
}

TEST(TorchScript, HasPlainListsAndDicts) {
  const Checkpoint file = variant("good/script.pt");
  EXPECT_EQ(printed(file["sizes"]), "[4, 5]");
  EXPECT_EQ(file["table"].kind(), Checkpoint::Kind::dict);
}

TEST(SparseAndQuantized, KeepTheirPartsWithinReach) {
  EXPECT_THAT(variant("good/sparse.pt")["bsc"].keys(),
              ElementsAre("ccol_indices", "row_indices", "values"));
  EXPECT_THAT(variant("good/sparse_sums.pt")["int8.indices"].as<std::vector<int>>(),
              ElementsAre(0, 1, 0, 2, 0, 2));
  const Checkpoint quantized = variant("good/quantized.pt");
  EXPECT_EQ(quantized["qint8.int_repr"].as<Tensor>().dtype(), DType::int8);
  EXPECT_EQ(quantized["qint8.scale"].as<double>(), 0.3);
  EXPECT_EQ(quantized["channels.axis"].as<int>(), 1);
}

TEST(Sparse, ChecksItsIndices) {
  const Checkpoint file = variant("special/bad_sparse.pt");
  EXPECT_ERROR(file["outside"].as<Tensor>(), corrupt, "outside", "index 3 for an axis of 3");
  EXPECT_ERROR(file["negative"].as<Tensor>(), corrupt, "index -3");
  EXPECT_ERROR(file["uneven"].as<Tensor>(), corrupt, "do not suit");
  EXPECT_ERROR(file["falling"].as<Tensor>(), corrupt, "do not rise");
  EXPECT_ERROR(file["huge"].as<Tensor>(), limit, "expanded_bytes");
  EXPECT_EQ(file["huge.values"].as<float>(), 1);
}

TEST(NumPy, GivesPlainValuesForWhatIsNoTensor) {
  EXPECT_EQ(printed(variant("special/numpy_values.pt")),
            "{'half': -1.5, 'double': 0.1, 'small': -3, 'large': 18446744073709551615, "
            "'flag': True, 'z': builtins.complex(1.0, 2.0), 'word': 'größe', "
            "'labels': [['a', 'bc'], ['déf', '']], 'mixed': [None, 'x']}");
  const Checkpoint archive = variant("special/numpy_values.npz");
  EXPECT_EQ(printed(archive["labels"]), "[['a', 'bc'], ['déf', '']]");
  EXPECT_ERROR(archive["records"].as<Tensor>(), unsupported, "records", "('b]', '<i2')");
  EXPECT_EQ(variant("good/objects.npy")["n"].as<int>(), 3);
}

TEST(NumPy, ReadsAnyHeaderThatPythonWould) {
  const auto with = [](const std::string& header) {
    return open_text(std::string("\x93NUMPY\1") + '\0' + static_cast<char>(header.size()) + '\0' +
                     header + "\1\2\3\4");
  };
  EXPECT_THAT(with(R"({"shape":(2L,),"descr":">u2","fortran_order":True})").as<std::vector<int>>(),
              ElementsAre(0x0102, 0x0304));
  EXPECT_ERROR(with("{'shape':(3,),'descr':'<u2','fortran_order':False}"), corrupt, "truncated");
  EXPECT_ERROR(with("{'shape':(-1,),'descr':'<u2','fortran_order':False}"), corrupt, "header");
  EXPECT_ERROR(with("{'shape':(2,),'descr':'<u2'}"), corrupt, "header");
}

TEST(Pickle, IsNeverReadInPartWithoutAWord) {
  const std::string whole = text_of(fixture("variants/good/plain2.pkl"));
  EXPECT_THAT(open_text(whole + whole).notes(),
              testing::ElementsAre(testing::HasSubstr("is followed by")));
  EXPECT_ERROR(open_text("\x80\2](K\1.K\2e."), corrupt, "ends early");
  const std::string inner = text_of(fixture("variants/good/unpacked/data.pkl"));
  EXPECT_ERROR(summary(open_text(inner)), corrupt, "w", "open the whole file");
  EXPECT_EQ(summary(variant("good/unpacked/data.pkl")), summary(variant("good/unpacked")));
}

TEST(Distributed, RestoresTheTreeThatWasFlattened) {
  const Checkpoint file = open(distributed("good/ranks/.metadata"));
  EXPECT_EQ(file["epoch"].as<int>(), 7);
  EXPECT_EQ(file["list"].kind(), Checkpoint::Kind::list);
  EXPECT_THAT(file["model"].keys(), testing::Contains("rows.weight"));
  EXPECT_THAT(printed(file["optimizer.state"]), testing::StartsWith("{0: {"));
  EXPECT_EQ(printed(file["optimizer.param_groups"]), "[{'lr': 0.5, 'params': [0]}]");
}

TEST(Distributed, NeverPassesOffAPartAsTheWhole) {
  const Checkpoint one_rank = open(distributed("special/one_rank.pt"));
  EXPECT_ERROR(one_rank["rows.weight"].as<Tensor>(), unsupported, "DTensor", "one rank's shard");
  EXPECT_EQ(one_rank["rows.weight._local_tensor"].as<Tensor>().shape(), (Shape{3, 5}));
  EXPECT_ERROR(open(distributed("good/small/__0_0.distcp")), unsupported, "open the folder");
  for (const fs::path& path : fs::directory_iterator(distributed("good/safetensors"))) {
    if (path.extension() != ".safetensors") continue;
    EXPECT_ERROR(open(path), unsupported, "one rank's slices");
  }
  EXPECT_ERROR(summary(open(distributed("special/gap"))), corrupt, "w", "leave a gap");
  EXPECT_ERROR(summary(open(distributed("special/overlap"))), corrupt, "w", "overlap");
}

TEST(Distributed, SaysWhatIsWrongWithAFolder) {
  EXPECT_ERROR(open(distributed("special/escape")), corrupt, "outside its folder");
  EXPECT_ERROR(open(distributed("special/rot13")), unsupported, "stream.rot13/1");
  const TempFolder folder;
  fs::copy(distributed("good/small"), folder.path());
  fs::copy(distributed("good/ranks/__1_0.distcp"), folder / "__1_0.distcp",
           fs::copy_options::overwrite_existing);
  EXPECT_THROW(summary(open(folder.path())), Error);
  fs::remove(folder / "__1_0.distcp");
  EXPECT_ERROR(open(folder.path()), io, "__1_0.distcp");
  fs::remove(folder / ".metadata");
  EXPECT_ERROR(open(folder.path()), io, "did not finish");
}

void check_random_boxes(std::mt19937_64& random) {
  const Shape shape = {2, 3};
  const Tensor zeros(DType::uint8, shape);
  std::set<std::pair<Shape, Shape>> places;
  std::vector<int> covered(6);
  // A box is more likely to be kept where it is needed, so that many runs tile the whole.
  for (int attempt = 0; attempt < 24; ++attempt) {
    const auto between = [&](int low, std::int64_t high) {
      return low + static_cast<std::int64_t>(random() % (high + 1 - low));
    };
    const Shape origin = {between(0, 1), between(0, 2)};
    const Shape extents = {between(1, 2 - origin[0]), between(1, 3 - origin[1])};
    std::vector<int> next = covered;
    for (std::int64_t i = 0; i < extents[0] * extents[1]; ++i) {
      ++next[(origin[0] + i / extents[1]) * 3 + origin[1] + i % extents[1]];
    }
    if (std::ranges::max(next) > 1 && between(0, 40) > 0) continue;
    if (places.emplace(origin, extents).second) covered = next;
  }
  std::vector<detail::SavedBox> boxes;
  boxes.reserve(places.size());
  const auto storage = detail::memory_storage(detail::borrowed(zeros.data()), zeros.nbytes());
  for (const auto& [origin, extents] : places) {
    boxes.push_back({origin, detail::dense_tensor(storage, DType::uint8, extents)});
  }
  ASSERT_TRUE(!detail::assemble(DType::uint8, shape, boxes).failure ==
              (covered == std::vector(6, 1)));
}

TEST(Distributed, AcceptsBoxesJustIfTheyCoverEachElementOnce) { for_each_seed(check_random_boxes); }

// Calls `check` with `whole` cut at each length, and with each byte flipped.
void damage(const std::string& whole, const std::function<void(const std::string&)>& check) {
  for (std::size_t at = 0; at < whole.size(); ++at) {
    SCOPED_TRACE(at);
    check(whole.substr(0, at));
    std::string flipped = whole;
    flipped[at] = static_cast<char>(flipped[at] ^ (at % 2 == 0 ? 0x01 : 0x41));
    check(flipped);
  }
}

// Returns false for an error.
bool expect_error_or(const Lines* wanted, const std::function<Checkpoint()>& open_it) {
  try {
    const Lines found = lines_of(summary(open_it()));
    if (wanted != nullptr) {
      EXPECT_EQ(found, *wanted);
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

void check_damaged(const std::string& name, bool has_checksums) {
  SCOPED_TRACE(name);
  const Lines wanted = expected_of(fixture(name));
  const std::string whole = text_of(fixture(name));
  std::size_t refused = 0;
  damage(whole, [&](const std::string& bytes) {
    // A cut is noticed even without checksums.
    const bool must_be_right = has_checksums || bytes.size() < whole.size();
    refused +=
        !expect_error_or(must_be_right ? &wanted : nullptr, [&] { return open_text(bytes); });
  });
  EXPECT_GT(refused, whole.size() / 2);
}

TEST(Damage, GivesAnErrorOrTheRightTensorsWhereThereAreChecksums) {
  check_damaged("formats/good/small.pt", true);
  for (const char* name : {"big_endian.pt", "no_folder.pt", "frozen.pt", "small.npz",
                           "legacy_inside.zip", "safetensors_inside.zip", "several_inside.zip"}) {
    check_damaged(std::string("variants/good/") + name, true);
  }
}

TEST(Damage, GivesAnErrorOrSomeTensorsWhereThereAreNone) {
  check_damaged("formats/good/small_legacy.pt", false);
  check_damaged("formats/good/dtypes.safetensors", false);
  for (const char* name : {"version2.npy", "objects.npy", "first_format.pth"}) {
    check_damaged(std::string("variants/good/") + name, false);
  }
}

TEST(Damage, IsNoticedInTheFilesOfARank) {
  const TempFolder folder;
  fs::copy(distributed("good/small"), folder.path());
  const Lines wanted = expected_of(distributed("good/small"));
  for (const char* name : {"__0_0.distcp", ".metadata"}) {
    const std::string whole = text_of(folder / name);
    damage(whole, [&](const std::string& bytes) {
      fs::remove(folder / name);
      write_file(folder / name, bytes);
      // The metadata has no checksum.
      expect_error_or(name[0] == '.' ? nullptr : &wanted, [&] { return open(folder.path()); });
    });
    write_file(folder / name, whole);
  }
}

}  // namespace
}  // namespace statedict
