// Runs a file of the project's own tests as `npm run test:gpu` would, and sends each test's result as it ends.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { packageRoot } from '../../../core/paths';
import type { Check, Job, KitCard } from '../types';

const LANE_BYTES: number = 9 * 2 ** 30;
const MOST_LANES = 8;

/** How many tests may use the card at once. They can only be told apart by their processes' own figures. */
export function lanesFor({ ownFigures, freeBytes }: KitCard, cores: number = availableParallelism()): number {
  return ownFigures ? Math.max(1, Math.min(MOST_LANES, cores, Math.floor(freeBytes / LANE_BYTES))) : 1;
}

export async function runTests({ send }: Job, part: string, file: string, options: string[] = []): Promise<void> {
  const vitest = [join(packageRoot, 'node_modules', 'vitest', 'vitest.mjs'), 'run', file, ...options];
  const child = spawn(process.execPath, [...vitest, '--reporter=./test/gpu/reporter.ts'], {
    cwd: packageRoot,
    env: { ...process.env, VGPU_TEST_TARGET: 'gpu', NO_COLOR: '1' },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  let finished = false;
  createInterface(child.stdout).on('line', (line: string): void => {
    const check: Omit<Check, 'part'> | null | undefined = line.startsWith('{"kit":') ? JSON.parse(line).kit : undefined;
    if (check) send({ check: { part, ...check } });
    else if (check === null) finished = true;
    else console.error(line);
  });
  const [status, signal] = await once(child, 'close');
  const detail = `the test runner ended early, with ${signal ?? `status ${status}`}: see log.txt`;
  send(finished ? { ended: part } : { check: { part, name: part, outcome: 'failed', detail } });
}
