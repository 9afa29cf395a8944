// From oneDNN's ways of writing a problem to ours.
#pragma once

#include "runtime/tools/lists/problem_list.h"

namespace cj::importing {

struct Imported {
  struct Skipped {
    std::string what;
    int line, count;  // the first, and how many are alike
  };
  std::vector<ListedProblem> problems;
  std::vector<Skipped> skipped;
};

/// `text` is an ONEDNN_VERBOSE log, or else a benchdnn file, whose `driver` is conv, deconv, pool, or empty to go by
/// each shape. Every problem gets `keys`.
Imported convert(std::string_view text, std::string_view source, std::string_view driver, std::string_view keys);

}  // namespace cj::importing
