add_executable(rtx main.c report.c gpu.c resources.c targets.c structures.c sharing.c scene.c probe.c cost.c
  ../../src/settings/uuid.c)
target_link_libraries(rtx PRIVATE optix-pressure dl)
set_target_properties(rtx PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${VGPU_OUT}/repros)

# Part of the simulator, for any Vulkan program: see on_card.c.
add_library(vulkan-on-card MODULE on_card.c ../../src/base/map.c)
target_link_libraries(vulkan-on-card PRIVATE dl pthread)
set_target_properties(vulkan-on-card PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${VGPU_OUT}/simulator)
configure_file(on_card.json ${VGPU_OUT}/simulator/vulkan-on-card.json COPYONLY)
