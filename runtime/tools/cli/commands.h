// Each command prints its result and returns the exit status, or throws.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/options/options.h"

namespace cj::cli {

struct Request {
  std::string subject;  // a problem, the path of a list, or what to do with the cache
  std::string options;
  bool json = false;
  bool check = false;
  std::uint64_t seed = 1;
  std::vector<std::string> inputs, outputs;  // NAME=PATH
  std::vector<std::string> shapes;           // NAME=SHAPE, for a model
  std::string keys;                          // for every problem of a list
  std::size_t candidates = 1;
  double seconds = 0.1;
  std::string form = "schedule";
  bool every_pass = false;
  std::string library, output;  // to generate or merge
  std::vector<std::string> targets, files;
  std::string records;         // the path of a file
  std::string cpu, processor;  // whose records to generate with
  double budget = 60;
  std::int64_t shard = 0, shards = 1;
  std::string only;  // the one problem of a list to tune
  bool again = false, dry_run = false;
  std::string report;
  std::string driver;  // benchdnn's
};

std::shared_ptr<const Records> read_records(const Request& request);
/// Prints notes on those that do not suit the options.
Options with_records(Options options, const Request& request);

int run(const Request& request);
int bench(const Request& request);
int show(const Request& request);
int generate(const Request& request);
int tune_list(const Request& request);
int merge_records(const Request& request);
int list_records(const Request& request);
int import_list(const Request& request);
int info(const Request& request);
int cache(const Request& request);

}  // namespace cj::cli
