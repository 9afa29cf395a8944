cmake_minimum_required(VERSION 3.22)
project(convjit_examples LANGUAGES C CXX)

if(NOT TARGET convjit::convjit)
  find_package(convjit REQUIRED)
endif()
find_package(Threads REQUIRED)

foreach(source classify.c embedding.c layer.cpp own_threads.cpp training.cpp)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE convjit::convjit Threads::Threads)
endforeach()
