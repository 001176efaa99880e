add_executable(walk main.c judge.c)
target_link_libraries(walk PRIVATE holdings)
set_target_properties(walk PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${VGPU_OUT}/repros)
