#include "runtime/tools/aot/archive.h"

#include "compiler/support/error.h"

namespace cj::aot {
namespace {

std::string entry(const std::string& name, const std::string& contents) {
  return fmt::format("{:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n{}{}", name + '/', 0, 0, 0, 644, contents.size(), contents,
                     contents.size() % 2 == 0 ? "" : "\n");
}

std::string big_endian(size_t number) {
  if (number >> 32 != 0) fail(Fault::unsupported, "the library would be larger than 4 GiB; split the list");
  return {static_cast<char>(number >> 24), static_cast<char>(number >> 16), static_cast<char>(number >> 8),
          static_cast<char>(number)};
}

}  // namespace

std::string archive(const std::vector<Member>& members) {
  std::string objects, names;
  std::vector<size_t> places;  // by symbol, among the objects
  for (size_t i = 0; i < members.size(); ++i) {
    for (const std::string& symbol : members[i].symbols) {
      places.push_back(objects.size());
      names += symbol + '\0';
    }
    objects += entry(fmt::format("{}.o", i), members[i].object);
  }
  const auto start = [&](size_t first_object) {
    std::string index = big_endian(places.size());
    for (const size_t place : places) index += big_endian(first_object + place);
    return "!<arch>\n" + entry("", index + names);
  };
  return start(start(0).size()) + objects;
}

}  // namespace cj::aot
