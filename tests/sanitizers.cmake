# For tests/sanitize, which sets CONVJIT_SANITIZERS to Clang's list. It leaves NDEBUG out, so the IR is verified too.
add_compile_options(-fsanitize=${CONVJIT_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer -gline-tables-only)
add_link_options(-fsanitize=${CONVJIT_SANITIZERS})
add_compile_definitions(CONVJIT_SANITIZED _GLIBCXX_ASSERTIONS)
