// The repros and doctor on a real card, as a user runs them.
import { expect, test } from 'vitest';
import { describeEgl, EglMissing, tryEgl } from '../../lib/diagnostics/repro/egl';
import { listVulkanDevices } from '../../lib/harness/vulkan';
import { workbench } from '../repro/workbench';
import { testEnvironment } from '../support/target';

const bench = workbench();
const timeout = 600_000;
const repro = (name: string) => bench.cli(['repro', name, '--json', '--seed', '1']);

function expectPass({ json }) {
  expect(json).toMatchObject({ simulated: false, verdict: 'pass', reason: '' });
  expect(json.refusals).toBeGreaterThan(0);
  expect(json.peakBytes).toBeGreaterThan(json.limitBytes / 2);
}

test('repro optix passes with the real denoiser', { timeout }, (t) => {
  const result = repro('optix');
  t.skip(/no OptiX|has no ABI|nvoptix.bin is missing/.test(result.stderr), result.stderr.trim());
  expectPass(result);
});

test('repro rtx passes', { timeout }, async (t) => {
  const devices = await listVulkanDevices(testEnvironment());
  t.skip(!devices.some((device) => device.nvidia), "NVIDIA's Vulkan driver is absent");
  expectPass(repro('rtx'));
});

test.for([true, false])('textures made through EGL, with CUDA: %s', async (cuda, t) => {
  const result = await tryEgl({ env: bench.environment(), cuda }).catch((error) => {
    t.skip(error instanceof EglMissing, error.message);
    throw error;
  });
  await t.annotate(describeEgl(result));
  expect(result.cardBytes).toBeGreaterThanOrEqual(result.textureBytes);
  expect(result.undercharged).toBe(false);
});

test('repro churn passes', { timeout }, () => expectPass(repro('churn')));

test('doctor finds that a limit holds', () => {
  const { checks } = bench.cli(['doctor', '--json']).json;
  expect(checks.filter((check) => check.status === 'fail')).toEqual([]);
  expect(checks).toContainEqual(expect.objectContaining({ name: 'cuda', status: 'ok' }));
});
