add_executable(agent agent.c)
target_link_libraries(agent PRIVATE dl pthread)
set_target_properties(agent PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${VGPU_OUT}/repros)

# Empty libraries that only lend their names to agent-linked.so, so that it links with no driver at hand.
file(GENERATE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/empty.c CONTENT "typedef int empty;\n")
add_library(agent-linked MODULE linked.c)
target_link_options(agent-linked PRIVATE -Wl,--no-as-needed)
foreach(name cuda nvidia-ml)
  add_library(agent-needs-${name} SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
  set_target_properties(agent-needs-${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1)
  target_link_libraries(agent-linked PRIVATE agent-needs-${name})
endforeach()
set_target_properties(agent-linked PROPERTIES PREFIX "" SKIP_BUILD_RPATH ON LIBRARY_OUTPUT_DIRECTORY ${VGPU_OUT}/repros)
