// Each command takes a plain struct, which main.cpp fills from the command line. It returns the
// exit status, or throws.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "input.hpp"

namespace statedict::cli {

inline constexpr int kErrorStatus = 2;

struct InspectArguments {
  std::string file = {};
  InputArguments input = {};
  bool json = false;
  bool checksums = false;
  bool stats = false;
  bool all = false;
};
int inspect(const InspectArguments& arguments);

struct ShowArguments {
  std::string file = {};
  std::optional<std::string> name = {};
  InputArguments input = {};
  int digits = 4;
  bool all = false;
};
int show(const ShowArguments& arguments);

struct OutputArguments {
  std::string path = {};
  std::string format = {};
  std::string dtype = {};
  std::vector<std::string> keep_dtype = {};
  std::string config_from = {};
  std::string family = {};
  std::string outtype = {};
  std::string imatrix = {};
  std::uint64_t max_shard_size = 0;
  bool force = false;
  bool no_sync = false;
  bool sequential = false;
};

struct ConvertArguments {
  std::string file = {};
  InputArguments input = {};
  OutputArguments output = {};
};
int convert(const ConvertArguments& arguments);

struct AverageArguments {
  std::vector<std::string> files = {};
  std::string weights = {};  ///< With commas.
  InputArguments input = {};
  OutputArguments output = {};
};
int average(const AverageArguments& arguments);

struct PublishArguments {
  std::string file = {};
  InputArguments input = {};
  OutputArguments output = {};
  std::uint64_t version = 0;
  std::size_t whole_every = 20;
};
int publish(const PublishArguments& arguments);

struct RefitArguments {
  std::string graph = {};
  std::string old_weights = {};
  std::string new_weights = {};
  std::vector<std::string> keep = {};
  std::string recipe = {};
  InputArguments input = {};  ///< For both sets of weights.
  OutputArguments output = {};
};
int refit(const RefitArguments& arguments);

struct DigestArguments {
  std::vector<std::string> files = {};
  InputArguments input = {};
};
int digest(const DigestArguments& arguments);

struct DiffArguments {
  std::string actual = {};
  std::string expected = {};
  InputArguments input = {};
  InputArguments for_expected = {};  ///< Its key and its steps.
  std::optional<double> rtol = {};
  std::optional<double> atol = {};
  std::optional<double> norm = {};
  std::string html = {};
  bool sort = false;
  bool no_equal_nan = false;
  bool json = false;
  bool all = false;
};
int diff(const DiffArguments& arguments);

struct ScaffoldArguments {
  std::string file = {};
  InputArguments input = {};
  std::string name = "Model";
};
int scaffold(const ScaffoldArguments& arguments);

struct EmbedArguments {
  std::string file = {};
  InputArguments input = {};
  OutputArguments output = {.path = "."};
  std::string name = "weights";
  bool whole = false;
};
int embed(const EmbedArguments& arguments);

struct VerifyArguments {
  std::vector<std::string> files = {};
  InputArguments input = {};
  bool finite = false;
  bool json = false;
};
int verify(const VerifyArguments& arguments);

}  // namespace statedict::cli
