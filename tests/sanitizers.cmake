# For tests/sanitize, which sets CONVJIT_SANITIZERS to Clang's list. It leaves NDEBUG out, so the IR is verified too.
add_compile_options(-fsanitize=${CONVJIT_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer -gline-tables-only)
add_link_options(-fsanitize=${CONVJIT_SANITIZERS})
add_compile_definitions(CONVJIT_SANITIZED _GLIBCXX_ASSERTIONS)

# Reading these again for each file would take most of the build's time.
function(precompile_common_headers)
  set(common <algorithm> <cmath> <filesystem> <functional> <map> <memory> <mutex> <optional> <set> <span> <string>
    <variant> <vector> <fmt/format.h>)
  target_precompile_headers(convjit_core PRIVATE ${common})
  target_precompile_headers(convjit_cli PRIVATE ${common})
  list(APPEND common <gmock/gmock.h>)
  list(TRANSFORM common REPLACE "<(.*)>" "$<$<COMPILE_LANGUAGE:CXX>:<\\1$<ANGLE-R>>")
  target_precompile_headers(convjit_tests PRIVATE ${common})
endfunction()
cmake_language(DEFER CALL precompile_common_headers)
