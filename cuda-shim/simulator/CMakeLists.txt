find_package(Threads REQUIRED)
set(out ${VGPU_OUT}/simulator)
# The exports take the parameters of the real ones, needed or not.
add_compile_options(-Wno-unused-parameter -ftls-model=initial-exec)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  add_compile_options(-mcx16)
endif()

foreach(part machine cuda nvml simctl)
  file(GLOB sources CONFIGURE_DEPENDS ${part}/*.c)
  add_library(simulator-${part} OBJECT ${sources})
endforeach()

# The keeper thread runs a library's code for as long as the process lives, hence nodelete.
function(stand_in target name folder part)
  add_library(${target} SHARED $<TARGET_OBJECTS:simulator-machine> $<TARGET_OBJECTS:simulator-${part}>)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${folder})
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic,-z,nodelete ${ARGN})
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endfunction()

stand_in(simulated-nvml nvidia-ml ${out} nvml)
stand_in(simulated-cuda cuda ${out} cuda)
stand_in(simulated-old-cuda cuda ${out}/old cuda LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/old/exports.map)
target_sources(simulated-old-cuda PRIVATE old/version.c)

add_library(simulated-copies SHARED copies/refuse.c)
set_target_properties(simulated-copies PROPERTIES OUTPUT_NAME cuda LIBRARY_OUTPUT_DIRECTORY ${out}/copies SKIP_BUILD_RPATH ON)
target_link_libraries(simulated-copies PRIVATE -Wl,--no-as-needed simulated-cuda)

add_executable(simctl $<TARGET_OBJECTS:simulator-machine> $<TARGET_OBJECTS:simulator-simctl>)
set_target_properties(simctl PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${out})
target_link_libraries(simctl PRIVATE Threads::Threads)

add_library(vulkan-on-card MODULE vulkan/on_card.c)
set_target_properties(vulkan-on-card PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${out})
target_link_libraries(vulkan-on-card PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
configure_file(vulkan/on_card.json ${out}/vulkan-on-card.json COPYONLY)
