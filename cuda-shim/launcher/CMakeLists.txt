add_executable(vgpu-launch launch.c closing_line.c held_files.c supervise.c)
set_target_properties(vgpu-launch PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${VGPU_OUT})

# The shim's own code for notices. The linker drops what the launcher does not call.
target_sources(vgpu-launch PRIVATE ../src/machine/folder.c ../src/machine/own.c ../src/machine/read.c ../src/base/problem.c
  ../src/settings/card_limits.c ../src/settings/environment.c ../src/settings/site.c ../src/settings/uuid.c)
target_compile_options(vgpu-launch PRIVATE -ffunction-sections -fdata-sections)
target_link_options(vgpu-launch PRIVATE LINKER:--gc-sections)
