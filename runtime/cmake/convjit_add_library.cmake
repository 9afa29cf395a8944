# convjit_add_library(NAME PROBLEMS list.txt TARGETS avx2 ... [CPU name] [THREADS n] [SET key=value ...]
#                     [DB tuning.jsonl] [PROCESSOR name])
#
# In place of PROBLEMS it takes MODEL net.onnx [SHAPES input=1x3x224x224 ...].
# Makes `convjit aot` a step of the build. What links NAME can include NAME.h. A build for another architecture
# sets CONVJIT_COMMAND to a convjit that its host can run.
function(convjit_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PROBLEMS;MODEL;CPU;THREADS;DB;PROCESSOR" "TARGETS;SET;SHAPES")
  if(DEFINED arg_MODEL AND NOT DEFINED arg_PROBLEMS)
    set(arg_PROBLEMS "${arg_MODEL}")
    unset(arg_MODEL)
  endif()
  if(DEFINED arg_UNPARSED_ARGUMENTS OR DEFINED arg_MODEL OR NOT DEFINED arg_PROBLEMS OR NOT DEFINED arg_TARGETS)
    message(FATAL_ERROR
      "usage: convjit_add_library(NAME PROBLEMS list.txt TARGETS avx2 ... [CPU name] [THREADS n] [SET key=value ...] "
      "[DB tuning.jsonl] [PROCESSOR name]), or with MODEL net.onnx [SHAPES input=1x3x224x224 ...] in place of PROBLEMS")
  endif()
  set(command convjit::command)
  if(CONVJIT_COMMAND)
    set(command "${CONVJIT_COMMAND}")
  endif()
  cmake_path(ABSOLUTE_PATH arg_PROBLEMS)
  if(DEFINED arg_DB)
    cmake_path(ABSOLUTE_PATH arg_DB)
  endif()
  list(JOIN arg_TARGETS "," targets)
  list(JOIN arg_SET " " arg_SET)
  set(flags "")
  foreach(key CPU THREADS SET DB PROCESSOR)
    string(TOLOWER ${key} flag)
    if(NOT "${arg_${key}}" STREQUAL "")
      list(APPEND flags --${flag} "${arg_${key}}")
    endif()
  endforeach()
  foreach(shape IN LISTS arg_SHAPES)
    list(APPEND flags --shape "${shape}")
  endforeach()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}_generated")
  add_custom_command(
    OUTPUT "${folder}/${name}.h" "${folder}/lib${name}.a"
    COMMAND ${command} aot "${arg_PROBLEMS}" --name ${name} --target ${targets} ${flags} -o "${folder}"
    DEPENDS "${arg_PROBLEMS}" ${arg_DB} ${command}
    VERBATIM)
  add_library(${name} INTERFACE "${folder}/${name}.h" "${folder}/lib${name}.a")
  target_include_directories(${name} INTERFACE "${folder}")
  target_link_libraries(${name} INTERFACE "${folder}/lib${name}.a")
endfunction()
