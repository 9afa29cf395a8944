#include "runtime/records/json_fields.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace cj {

class JsonFields::Reader final : public nlohmann::json::json_sax_t {
 public:
  explicit Reader(JsonFields& fields) : fields_(fields) {}

  bool null() override { return next(); }
  bool boolean(bool) override { return next(); }
  bool binary(binary_t&) override { return next(); }
  bool number_integer(number_integer_t number) override { return keep(static_cast<double>(number)); }
  bool number_unsigned(number_unsigned_t number) override { return keep(static_cast<double>(number)); }
  bool number_float(number_float_t number, const string_t&) override { return keep(number); }
  bool string(string_t& text) override { return keep(std::move(text)); }
  bool start_object(std::size_t) override { return open(); }
  bool start_array(std::size_t) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }
  bool key(string_t& text) override {
    levels_.back().key = text.substr(0, longest_key);
    return true;
  }
  bool parse_error(std::size_t, const std::string&, const nlohmann::json::exception&) override { return false; }

 private:
  // Ours are within these, and they keep the paths of any other short.
  static constexpr size_t deepest = 8, longest_key = 64;

  struct Level {
    std::string key;  // empty in an array
    int count = 0;
  };

  bool open() {
    levels_.emplace_back();
    return true;
  }
  bool close() {
    levels_.pop_back();
    return next();
  }
  bool next() {
    if (!levels_.empty()) ++levels_.back().count;
    return true;
  }
  bool keep(std::variant<std::string, double> value) {
    if (levels_.size() > deepest) return next();
    std::string path;
    for (const Level& level : levels_) path += '/' + (level.key.empty() ? std::to_string(level.count) : level.key);
    fields_.values_.insert_or_assign(path, std::move(value));
    return next();
  }

  JsonFields& fields_;
  std::vector<Level> levels_;
};

JsonFields::JsonFields(std::string_view document) {
  Reader reader(*this);
  if (!nlohmann::json::sax_parse(document, &reader)) throw MalformedJson("it is not JSON");
}

template <class Kind>
const Kind& JsonFields::get(const std::string& path) const {
  const auto found = values_.find(path);
  if (found == values_.end() || !std::holds_alternative<Kind>(found->second)) throw MalformedJson("it lacks " + path);
  return std::get<Kind>(found->second);
}

const std::string& JsonFields::text(const std::string& path) const { return get<std::string>(path); }

double JsonFields::number(const std::string& path) const { return get<double>(path); }

std::int64_t JsonFields::integer(const std::string& path) const {
  const double value = number(path);
  if (std::trunc(value) != value || std::abs(value) > 0x1p53) throw MalformedJson(path + " is not an integer");
  return static_cast<std::int64_t>(value);
}

std::string spell_json(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string spell_json(double number) { return nlohmann::json(number).dump(); }

}  // namespace cj
