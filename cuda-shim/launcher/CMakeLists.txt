add_executable(vgpu-launch launch.c closing_line.c held_files.c supervise.c)
set_target_properties(vgpu-launch PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${VGPU_OUT})
