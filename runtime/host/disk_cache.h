// Compiled code that outlasts the process. An entry is one file, checksummed and published by a rename, so
// there is no lock. Whatever goes wrong with it is a miss.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace cj {

class DiskCache {
 public:
  static constexpr std::uintmax_t default_limit = std::uintmax_t{256} << 20;
  /// The first says what the entry is for.
  using Fields = std::vector<std::string>;

  /// As the environment says. With no place to use, it keeps nothing.
  static DiskCache from_environment();
  DiskCache(std::filesystem::path folder, std::uintmax_t limit) : folder_(std::move(folder)), limit_(limit) {}

  const std::filesystem::path& folder() const { return folder_; }
  std::uintmax_t limit() const { return limit_; }

  /// Why the folder counts as absent, if it does: someone else could put code in it.
  std::string objection() const;

  std::optional<Fields> find(std::string_view key) const;
  /// Then drops the entries that were used longest ago, until the rest fit the limit.
  void store(std::string_view key, const Fields& fields) const;

  struct File {
    std::filesystem::path path;
    std::uintmax_t bytes;
    std::filesystem::file_time_type used;
  };
  /// Entries and unfinished ones, the latest first. Other files in the folder are left alone.
  std::vector<File> files() const;
  static std::optional<Fields> read(const std::filesystem::path& path);

 private:
  std::filesystem::path path_of(std::string_view key) const;

  std::filesystem::path folder_;
  std::uintmax_t limit_;
};

/// 32 hexadecimal digits.
std::string digest(std::string_view bytes);

}  // namespace cj
