# Downloads a library that the build needs, as an archive of a known hash.
set(CONVJIT_DEBIAN_MIRRORS https://deb.debian.org/debian https://archive.debian.org/debian CACHE STRING
  "Where the sources of missing libraries are downloaded from")
set(CONVJIT_CONDA_MIRRORS https://conda.anaconda.org/conda-forge CACHE STRING
  "Where ONNX Runtime's headers are downloaded from")

function(convjit_download_archive archive hash path mirrors)
  foreach(mirror IN LISTS mirrors)
    message(STATUS "Downloading ${mirror}/${path}")
    # EXPECTED_HASH would make any failure fatal, and hide the message that says what to install.
    file(DOWNLOAD "${mirror}/${path}" "${archive}" STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 30)
    file(SHA256 "${archive}" found)
    if(found STREQUAL hash)
      return()
    endif()
    list(GET status 1 cause)
    if(status MATCHES "^0;")
      set(cause "its hash is wrong")
    endif()
    message(NOTICE "Cannot download ${mirror}/${path}: ${cause}")
    file(REMOVE "${archive}")
  endforeach()
endfunction()

# Sets `result` to the folder that holds `header`, unless the download fails. Packages ship the licence that it keeps.
function(convjit_download result name header hash path mirrors)
  set(folder "${PROJECT_BINARY_DIR}/downloads/${name}-${hash}")
  if(NOT EXISTS "${folder}")
    set(partial "${PROJECT_BINARY_DIR}/downloads/partial")
    file(REMOVE_RECURSE "${partial}")
    convjit_download_archive("${partial}/archive" ${hash} ${path} "${mirrors}")
    if(NOT EXISTS "${partial}/archive")
      return()
    endif()
    file(ARCHIVE_EXTRACT INPUT "${partial}/archive" DESTINATION "${partial}")
    file(GLOB inner_archives "${partial}/*.tar.zst")  # as in a conda package
    foreach(inner IN LISTS inner_archives)
      file(ARCHIVE_EXTRACT INPUT "${inner}" DESTINATION "${partial}/inner")
    endforeach()
    file(RENAME "${partial}" "${folder}")
  endif()
  file(GLOB licenses "${folder}/*/LICENSE" "${folder}/*/LICENSE.*" "${folder}/*/COPYRIGHT" "${folder}/inner/info/licenses/LICENSE")
  file(COPY ${licenses} DESTINATION "${PROJECT_BINARY_DIR}/licenses/${name}")
  file(GLOB tops LIST_DIRECTORIES ON "${folder}/*")
  find_path(convjit_downloaded "${header}" PATHS ${tops} PATH_SUFFIXES include include/onnxruntime/core/session
    NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE REQUIRED)
  set(${result} "${convjit_downloaded}" PARENT_SCOPE)
endfunction()
