import { defineConfig } from 'vitest/config';

const onGpu: boolean = process.env.VGPU_TEST_TARGET === 'gpu';

export default defineConfig({
  test: {
    include: onGpu ? ['test/{scenarios,stress,gpu}/**/*.test.ts'] : ['test/**/*.test.ts'],
    exclude: onGpu ? [] : ['test/gpu/**'],
    globalSetup: onGpu ? ['test/gpu/require-gpu.ts'] : [],
    // Scenarios are judged by the card's own figures, so on a real card they must have it to themselves.
    fileParallelism: !onGpu,
    maxWorkers: 2,
    ...(process.env.CI && !onGpu && { reporters: ['default', './test/no-skips.ts'] }),
    testTimeout: 120_000,
    hookTimeout: 600_000,
  },
});
