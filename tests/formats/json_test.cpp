#include <gtest/gtest.h>

#include <string>

#include "formats/json_tree.hpp"
#include "formats/json_writer.hpp"
#include "support/errors.hpp"

namespace statedict::test {
namespace {

using detail::JsonWriter;

std::string rewritten(std::string_view text) {
  detail::Tree tree;
  return detail::json_text_of(*detail::parse_json_tree(text, tree));
}

TEST(Json, KeepsAllThatPythonWrites) {
  const std::string text = R"({
  "limits": [
    NaN,
    -Infinity,
    1e-08,
    0.1,
    -1000000000000000000000000000000,
    18446744073709551615
  ],
  "path": "/home/jos\udce9",
  "empty": {},
  "none": null
}
)";
  EXPECT_EQ(rewritten(text), text);
  EXPECT_EQ(rewritten(R"({"a": 1, "b": true, "a": 2})"), "{\n  \"a\": 2,\n  \"b\": true\n}\n");
}

TEST(Json, ReadsWhatEditorsSave) {
  const std::string expected = "[\n  \"\xc3\xa9\"\n]\n";
  EXPECT_EQ(rewritten("\xef\xbb\xbf[\r\n\"\xc3\xa9\"]"), expected);
  EXPECT_EQ(rewritten(std::string_view("\xff\xfe[\0\"\0\xe9\0\"\0]\0", 12)), expected);
  EXPECT_EQ(rewritten(std::string_view("\0[\0\"\0\xe9\0\"\0]", 10)), expected);
}

TEST(Json, NamesThePlaceOfASlip) {
  EXPECT_ERROR(rewritten("{\n  \"a\": 1,\n  \"b\": True\n}"), corrupt, "line 3, column 8");
  EXPECT_ERROR(rewritten("[1,\n]"), corrupt, "line 2, column 1");
  EXPECT_ERROR(rewritten("[\n\"caf\xe9 au lait\"]"), corrupt, "line 2", "encoding");
  EXPECT_ERROR(rewritten("[NInf]"), corrupt, "line 1");
  EXPECT_ERROR(rewritten(std::string_view("{}\0{}", 5)), corrupt, "line 1");
  EXPECT_ERROR(rewritten(""), corrupt, "empty");
  EXPECT_ERROR(rewritten(std::string(100'000, '[')), limit, "depth");
}

TEST(Json, IsWrittenInEachStyle) {
  const auto written = [](JsonWriter::Style style) {
    JsonWriter json(style);
    json.begin_object().key("a").begin_array().begin_array().integer(1).text("\"");
    return json.end().end().end().str();
  };
  EXPECT_EQ(written(JsonWriter::Style::compact), R"({"a":[[1,"\""]]})");
  EXPECT_EQ(written(JsonWriter::Style::listing), "{\n  \"a\": [\n    [1, \"\\\"\"]\n  ]\n}\n");
}

}  // namespace
}  // namespace statedict::test
