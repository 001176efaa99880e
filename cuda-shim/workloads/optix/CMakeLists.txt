# The whole workload but its command line, for other workloads to link: see pressure.h.
add_library(optix-pressure STATIC session.c denoiser.c replay.c pressure.c)
target_link_libraries(optix-pressure PUBLIC dl pthread)

add_executable(optix main.c)
target_link_libraries(optix PRIVATE optix-pressure)
set_target_properties(optix PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${VGPU_OUT}/repros)
