file(GLOB launcher_sources CONFIGURE_DEPENDS *.c queue/*.c)
add_executable(vgpu-launch ${launcher_sources})
set_target_properties(vgpu-launch PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${VGPU_OUT})

# The shim's own code for notices and limits. The linker drops what the launcher does not call.
file(GLOB shared_sources CONFIGURE_DEPENDS ../src/base/problem.c ../src/settings/*.c ../src/ledger/*.c ../src/machine/*.c)
list(FILTER shared_sources EXCLUDE REGEX "settings/loaded\\.c$")
target_sources(vgpu-launch PRIVATE ${shared_sources})
target_compile_options(vgpu-launch PRIVATE -ffunction-sections -fdata-sections)
target_link_options(vgpu-launch PRIVATE LINKER:--gc-sections)
