# The native programs behind repro, bench and the tests. Each folder but common/ is one.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${VGPU_OUT}/repros)

file(GLOB sources CONFIGURE_DEPENDS common/*.c)
add_library(workloads-common STATIC ${sources} ../src/settings/uuid.c)
target_link_libraries(workloads-common PUBLIC dl pthread)

foreach(workload agent bench churn load optix rtx walk)
  file(GLOB sources CONFIGURE_DEPENDS ${workload}/*.c)
  list(FILTER sources EXCLUDE REGEX "agent/linked\\.c$")
  add_executable(${workload} ${sources})
  target_link_libraries(${workload} PRIVATE workloads-common)
endforeach()

# The scene runs the denoisers too.
target_sources(rtx PRIVATE optix/denoiser.c optix/pressure.c optix/replay.c optix/session.c)

# Empty libraries that only lend their names to agent-linked.so, so that it links with no driver at hand.
file(GENERATE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/empty.c CONTENT "typedef int empty;\n")
add_library(agent-linked MODULE agent/linked.c)
target_link_options(agent-linked PRIVATE -Wl,--no-as-needed)
foreach(name cuda nvidia-ml)
  add_library(agent-needs-${name} SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
  set_target_properties(agent-needs-${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1)
  target_link_libraries(agent-linked PRIVATE agent-needs-${name})
endforeach()
set_target_properties(agent-linked PROPERTIES PREFIX "" SKIP_BUILD_RPATH ON LIBRARY_OUTPUT_DIRECTORY ${VGPU_OUT}/repros)
