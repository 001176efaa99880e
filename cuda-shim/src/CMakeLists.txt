# libvgpu.so.
file(GLOB shim_sources CONFIGURE_DEPENDS base/*.c settings/*.c ledger/*.c machine/*.c driver/*.c quota/*.c pacing/*.c hooks/*/*.c interpose/*.c)
if(VGPU_SANITIZE)
  # The sanitizers call these before they can run instrumented code.
  list(FILTER shim_sources EXCLUDE REGEX "interpose/(dlsym|exec[^/]*|library_order|new_library)\\.c$")
endif()

add_library(vgpu SHARED ${shim_sources})
set_target_properties(vgpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${VGPU_OUT})
target_compile_options(vgpu PRIVATE -ffunction-sections -fdata-sections)
# musl has neither the helpers that glibc's headers call, nor its loader, which holds __tls_get_addr and aarch64's stack
# guard.
target_compile_options(vgpu PRIVATE -U_FORTIFY_SOURCE -D__NO_STRING_INLINES -ftls-model=initial-exec)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  target_compile_options(vgpu PRIVATE -fno-stack-protector)
endif()
# The core reorders instructions by itself, and GCC's own late reordering was measured to slow an allocation's hooks.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  target_compile_options(vgpu PRIVATE -fno-schedule-insns2)
endif()
if(VGPU_ASSERTIONS OR VGPU_SANITIZE)
  target_compile_definitions(vgpu PRIVATE VGPU_ASSERTIONS)
endif()

# The hooks see the quota only through quota.h, and the linker inlines it into their fast paths. It can't follow the
# assembly in some files, which refers to their C by name, nor a definition that stands in for the C library's.
include(CheckIPOSupported)
check_ipo_supported(RESULT can_inline_across_files)
if(can_inline_across_files AND NOT VGPU_SANITIZE AND NOT VGPU_ASSERTIONS)
  set_target_properties(vgpu PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
  set_source_files_properties(interpose/dlsym.c interpose/entries.c interpose/library_order.c hooks/cuda/launches.c
    base/libc.c PROPERTIES COMPILE_OPTIONS -fno-lto)
endif()

# Symbolic, so that a hook's address is ours whoever else defines its name; nodelete, as the tick outlives a dlclose.
target_link_options(vgpu PRIVATE -static-libgcc
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:-Bsymbolic-functions,--as-needed,--gc-sections,-z,nodelete,-z,defs,--exclude-libs,ALL)

configure_file(hooks/vulkan/vgpu.json ${VGPU_OUT}/vulkan/implicit_layer.d/vgpu.json COPYONLY)
