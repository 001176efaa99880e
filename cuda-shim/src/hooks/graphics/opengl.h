#pragma once

// What to give libglvnd in place of a driver's __egl_Main and __glx_Main.
void *opengl_wrap_egl(void *entry);
void *opengl_wrap_glx(void *entry);
