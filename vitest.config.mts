import { defineConfig, type TestProjectInlineConfiguration } from 'vitest/config';
import { PROFILE_NAMES } from './lib/core/simulator/profile';
import { LongestFirst } from './test/order';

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

// No test of these uses TLS, and Node would read the certificates at each of some thousand starts.
const env = { NODE_EXTRA_CA_CERTS: '' };

const main: TestProjectInlineConfiguration = {
  extends: true,
  test: {
    name: 'default',
    include: onGpu ? ['test/{scenarios,stress,gpu}/**/*.test.ts'] : ['test/**/*.test.ts'],
    exclude: onGpu ? [] : ['test/{gpu,ship,kit,matrix}/**'],
    env,
  },
};

const underProfile = (name: string): TestProjectInlineConfiguration => ({
  extends: true,
  test: {
    name,
    include: [`test/scenarios/{${MEMORY_SCENARIOS}}.test.ts`],
    env: { ...env, VGPU_TEST_PROFILE: name },
    // The scenarios keep no state in their worker, so one worker may run many files.
    isolate: false,
  },
});

/** All that needs the release build, containers or other toolchains: `npm run test:ship`. */
const ship: TestProjectInlineConfiguration = {
  extends: true,
  test: { name: 'ship', include: ['test/{ship,kit,matrix}/**/*.test.ts'], maxWorkers: 4, sequence: { groupOrder: 1 } },
};

// A run that names its own driver, binaries or profile is about those alone.
const profiles: readonly string[] = onGpu || VGPU_TEST_NATIVE || VGPU_TEST_PROFILE ? [] : PROFILE_NAMES;

export default defineConfig({
  test: {
    projects: [main, ...profiles.map(underProfile), ...(onGpu ? [] : [ship])],
    globalSetup: onGpu ? ['test/gpu/require-gpu.ts'] : [],
    // A few scenarios must have a real card to themselves.
    fileParallelism: !onGpu,
    // Most scenarios spend their time waiting for a tick.
    maxWorkers: 6,
    sequence: { sequencer: LongestFirst },
    ...(CI && !onGpu && { reporters: ['default', './test/no-skips.ts'] }),
    testTimeout: 120_000,
    hookTimeout: 600_000,
  },
});
