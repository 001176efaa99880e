// Runs a file of the project's own tests as `npm run test:gpu` would, and sends each test's result as it ends.
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { packageRoot } from '../../../core/paths';
import { GiB, Workload } from '../../../harness';
import type { Check, Job, KitCard } from '../types';

const LANE_BYTES: number = 9 * GiB;
const MOST_LANES = 8;
const REPORTER = '--reporter=./test/gpu/reporter.ts';

/** How many tests may use the card at once. They can only be told apart by their processes' own figures. */
export function lanesFor({ ownFigures, freeBytes }: KitCard, cores: number = availableParallelism()): number {
  return ownFigures ? Math.max(1, Math.min(MOST_LANES, cores, Math.floor(freeBytes / LANE_BYTES))) : 1;
}

export async function runTests({ send }: Job, part: string, file: string, options: string[] = []): Promise<void> {
  const vitest = [join(packageRoot, 'node_modules', 'vitest', 'vitest.mjs'), 'run', file, ...options];
  // The reporter ends with a null.
  const child = new Workload<{ kit?: Omit<Check, 'part'> | null }>([process.execPath, ...vitest, REPORTER], {
    cwd: packageRoot,
    env: { ...process.env, VGPU_TEST_TARGET: 'gpu', NO_COLOR: '1' },
    onLine: ({ kit }): unknown => kit && send({ check: { part, ...kit } }),
    onText: (text): unknown => process.stderr.write(text),
  });
  const { status, signal } = await child.ended;
  const finished = child.lines.some(({ kit }) => kit === null);
  const detail = `the test runner ended early, with ${signal ?? `status ${status}`}: see log.txt`;
  send(finished ? { ended: part } : { check: { part, name: part, outcome: 'failed', detail } });
}
