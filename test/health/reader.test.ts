// The process that asks NVML never outlives the one that wanted the answer.
import { spawnSync } from 'node:child_process';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { nvmlLibrary } from '../../lib/core/cards';
import { packageRoot } from '../../lib/core/paths';
import { processesWith } from '../../lib/harness/process-tree';
import { eventually, simulated } from '../support';
import { start } from './service';

test('it ends with a killed server, even while it can run no code of its own', async (t) => {
  const m = simulated(t);
  const stops = m.fault({ call: 'nvmlDeviceGetMemoryInfo', action: 'stop' });
  const server = start(t, m, ['serve', '--listen', '0']);
  const processes = () => processesWith(`TEST_MACHINE=${m.home}\0`);
  await eventually(() => stops().struck).toBe(1);
  expect(processes()).toHaveLength(2);
  await server.stop('SIGKILL');
  await eventually(processes).toEqual([]);
});

test('it does not start NVML if its parent has died while it started', (t) => {
  const m = simulated(t);
  const calls = m.fault({ call: 'nvml*', action: 'count', times: 0 });
  const request = { parent: process.ppid, library: nvmlLibrary(), deadlineMs: 1000 };
  const main = join(packageRoot, 'dist', 'monitor', 'health', 'read-once-main.js');
  const { signal } = spawnSync(process.execPath, [main, JSON.stringify(request)], { env: m.bareEnv() });
  expect([signal, calls().seen]).toEqual(['SIGKILL', 0]);
});
