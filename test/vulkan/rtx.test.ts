// The rtx workload passes under the shim, and fails where the limit does not hold.
import { spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { packageRoot, workloadPath } from '../../lib/core/paths';
import { rtxArguments, runRtx } from '../../lib/harness/vulkan';
import { limited, MiB } from '../support';
import { lavapipe, validated } from './support';

const limitBytes = 256 * MiB;

test('a scene with everything in it runs into the limit and back, with valid Vulkan', async (t) => {
  const { m, driver } = await lavapipe(t);
  const env = m.env({ ...driver, ...limited(limitBytes), ...validated(t) });
  const { result, notes, stderr } = await runRtx('run', { env, limitBytes, rounds: 2 });
  expect({ reason: result.reason, verdict: result.verdict, notes }).toEqual({ reason: '', verdict: 'pass', notes: [] });
  for (const count of ['refusals', 'targets', 'structures', 'shared'] as const)
    expect(result[count]).toBeGreaterThan(0);
  expect(stderr).not.toContain('Validation');
  expect(await m.peak()).toBeLessThanOrEqual(limitBytes);
  expect(await m.peak()).toBeGreaterThan(limitBytes - 20 * MiB);
});

test('a seed gives the same scene again, and another seed another', async (t) => {
  const { m, driver } = await lavapipe(t, 'debian');
  const run = (seed: number) => runRtx('run', { env: m.env({ ...driver, ...limited(limitBytes) }), seed, rounds: 1 });
  const first = await run(1);
  expect(first).toMatchObject({
    result: { verdict: 'pass', structures: 0 },
    notes: [expect.stringContaining('stand in')],
  });
  expect((await run(1)).result).toEqual(first.result);
  expect((await run(2)).result).not.toEqual(first.result);
});

test.for(['run', 'probe'] as const)('%s fails under a shim that limits only CUDA', async (mode, t) => {
  const { m, driver } = await lavapipe(t, 'debian');
  const env = m.env({ ...driver, ...limited(limitBytes), VGPU_DISABLE_VULKAN: '1' });
  const { result } = await runRtx(mode, { env, limitBytes });
  expect(result).toMatchObject({ verdict: 'fail', reason: expect.stringMatching(/under a limit of 256 MiB/) });
});

test('the probe reports the heap and one refusal', async (t) => {
  const { m, driver } = await lavapipe(t);
  expect(await runRtx('probe', { env: m.env({ ...driver, ...limited(limitBytes) }), limitBytes })).toMatchObject({
    devices: [{ heapBytes: limitBytes, budgetBytes: limitBytes, usageBytes: 0 }],
    result: { verdict: 'pass', refusals: 1, peakBytes: 2 * MiB },
  });
});

test('no driver, or not that card, is unavailable and no failure', async (t) => {
  const { m, driver } = await lavapipe(t, 'debian');
  const device = 'GPU-00000000-0000-0000-0000-000000000001';
  for (const options of [{ env: m.env({ VK_ICD_FILENAMES: '/nowhere' }) }, { env: m.env(driver), device }])
    expect((await runRtx('probe', options)).result.verdict).toBe('unavailable');
});

test('a hang is a failure that says so', async (t) => {
  const { m, driver } = await lavapipe(t, 'debian');
  m.fault({ call: 'cuInit', action: 'hang' });
  const { result } = await runRtx('run', { env: m.env({ ...driver, ...limited(limitBytes) }), timeoutMs: 500 });
  expect(result).toMatchObject({ verdict: 'fail', reason: 'the Vulkan workload did not finish in 0.5 s' });
});

test('set-limit, then run with a launcher that overwrites LD_PRELOAD, gives one quota', async (t) => {
  const { m, driver } = await lavapipe(t, 'debian');
  const launcher = join(m.home, 'python.sh');
  writeFileSync(launcher, '#!/bin/bash\nexport LD_PRELOAD=libm.so.6\n"$@" || exit 1\n', { mode: 0o755 });
  await m.cli('set-limit', '256MiB');
  const scene = [workloadPath('rtx'), ...rtxArguments('run', { limitBytes, rounds: 1, denoiser: 'replay' })];
  const { status, stdout } = spawnSync(join(packageRoot, 'bin', 'vgpu-ctl'), ['run', '--', launcher, ...scene], {
    env: m.bareEnv(driver),
    encoding: 'utf8',
  });
  expect(status, stdout).toBe(0);
  expect(stdout).toMatch(/"verdict":"pass".*"shared":[1-9].*"denoisers":[1-9]/);
});
