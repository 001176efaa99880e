add_executable(load main.c)
target_link_libraries(load PRIVATE bench-kit)
set_target_properties(load PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${VGPU_OUT}/repros)
