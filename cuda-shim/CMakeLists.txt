cmake_minimum_required(VERSION 3.16)
project(vgpu C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_FLAGS_RELEASE "-O2 -g")
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow)
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)

option(VGPU_WERROR "Treat warnings as errors" $ENV{CI})
if(VGPU_WERROR)
  add_compile_options(-Werror)
endif()

option(VGPU_ASSERTIONS "Check the shim's invariants, as any build with sanitizers does")

set(VGPU_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")
if(VGPU_SANITIZE)
  add_compile_options(-fsanitize=${VGPU_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${VGPU_SANITIZE})
endif()

# What ships: libvgpu.so, simulator/ and repros/. A prebuild has the same layout.
set(VGPU_OUT ${PROJECT_BINARY_DIR}/out)

add_subdirectory(src)
add_subdirectory(launcher)
add_subdirectory(simulator)
add_subdirectory(workloads)
