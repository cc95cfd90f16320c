// Each command takes a plain struct, which main.cpp fills from the command line. It returns the
// exit status, or throws.
#pragma once

#include <optional>
#include <string>

#include "input.hpp"

namespace statedict::cli {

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

struct VerifyArguments {
  std::string file = {};
  InputArguments input = {};
};
int verify(const VerifyArguments& arguments);

}  // namespace statedict::cli
