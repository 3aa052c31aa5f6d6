cmake_minimum_required(VERSION 3.18)
project(demfi_y4m CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(nlohmann_json REQUIRED)
# Microsoft's archives and conda-forge's package put the headers in different folders.
find_path(ORT_INCLUDE onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
find_library(ORT_LIBRARY onnxruntime REQUIRED)

add_executable(demfi_y4m main.cpp)
target_compile_features(demfi_y4m PRIVATE cxx_std_17)
target_include_directories(demfi_y4m SYSTEM PRIVATE ${ORT_INCLUDE})
# conda-forge's library needs the libstdc++ that lies beside it, which may be newer than the compiler's.
get_filename_component(ORT_FOLDER ${ORT_LIBRARY} DIRECTORY)
target_link_directories(demfi_y4m PRIVATE ${ORT_FOLDER})
target_link_libraries(demfi_y4m PRIVATE ${ORT_LIBRARY} nlohmann_json::nlohmann_json)
