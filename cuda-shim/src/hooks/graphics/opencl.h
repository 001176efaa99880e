#pragma once

// What to give an OpenCL loader in place of a driver's clGetExtensionFunctionAddress.
void *opencl_wrap(void *entry);
