// OpenGL never says how much memory it takes, so only the making of a context is hooked: from then on the process is
// charged NVML's figure. Every route to a driver, by EGL or GLX, passes the table that it gives to libglvnd.
#include "hooks/graphics/opengl.h"
#include "abi/glvnd.h"
#include "hooks/graphics/wrapper.h"
#include "quota/quota.h"
#include "settings/limits.h"

#include <string.h>

typedef void *gl_function(void *, void *, void *, void *, void *);

static void *initialize(const struct wrapper *wrapper, void *a, void *b, void *c, void *d, void *e) {
  quota_unhooked_begin();
  return REAL(gl_function *, wrapper)(a, b, c, d, e);
}

static void *create_glx_context(const struct wrapper *wrapper, void *a, void *b, void *c, void *d, void *e) {
  void *context = initialize(wrapper, a, b, c, d, e);
  if (context) quota_unhooked_made(wrapper->is_nvidia, NULL);
  return context;
}

// Ask before the application's own call, which then replaces any error that these leave.
static bool find_card(gl_lookup_function *look_up, void *display, struct uuid *uuid) {
  PFNEGLQUERYDISPLAYATTRIBEXTPROC query_display = look_up("eglQueryDisplayAttribEXT");
  PFNEGLQUERYDEVICESTRINGEXTPROC query_text = look_up("eglQueryDeviceStringEXT");
  PFNEGLQUERYDEVICEBINARYEXTPROC query_bytes = look_up("eglQueryDeviceBinaryEXT");
  intptr_t device;
  int32_t size;
  if (!query_display || !query_text || !query_bytes || !query_display(display, EGL_DEVICE_EXT, &device)) return false;
  const char *extensions = query_text((void *)device, EGL_EXTENSIONS);
  return extensions && strstr(extensions, "EGL_EXT_device_persistent_id") &&
         query_bytes((void *)device, EGL_DEVICE_UUID_EXT, sizeof uuid->bytes, uuid->bytes, &size) && quota_knows(uuid);
}

static bool may_use(const struct uuid *uuid) {
  struct card *card;
  enum join_status status = quota_card(uuid, 0, NO_INDEX, &card);
  if (status != JOIN_OK) return status == JOIN_UNCOUNTED;
  if (!quota_view(card, API_NVML, UINT64_MAX, NO_FIGURE).denied) return true;
  quota_refuse(card, KIND_OVERHEAD, UNIT_BYTES, 0);
  return false;
}

static const struct egl_exports *egl;

static void *create_egl_context(const struct wrapper *wrapper, void *display, void *b, void *c, void *d, void *e) {
  struct uuid uuid;
  bool known = wrapper->is_nvidia && find_card(REAL(gl_lookup_function *, wrapper->parent), display, &uuid);
  if (known && !may_use(&uuid)) return LOAD(&egl)->setEGLError(EGL_BAD_ALLOC), NULL;
  void *context = initialize(wrapper, display, b, c, d, e);
  if (context) quota_unhooked_made(wrapper->is_nvidia, known ? &uuid : NULL);
  return context;
}

static void *hook_named(const char *name) {
  if (!strcmp(name, "eglInitialize")) return initialize;
  if (!strcmp(name, "eglCreateContext")) return create_egl_context;
  bool makes_glx_context = !strcmp(name, "glXCreateContext") || !strcmp(name, "glXCreateNewContext") ||
                           !strcmp(name, "glXCreateContextAttribsARB") ||
                           !strcmp(name, "glXCreateContextWithConfigSGIX");
  return makes_glx_context ? create_glx_context : NULL;
}

static void *get_address(const struct wrapper *wrapper, const char *name) {
  void *next = REAL(gl_lookup_function *, wrapper)(name), *hook = hook_named(name);
  return hook ? wrap_function(wrapper, name, hook, next) : next;
}

// libglvnd loads every driver that is installed, so this is no sign of use. But NVIDIA's may open the cards at once.
static int start_driver(const struct wrapper *wrapper, uint32_t version, const void *exports, void *vendor,
                        void *imports, gl_lookup_function **lookup) {
  if (wrapper->is_nvidia) quota_unhooked_begin();
  int started = REAL(gl_main_function *, wrapper)(version, exports, vendor, imports);
  if (started && lookup) *lookup = wrap_function(wrapper, "getProcAddress", get_address, *lookup);
  return started;
}

static int egl_main(const struct wrapper *wrapper, uint32_t version, const void *exports, void *vendor,
                    struct egl_imports *imports) {
  bool known = version >> 16 == EGL_VENDOR_ABI_MAJOR_VERSION;
  if (known) STORE(&egl, exports);
  return start_driver(wrapper, version, exports, vendor, imports, known ? &imports->getProcAddress : NULL);
}

static int glx_main(const struct wrapper *wrapper, uint32_t version, const void *exports, void *vendor,
                    struct glx_imports *imports) {
  bool known = version >> 16 == GLX_VENDOR_ABI_MAJOR_VERSION;
  return start_driver(wrapper, version, exports, vendor, imports, known ? &imports->getProcAddress : NULL);
}

void *opengl_wrap_egl(void *entry) { return wrap_entry("__egl_Main", egl_main, entry); }
void *opengl_wrap_glx(void *entry) { return wrap_entry("__glx_Main", glx_main, entry); }
