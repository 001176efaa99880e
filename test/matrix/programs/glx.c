// Uses only OpenGL, through GLX, and holds 512 MiB while it runs the command in its arguments. Mesa draws in host
// memory, so the simulator is told to give up the card's.
#include <GL/glx.h>
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  Display *display = XOpenDisplay(NULL);
  XVisualInfo *visual = glXChooseVisual(display, 0, (int[]){GLX_RGBA, GLX_DOUBLEBUFFER, None});
  XSetWindowAttributes attributes = {
      .colormap = XCreateColormap(display, DefaultRootWindow(display), visual->visual, AllocNone)};
  Window window = XCreateWindow(display, DefaultRootWindow(display), 0, 0, 64, 64, 0, visual->depth, InputOutput,
                                visual->visual, CWColormap, &attributes);
  if (!glXMakeCurrent(display, window, glXCreateContext(display, visual, NULL, True))) return 1;
  unsigned char pixel[4];
  glClearColor(1, 0, 1, 1);
  glClear(GL_COLOR_BUFFER_BIT);
  glReadPixels(0, 0, 1, 1, GL_RGBA, GL_UNSIGNED_BYTE, pixel);
  glXSwapBuffers(display, window);
  printf("drew %d %d %d\n", pixel[0], pixel[1], pixel[2]);
  fflush(stdout);

  int (*change_card)(int, int64_t, int) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "vgpuSimHiddenMemory");
  if (change_card(0, 512 << 20, 1)) return 1;
  glXCreateContext(display, visual, NULL, True); // the shim looks at once, and not only at its next tick
  return system(argv[1]) >> 8;
}
