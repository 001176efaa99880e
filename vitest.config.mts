import { defineConfig, type TestProjectInlineConfiguration } from 'vitest/config';
import { PROFILE_NAMES } from './lib/core/simulator/profile';
import { LongestFirst } from './test/order';

const { CI, VGPU_TEST_NATIVE, VGPU_TEST_PREFIX, VGPU_TEST_PROFILE, VGPU_TEST_TARGET } = process.env;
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

/** All that needs the release build, containers, another toolchain or other people's programs. */
const SHIP_TESTS: string[] = [
  'test/{ship,kit,matrix,programs}/**/*.test.ts',
  'test/stress/sanitizers.test.ts',
  'test/vulkan/stack.test.ts',
];

// No test of these uses TLS, and Node would read the certificates at each of some thousand starts.
const env = { NODE_EXTRA_CA_CERTS: '' };

const main: TestProjectInlineConfiguration = {
  extends: true,
  test: {
    name: 'default',
    include: onGpu ? ['test/{scenarios,stress,gpu}/**/*.test.ts'] : ['test/**/*.test.ts'],
    exclude: onGpu ? [] : ['test/gpu/**', ...SHIP_TESTS],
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
    // They spend most of their time waiting for a tick, so after the other tests more of them run at once.
    maxWorkers: 10,
    sequence: { groupOrder: 1 },
  },
});

/** `npm run test:ship`. */
const ship: TestProjectInlineConfiguration = {
  extends: true,
  test: { name: 'ship', include: SHIP_TESTS, maxWorkers: 4, sequence: { groupOrder: 2 } },
};

// A run that names its own driver, binaries or profile is about those alone.
const profiles: readonly string[] = onGpu || VGPU_TEST_NATIVE || VGPU_TEST_PROFILE ? [] : PROFILE_NAMES;

export default defineConfig({
  test: {
    projects: [main, ...profiles.map(underProfile), ...(onGpu ? [] : [ship])],
    globalSetup: [...(onGpu ? ['test/gpu/require-gpu.ts'] : []), 'test/run-folder.ts'],
    // A few scenarios must have a real card to themselves.
    fileParallelism: !onGpu,
    // Most tests spend more time waiting than working.
    maxWorkers: 6,
    sequence: { sequencer: LongestFirst },
    ...(CI && !onGpu && { reporters: ['default', './test/no-skips.ts'] }),
    // Under an emulator, a test that starts hundreds of processes can take minutes on a busy host.
    testTimeout: VGPU_TEST_PREFIX ? 360_000 : 120_000,
    hookTimeout: 600_000,
  },
});
