// convjit as other projects get it. Each is built outside the checkout, from a copy of the examples.
#include "runtime/host/files.h"
#include "templates/problem/fields.h"
#include "tests/scratch_folder.h"
#include "tests/shell.h"
#include "tests/support.h"

namespace cj::test {
namespace {

using ::testing::Not;

class Package : public ::testing::Test {
 protected:
  Package() {
    std::filesystem::copy(SOURCE_DIR "/examples", path("examples"), std::filesystem::copy_options::recursive);
  }

  std::string path(const std::string& name) const { return folder_.path / name; }
  Outcome attempt(const std::string& command) const {
    return shell(fmt::format("cd '{}' && ({}) 2>&1", path(""), command));
  }
  std::string run(const std::string& command) const {
    const Outcome outcome = attempt(command);
    EXPECT_EQ(outcome.status, 0) << command << '\n' << outcome.output;
    return outcome.output;
  }

  /// And then moves it, to a folder with a space in its name.
  void install(const std::string& build) const {
    run("cmake --install '" + build + "' --prefix first && mv first 'a prefix'");
  }
  void build_project(const std::string& source, const std::string& build) const {
    run(fmt::format(
        "cmake -S {0} -B {1} -DCMAKE_PREFIX_PATH=\"$PWD/a prefix\" -DCMAKE_BUILD_TYPE=Release && cmake --build {1}",
        source, build));
  }
  void expect_pkg_config_to_work() const {
    EXPECT_THAT(run("ln -s 'a prefix' prefix && export PKG_CONFIG_PATH=$(echo prefix/lib*/pkgconfig) && "
                    "cc examples/embedding.c $(pkg-config --cflags --libs convjit) && "
                    "LD_LIBRARY_PATH=$(pkg-config --variable=libdir convjit) ./a.out"),
                HasSubstr("is 32.5"));
  }

 private:
  ScratchFolder folder_;
};

TEST_F(Package, TheExamplesRunAgainstAnInstalledCopy) {
  install(BUILD_DIR);
  EXPECT_EQ(attempt("grep -rlI -e '" SOURCE_DIR "' -e \"$PWD/first\" 'a prefix'").output, "");
  build_project("examples", "built");
  EXPECT_THAT(run("ldd built/layer"), HasSubstr("libconvjit.so.0 => " + path("a prefix")));
  EXPECT_THAT(run("built/embedding"), HasSubstr("is 32.5"));
  EXPECT_THAT(run("built/layer"), HasSubstr("is 128"));
  EXPECT_THAT(run("built/own_threads"), HasSubstr("is 7, from 3 tasks"));
  const std::string training = run("built/training");
  const std::vector<std::string_view> words = split_words(training);
  EXPECT_LT(std::stod(std::string(words.at(1))), 0.6);
  EXPECT_GT(std::stod(std::string(words.at(79))), 0.95);
  EXPECT_THAT(training, ::testing::EndsWith("allocations after the first step: 0\n"));
  expect_pkg_config_to_work();
}

TEST_F(Package, GenerationIsAStepOfTheBuild) {
  install(BUILD_DIR);
  build_project("examples/aot", "built");
  EXPECT_THAT(run("built/edges"),
              HasSubstr(fmt::format("with {}: 4.0 to the right, 0.0 downward", name_of(host().best))));
  EXPECT_THAT(run("ldd built/edges"), Not(::testing::ContainsRegex("convjit|libm\\.|stdc")));
  EXPECT_THAT(run("sed -i s/relu/tanh/ examples/aot/layers.txt && cmake --build built && built/edges"),
              HasSubstr("1.0 to the right"));
}

TEST_F(Package, CPackMakesADebAndATarball) {
  run("cpack --config '" BUILD_DIR "/CPackConfig.cmake' -B packages");
  EXPECT_THAT(run("dpkg-deb --field packages/*.deb Depends"),
              ::testing::AllOf(HasSubstr("libfmt"), Not(HasSubstr("llvm"))));
  EXPECT_THAT(run("dpkg-deb --contents packages/*.deb"), HasSubstr("./usr/include/convjit/convjit.h"));
  EXPECT_THAT(run("tar xf packages/*.tar.gz && convjit-*/bin/convjit run reorder input=1x2x3 --check"),
              HasSubstr("passed"));
  EXPECT_LT(std::stoll(run("cat convjit-*/lib*/libconvjit.so | wc -c")), 4'000'000);
}

TEST_F(Package, ADownloadThatFailsNamesItsCauseAndTheOneCommand) {
  run("mkdir -p tampered/pool/main/f/fmtlib && echo other > tampered/pool/main/f/fmtlib/fmtlib_10.1.1+ds1.orig.tar.gz");
  const Outcome outcome = attempt("cmake -S '" SOURCE_DIR
                                  "' -B built -DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON "
                                  "-DCONVJIT_DEBIAN_MIRRORS=\"file://$PWD/absent;file://$PWD/tampered\"");
  EXPECT_NE(outcome.status, 0);
  EXPECT_THAT(outcome.output, ::testing::AllOf(::testing::ContainsRegex("Cannot download [^\n]*/absent/"),
                                               HasSubstr("its hash is wrong"), HasSubstr("apt install libfmt-dev\n")));
}

TEST_F(Package, DownloadsCanBeForbidden) {
  EXPECT_THAT(
      attempt("cmake -S '" SOURCE_DIR "' -B built -DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON -DCONVJIT_DOWNLOAD=none").output,
      ::testing::AllOf(HasSubstr("apt install libfmt-dev\n"), Not(HasSubstr("Downloading"))));
}

TEST_F(Package, AMachineWithOnlyACompilerGetsTheLibraries) {
  run("cmake -S '" SOURCE_DIR
      "' -B built -DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON -DCMAKE_FIND_ROOT_PATH=/absent "
      "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY");
  EXPECT_EQ(run("ls built/licenses | xargs"), "cli11 fmt nlohmann-json protozero xbyak xxhash\n");
  EXPECT_THAT(run("grep 'command.*x86/emit.cpp' built/compile_commands.json"), HasSubstr("/downloads/xbyak-"));
}

// Only the full suite builds it, since that takes minutes.
TEST_F(Package, FetchContentAddsNoTestsAndNoFlags) {
  run("mkdir origin && cd origin && for part in CMakeLists.txt README.md CHANGELOG.md docs compiler templates runtime "
      "tests; do cp "
      "-r '" SOURCE_DIR
      "'/$part .; done && git init -q -b main && git add . && git -c user.name=test -c user.email=test@localhost "
      "commit -qm all");
  write_file(path("CMakeLists.txt"), R"(cmake_minimum_required(VERSION 3.22)
project(user LANGUAGES C CXX)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
include(FetchContent)
FetchContent_Declare(convjit GIT_REPOSITORY file://${PROJECT_SOURCE_DIR}/origin GIT_TAG main)
FetchContent_MakeAvailable(convjit)
add_subdirectory(examples)
add_subdirectory(examples/aot)
)");
  run("cmake -S . -B built -DBUILD_SHARED_LIBS=OFF -DCONVJIT_INSTALL=ON");
  EXPECT_THAT(run("grep 'command.*examples/layer' built/compile_commands.json"),
              Not(::testing::ContainsRegex(" -(W|O|f)")));
  EXPECT_THAT(run("cat built/compile_commands.json"), Not(HasSubstr("/tests/")));
  EXPECT_THAT(run("grep CMAKE_BUILD_TYPE: built/CMakeCache.txt"), ::testing::EndsWith("=\n"));
  if (cases(0, 1) == 0) return;

  EXPECT_THAT(run("cmake --build built -j2 && built/examples/embedding && built/examples/aot/edges"),
              ::testing::AllOf(HasSubstr("is 32.5"), HasSubstr("4.0 to the right")));
  install("built");
  build_project("examples", "static");
  EXPECT_THAT(run("static/embedding && ldd static/embedding"),
              ::testing::AllOf(HasSubstr("is 32.5"), Not(HasSubstr("libconvjit"))));
  expect_pkg_config_to_work();
}

TEST_F(Package, AProjectWithOnlyCCanAddIt) {
  write_file(path("CMakeLists.txt"),
             "cmake_minimum_required(VERSION 3.22)\nproject(user C)\nadd_subdirectory(\"" SOURCE_DIR
             "\" convjit)\n"
             "add_executable(app examples/embedding.c)\ntarget_link_libraries(app PRIVATE convjit::convjit)\n");
  run("cmake -S . -B built");
}

TEST_F(Package, WhatDependsOnTheHostCompilesForAArch64) {
  for (const char* file : {"target/cpu.cpp", "executable/executable.cpp", "x86/emit.cpp"})
    run(fmt::format("aarch64-linux-gnu-g++ -std=c++20 -fsyntax-only -I'{0}' -idirafter /usr/include '{0}/compiler/{1}'",
                    SOURCE_DIR, file));
}

}  // namespace
}  // namespace cj::test
