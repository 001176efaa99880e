// An allocation that fits makes no system call and no NVML query. Both are counted, not timed.
import { spawnSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { shimPath, workloadPath } from '../../lib/core/paths';
import { newGroup, withSandbox } from '../../lib/harness';
import { identifyShim } from '../../lib/harness/peers';

const REPEATS = 20_000;
const hasStrace = spawnSync('strace', ['-o', '/dev/null', 'true']).status === 0;

test.skipIf(!hasStrace).each([
  ['linear', 4096],
  ['linear', 4 * 2 ** 20],
  ['pool', 4096],
])('%s, %d bytes (needs strace)', (allocator, bytes) =>
  withSandbox({ simulate: true }, async (sandbox) => {
    sandbox.machine.fault({ call: 'nvml*', action: 'count', times: 0 });
    const group = await newGroup(sandbox, identifyShim(shimPath), { memoryBytes: 2 ** 30 });
    const log = join(sandbox.folder, 'calls');
    const job = ['allocate', `allocator=${allocator}`, `bytes=${bytes}`, `repeats=${REPEATS}`, `limit=${2 ** 30}`];
    const traced = sandbox.start(['strace', '-o', log, workloadPath('bench'), ...job], { group });
    expect(await traced.result()).toMatchObject({ limited: 1 });

    // What there is comes from starting up, and from the tick.
    expect(readFileSync(log, 'utf8').split('\n').length).toBeLessThan(REPEATS / 20);
    expect(sandbox.machine.truth().faults[0].seen).toSatisfy((seen) => seen > 0 && seen < REPEATS / 20);
  }),
);
