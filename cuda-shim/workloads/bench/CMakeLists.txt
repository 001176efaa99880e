# The driver and the kernels, which repros/load uses too.
add_library(bench-kit STATIC driver.c kernels.c options.c)
target_link_libraries(bench-kit PUBLIC dl pthread)

add_executable(bench main.c calls.c crowd.c footprint.c hold.c memory.c probe.c timing.c unseen.c)
target_link_libraries(bench PRIVATE bench-kit)
set_target_properties(bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${VGPU_OUT}/repros)
