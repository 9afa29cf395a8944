#pragma once

#include <sys/wait.h>

#include <cstdio>
#include <string>

namespace cj::test {

struct Outcome {
  int status;
  std::string output;
};

inline Outcome shell(const std::string& command) {
  std::FILE* pipe = popen(command.c_str(), "r");
  std::string output;
  for (int byte = std::fgetc(pipe); byte != EOF; byte = std::fgetc(pipe)) output += static_cast<char>(byte);
  const int status = pclose(pipe);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, output};
}

}  // namespace cj::test
