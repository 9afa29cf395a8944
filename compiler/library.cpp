#include "compiler/library.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>

namespace cj {

std::string environment(const char* variable) {
  // A privileged program must not load what its user names.
  const char* value = secure_getenv(variable);
  return value ? value : "";
}

Library::Library(const char* title, const char* variable, const std::vector<std::string>& files, std::string advice,
                 bool apart)
    : title_(title), advice_(std::move(advice)) {
  const std::string named = environment(variable);
  std::string first_cause;
  for (const std::string& file : named.empty() ? files : std::vector{named}) {
    handle_ = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | (apart ? RTLD_DEEPBIND : 0));
    if (handle_) return;
    if (first_cause.empty()) first_cause = dlerror();
  }
  reject(fmt::format("cannot be loaded{}{} ({})", named.empty() ? "" : " from ", named.empty() ? "" : variable,
                     first_cause));
}

void* Library::find(const char* symbol) const { return dlsym(handle_, symbol); }

std::string Library::path() const {
  const link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
}

void Library::reject(std::string_view cause) const { fail(Fault::unsupported, "{} {}; {}", title_, cause, advice_); }

}  // namespace cj
