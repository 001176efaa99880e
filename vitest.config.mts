import { defineConfig, type TestProjectInlineConfiguration } from 'vitest/config';
import { PROFILE_NAMES } from './lib/core/simulator/profile';

const { CI, VGPU_TEST_NATIVE, VGPU_TEST_PROFILE, VGPU_TEST_TARGET } = process.env;
const onGpu: boolean = VGPU_TEST_TARGET === 'gpu';

const MEMORY_SCENARIOS: string[] = [
  'allocators',
  'arguments',
  'contexts',
  'devices',
  'free-figure',
  'graphs',
  'hosts',
  'lifetimes',
  'overhead',
  'pools',
  'process-lists',
  'view',
  'virtual-memory',
  'waiting',
  'whole-card',
];

const everything: TestProjectInlineConfiguration = {
  extends: true,
  test: {
    name: 'default',
    include: onGpu ? ['test/{scenarios,stress,gpu}/**/*.test.ts'] : ['test/**/*.test.ts'],
    exclude: onGpu ? [] : ['test/gpu/**'],
  },
};

const underProfile = (name: string): TestProjectInlineConfiguration => ({
  extends: true,
  test: { name, include: [`test/scenarios/{${MEMORY_SCENARIOS}}.test.ts`], env: { VGPU_TEST_PROFILE: name } },
});

export default defineConfig({
  test: {
    // A run that names its own driver, binaries or profile is about those alone.
    projects: [everything, ...(onGpu || VGPU_TEST_NATIVE || VGPU_TEST_PROFILE ? [] : PROFILE_NAMES.map(underProfile))],
    globalSetup: onGpu ? ['test/gpu/require-gpu.ts'] : [],
    // A few scenarios must have a real card to themselves.
    fileParallelism: !onGpu,
    // Most scenarios spend their time waiting for a tick.
    maxWorkers: 4,
    ...(CI && !onGpu && { reporters: ['default', './test/no-skips.ts'] }),
    testTimeout: 120_000,
    hookTimeout: 600_000,
  },
});
