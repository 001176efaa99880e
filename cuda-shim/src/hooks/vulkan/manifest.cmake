# The layer's manifest, from one template: a file beside libvgpu.so, and a format string for a library that is alone.
set(LIBRARY_PATH ../../libvgpu.so)
configure_file(${CMAKE_CURRENT_LIST_DIR}/manifest.json.in ${VGPU_OUT}/vulkan/implicit_layer.d/vgpu.json @ONLY)

file(READ ${CMAKE_CURRENT_LIST_DIR}/manifest.json.in text)
string(REPLACE "@LIBRARY_PATH@" "%s" text "${text}")
string(REPLACE "\"" "\\\"" text "${text}")
string(REPLACE "\n" "\\n" text "${text}")
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/generated/manifest_format.h CONTENT "#define MANIFEST_FORMAT \"${text}\"\n")
include_directories(${PROJECT_BINARY_DIR}/generated)
