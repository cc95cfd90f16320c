#include "pickle/unpickle.hpp"

#include <gtest/gtest.h>

#include "io/file_source.hpp"
#include "io/sources.hpp"
#include "pickle/scanner.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/seeds.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

using namespace std::string_literals;

Unpickled load(const std::string& pickle, Tree& tree, const PickleHooks& hooks = {}) {
  return unpickle(*memory_source(borrowed(pickle.data()), pickle.size(), "test"), 0, tree, hooks);
}

std::string shown(const std::string& pickle, const PickleHooks& hooks = {}) {
  Tree tree;
  return repr(*load(pickle, tree, hooks).root);
}

std::string repeated(const std::string& piece, int times) {
  std::string all;
  while (times-- > 0) all += piece;
  return all;
}

TEST(Unpickle, ReadsNumbers) {
  EXPECT_EQ(shown("(I01\nI00\nI-7\nL12L\nF1.5\nF-inf\nN\x88\x89t."),
            "(True, False, -7, 12, 1.5, -inf, None, True, False)");
  EXPECT_EQ(shown("(K\xffM\xff\xffJ\xff\xff\xff\xffG\x3f\xf8\0\0\0\0\0\0t."s),
            "(255, 65535, -1, 1.5)");
  EXPECT_EQ(shown("(\x8a\0\x8a\2\0\x80\x8b\1\0\0\0\x7ft."s), "(0, -32768, 127)");
  EXPECT_EQ(shown("\x8a\x09\0\0\0\0\0\0\0\0\1."s), "18446744073709551616");
  EXPECT_EQ(shown("L-340282366920938463463374607431768211457L\n."),
            "-340282366920938463463374607431768211457");
  test::for_each_seed([](std::mt19937_64& random) {
    auto number = static_cast<std::int64_t>(random());
    number >>= random() % 64;
    Tree tree;
    const auto* read = load("L" + std::to_string(number) + "L\n.", tree).root->get<std::int64_t>();
    ASSERT_TRUE(read != nullptr && *read == number);
  });
}

TEST(Unpickle, ReadsTextAndBytes) {
  EXPECT_EQ(shown("(\x8c\1aX\1\0\0\0b\x8d\1\0\0\0\0\0\0\0cU\1dT\1\0\0\0et."s),
            "('a', 'b', 'c', 'd', 'e')");
  EXPECT_EQ(shown("(C\1aB\1\0\0\0b\x8e\1\0\0\0\0\0\0\0c\x96\1\0\0\0\0\0\0\0d\x98t."s),
            "(b'a', b'b', b'c', b'd')");
  EXPECT_EQ(shown("V\xe9\\u91cd\\U0001f600\n."), "'é重😀'");
  Tree tree;
  EXPECT_EQ(load("S'a\\n\\xff\\0\\'\\\\'\n.", tree).root->get<Bytes>()->data, "a\n\xff\0'\\"s);
  EXPECT_EQ(load("c_codecs\nencode\n(V\xff\nVlatin1\ntR.", tree).root->get<Bytes>()->data, "\xff");
}

TEST(Unpickle, MakesPlainValuesOfPythonsContainers) {
  EXPECT_EQ(shown("(](K\1K\2eK\3a(K\1K\2d\x8f(K\4\x90(K\5\x91)K\1\x85l."),
            "[[1, 2, 3], {1: 2}, {4}, {5}, (), (1,)]");
  EXPECT_EQ(shown("ccollections\nOrderedDict\n]](U\1aK\1ea\x85R."), "{'a': 1}");
  EXPECT_EQ(shown("c__builtin__\nfrozenset\n]K\1a\x85R."), "{1}");
  EXPECT_EQ(shown("c__builtin__\nbytearray\n(Vab\nU\7latin-1tR."), "b'ab'");
  EXPECT_EQ(shown("ccollections\ndeque\n]K\1aK\5\x86RK\2a."), "[1, 2]");
}

TEST(Unpickle, AKeyThatIsSetTwiceKeepsItsPlaceAndTheLastValue) {
  EXPECT_EQ(shown("}(Va\nK\1Vb\nK\2uVa\nK\3s."), "{'a': 3, 'b': 2}");
  EXPECT_EQ(shown("}(K\1K\1V1\nK\2F1.0\nK\3\x88K\4K\1\x85K\5K\1\x85K\6u."),
            "{1: 4, '1': 2, (1,): 6}");
}

TEST(Unpickle, KeepsEveryOtherCallInert) {
  EXPECT_EQ(shown("cshop\norder\n(Vtea\ntR."), "shop.order('tea')");
  EXPECT_EQ(shown("Vm\nVA.B\n\x93)\x81K\1aK\2K\3s}Vx\nK\4sb."), "m.A.B(1, 2: 3, {'x': 4})");
  EXPECT_EQ(shown("cm\nA\nK\1\x85}Vk\nK\2s\x92."), "m.A(1, 'k': 2)");
  EXPECT_EQ(shown("((K\1im\nA\n(cm\nB\nK\2ot."), "(m.A(1), m.B(2))");
  EXPECT_EQ(shown("ccopy_reg\n_reconstructor\n(cm\nA\nc__builtin__\ndict\n}K\1K\2stR."),
            "m.A(1: 2)");
  EXPECT_EQ(shown("c__builtin__\ngetattr\ncm\nA\nVB\n\x86R)R."), "m.A.B()");
  EXPECT_EQ(shown("cm\nf\n)RK\1\x85R."), "operator.call(m.f(), 1)");
  EXPECT_EQ(shown("\x82\7."), "copyreg.extension_7");
}

TEST(Unpickle, ListsAnObjectAfterThoseInItsState) {
  Tree tree;
  const Unpickled pickle = load("cm\nOuter\n)\x81(cm\nInner\n)Rtb.more", tree);
  ASSERT_EQ(pickle.objects.size(), 2);
  EXPECT_EQ(pickle.objects[1], pickle.root);
  EXPECT_EQ(pickle.end, 26);
}

TEST(Unpickle, SharesValuesThroughTheMemoAndTheStack) {
  EXPECT_EQ(shown("]q\0h\0a."s), "[...]");
  EXPECT_EQ(shown("(K\1\x94K\2\x94h\1h\0K\3p7\ng7\n2K\t0(K\t1(0t."s), "(1, 2, 2, 1, 3, 3, 3)");
  EXPECT_EQ(shown("K\1r\xff\xff\xff\xffj\xff\xff\xff\xff\x86."), "(1, 1)");
}

TEST(Unpickle, AShortcutReadsACallUnlessAPartOfItIsWantedLater) {
  const PickleHooks hooks{.shortcut = [](const Global&, PickleScanner& call) {
    const auto text = call.take(Opcode::mark) ? call.text() : std::nullopt;
    const bool whole = text && call.take(Opcode::tuple) && call.take(Opcode::reduce);
    return whole ? std::optional(Value{String("quick " + std::string(*text))}) : std::nullopt;
  }};
  // The first 256 entries of a memo are always kept.
  std::string full = "cm\nf\n\x94";
  for (int i = 1; i < 256; ++i) full += "N\x94"s + "0";
  const std::string call = full + "h\0(\x8c\1z"s;
  EXPECT_EQ(shown(call + "r\0\1\0\0tR."s, hooks), "'quick z'");
  EXPECT_EQ(shown(call + "r\0\1\0\0tRj\0\1\0\0\x86."s, hooks), "(m.f('z'), 'z')");
  EXPECT_EQ(shown(call + "K\7tR.", hooks), "m.f('z', 7)");
  EXPECT_ERROR(shown(call + "r\0\1"s, hooks), corrupt, "truncated");
  EXPECT_ERROR(shown(full + "h\0(\x94\x8c\1ztR."s, hooks), corrupt, "lacks a value");
  // MEMOIZE counts the puts that were passed over, and a repeated one once.
  EXPECT_EQ(shown(call + "\x94t\x94RK\5\x94j\2\1\0\0\x87."s, hooks), "('quick z', 5, 5)");
  EXPECT_EQ(shown(full + "r\0\1\0\0r\0\1\0\0K\6\x94j\1\1\0\0\x86."s, hooks), "(6, 6)");
}

TEST(Unpickle, RefusesDamage) {
  EXPECT_ERROR(shown("K\1"), corrupt, "truncated");
  EXPECT_ERROR(shown("cno newline"), corrupt, "truncated");
  EXPECT_ERROR(shown("X\xff\xff\xff\xff."), corrupt, "truncated");
  EXPECT_ERROR(shown("\x8e\xff\xff\xff\xff\xff\xff\xff\xff."), corrupt, "truncated");
  EXPECT_ERROR(shown("\xff."), corrupt, "0xff", "no opcode");
  EXPECT_ERROR(shown("."), corrupt, "lacks a value");
  EXPECT_ERROR(shown("N(\x85."), corrupt, "lacks a value");
  EXPECT_ERROR(shown("Nt."), corrupt, "lacks a mark");
  EXPECT_ERROR(shown("h\5."), corrupt, "memo has no entry 5");
  EXPECT_ERROR(shown(")Na."), corrupt, "appends to ()");
  EXPECT_ERROR(shown("}(Nu."), corrupt, "lacks its value");
  EXPECT_ERROR(shown("I1x\n."), corrupt, "no integer");
  EXPECT_ERROR(shown("V\\u12\n."), corrupt, "no character code");
  EXPECT_ERROR(shown("\x80\6N."), unsupported, "protocol 6");
  EXPECT_ERROR(shown("\x97."), unsupported, "out of band");
  EXPECT_ERROR(shown("Pid\n."), unsupported, "'id'");
}

TEST(Unpickle, BoundsWhatASmallPickleCanCost) {
  EXPECT_ERROR(
      shown("cm\nf\nq\1(" + repeated("N", 50'000) + "tq\2" + repeated("h\1h\2R", 50'000) + "."),
      limit, "copied");
  Tree tree;
  tree.limits.visits = 1;
  const std::string deep = "N" + repeated("\x85", 200'000) + ".";
  EXPECT_TRUE(load(deep, tree).root->is<Sequence>());
  EXPECT_EQ(tree.limits.visits, 16 * deep.size());
}

TEST(Unpickle, ReadsAFileInBlocks) {
  const std::string line(100'000, 'x');
  const test::TempFolder folder;
  test::write_file(folder / "p", "skip(" + repeated("M\1\2", 30'000) + "V" + line + "\nl.more");
  Tree tree;
  const SourcePtr file = file_source(folder / "p");
  const Unpickled pickle = unpickle(*file, 4, tree);
  const auto& items = pickle.root->get<Sequence>()->items;
  ASSERT_EQ(items.size(), 30'001);
  EXPECT_EQ(std::count(items.begin(), items.end(), items[0]), 30'000);
  EXPECT_EQ(*items.back()->get<String>(), line);
  EXPECT_EQ(pickle.end, file->size() - 4);
}

}  // namespace
}  // namespace statedict::detail
