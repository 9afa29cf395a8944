#pragma once

#include <functional>
#include <optional>

#include "runtime/tools/import/primitive.h"

namespace cj::importing {

/// Whether an attribute leaves the meaning of a primitive as it is.
inline bool is_harmless(std::string_view attribute) {
  return attribute == "attr-scratchpad" || attribute == "attr-fpmath" || attribute == "attr-deterministic" ||
         attribute == "attr-acc-mode";
}

inline bool is_quantization(std::string_view attribute) {
  return attribute == "attr-scales" || attribute == "attr-oscale" || attribute == "attr-zero-points";
}

// What these throw names something to skip.

/// Nothing for a line of a log that is not an execution.
std::optional<Primitive> read_log_line(std::string_view line);
bool is_log(std::string_view text);

/// The words of a benchdnn file: options, which hold until they are changed, and shapes.
class BatchReader {
 public:
  explicit BatchReader(std::string_view driver) : driver_(driver) {}

  struct Case {
    std::string name;
    int repeats = 1;
    std::vector<Primitive> primitives;  // one for each combination of the options' values
  };
  Case read(std::string_view word);

 private:
  void set(std::string_view option);

  std::string driver_;
  std::vector<std::pair<std::string, std::string>> options_;
};

}  // namespace cj::importing
