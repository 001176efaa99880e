{
  "targets": [
    {
      "target_name": "vgpu",
      "sources": [
        "<!@(find addon -name '*.cc')",
        "cuda-shim/src/base/problem.c",
        "<!@(find cuda-shim/src/settings cuda-shim/src/ledger cuda-shim/src/machine -name '*.c' ! -name loaded.c)"
      ],
      "include_dirs": [".", "cuda-shim/src", "<!(node -p \"require('node-addon-api').include_dir\")"],
      "defines": [
        "_GNU_SOURCE",
        "NAPI_VERSION=8",
        "NAPI_CPP_EXCEPTIONS",
        "NODE_ADDON_API_DISABLE_DEPRECATED",
        "NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS"
      ],
      "cflags": ["-fvisibility=hidden", "-ffunction-sections", "-fdata-sections", "-O2"],
      "cflags!": ["-O3"],
      "cflags_c": ["-std=gnu11"],
      "cflags_cc!": ["-fno-exceptions"],
      "ldflags": ["-Wl,--gc-sections", "-Wl,-z,nodelete"],
      "libraries": ["-ldl"]
    }
  ]
}
