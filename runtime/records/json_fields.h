// JSON for the library, which cannot hold a tree of it: nlohmann's allocates in its destructor, and so ends the
// process when memory runs out.
#pragma once

#include <map>
#include <string>
#include <variant>

#include "compiler/support/error.h"

namespace cj {

struct MalformedJson : Error {
  explicit MalformedJson(const std::string& message) : Error(Fault::invalid, message) {}
};

/// The texts and numbers of a document by their paths, as in `/results/0/cause`. Every fault is a MalformedJson.
class JsonFields {
 public:
  explicit JsonFields(std::string_view document);

  bool contains(const std::string& path) const { return values_.contains(path); }
  const std::string& text(const std::string& path) const;
  double number(const std::string& path) const;
  std::int64_t integer(const std::string& path) const;

 private:
  class Reader;
  template <class Kind>
  const Kind& get(const std::string& path) const;

  std::map<std::string, std::variant<std::string, double>> values_;
};

std::string spell_json(const std::string& text);
std::string spell_json(double number);

}  // namespace cj
