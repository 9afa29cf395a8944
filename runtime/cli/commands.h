// Each command prints its result and returns the exit status, or throws.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace cj::cli {

struct Request {
  std::string subject;  // a problem, the path of a list, or what to do with the cache
  std::string options;
  bool json = false;
  bool check = false;
  std::uint64_t seed = 1;
  std::vector<std::string> inputs, outputs;  // NAME=PATH
  std::string keys;                          // for every problem of a list
  std::size_t candidates = 1;
  double seconds = 0.1;
  std::string form = "schedule";
  bool every_pass = false;
  std::string library, folder;  // to generate
  std::vector<std::string> targets;
};

int run(const Request& request);
int bench(const Request& request);
int show(const Request& request);
int generate(const Request& request);
int info(const Request& request);
int cache(const Request& request);

}  // namespace cj::cli
