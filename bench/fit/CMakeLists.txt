add_library(convjit_fitting STATIC fitter.cpp layers.cpp survey.cpp timings.cpp)
target_link_libraries(convjit_fitting PUBLIC convjit_tools)

add_executable(convjit_fit main.cpp ../workload.cpp)
target_link_libraries(convjit_fit PRIVATE convjit_fitting)
target_compile_definitions(convjit_fit PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
