// The part of EGL, and of libglvnd's interface to OpenGL drivers, that the shim uses. A test holds it against their
// headers.
#pragma once

#include <stdint.h>

// The upper half of a version. Within one, the tables below only grow.
enum { EGL_VENDOR_ABI_MAJOR_VERSION = 0, GLX_VENDOR_ABI_MAJOR_VERSION = 1 };

enum { EGL_BAD_ALLOC = 0x3003, EGL_EXTENSIONS = 0x3055, EGL_DEVICE_EXT = 0x322c, EGL_DEVICE_UUID_EXT = 0x335c };

typedef unsigned (*PFNEGLQUERYDISPLAYATTRIBEXTPROC)(void *display, int32_t attribute, intptr_t *value);
typedef const char *(*PFNEGLQUERYDEVICESTRINGEXTPROC)(void *device, int32_t name);
typedef unsigned (*PFNEGLQUERYDEVICEBINARYEXTPROC)(void *device, int32_t name, int32_t room, void *value,
                                                   int32_t *size);

// The start of __EGLapiExports, which libglvnd gives to a driver.
struct egl_exports {
  void *unread[7];
  void (*setEGLError)(int32_t error);
};

typedef void *gl_lookup_function(const char *name);

// The starts of __EGLapiImports and __GLXapiImports, which a driver's __egl_Main and __glx_Main fill in.
struct egl_imports {
  void *unread[3];
  gl_lookup_function *getProcAddress;
};
struct glx_imports {
  void *unread[1];
  gl_lookup_function *getProcAddress;
};

typedef int gl_main_function(uint32_t version, const void *exports, void *vendor, void *imports);
