// Runs the model in ./model, and reads what each group got. The model is the pacing, as the shim compiles it, against
// two kinds of card on a virtual clock. NVML gives no utilisation, unless a test says so. A miss is in points of the
// card's time.
import { execFileSync } from 'node:child_process';
import { mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll } from 'vitest';
import { packageRoot } from '../../lib/core/paths';

/** The options of model/model.h. */
export type Group = Record<string, number>;

export const CARDS = ['even', 'uneven'];
export const MIXED = 0;
const STEPS = 100; // in a second of the output
const WINDOW = 3 * STEPS;

const folder = mkdtempSync(join(tmpdir(), 'vgpu-clock-'));
const program = join(folder, 'model');
const sourcesIn = (path: string) => readdirSync(path).flatMap((name) => (name.endsWith('.c') ? join(path, name) : []));

beforeAll(() => {
  const shim = join(packageRoot, 'cuda-shim', 'src');
  const pacing = sourcesIn(join(shim, 'pacing')).filter((file) => !file.endsWith('/board.c'));
  const others = ['base/lock.c', 'hooks/cuda/timer.c', 'settings/environment.c'].map((file) => join(shim, file));
  const flags = ['-O2', '-D_GNU_SOURCE', '-I', shim, '-o', program];
  execFileSync('cc', [...flags, ...sourcesIn(join(__dirname, 'model')), ...pacing, ...others]);
});
afterAll(() => rmSync(folder, { recursive: true }));

interface Output {
  busyUs: number[];
  heldUs: number[];
  processUs: number[];
  requestUs: number[];
  launches: number;
  timed: number;
  timeouts: number;
  fewestLaunches: number;
  longestHoldMs: number;
  mostQueuedMs: number;
}

function read(line: string) {
  const output: Output = JSON.parse(line);
  const { busyUs, heldUs } = output;
  const between = (sums: number[], from: number, to: number) => (sums[to]! - sums[from]!) / (to - from) / 100;

  /** The furthest that a 3 s window after the first second lies from `expected`, which may differ at each step. */
  function miss(expected: number | ((step: number) => number), from = 1, to = (busyUs.length - 1) / STEPS) {
    let worst = 0;
    for (let start = from * STEPS; start + WINDOW <= to * STEPS; start += 5) {
      let due = 0;
      for (let step = start; step < start + WINDOW; step++)
        due += (typeof expected === 'number' ? expected : expected(step)) / WINDOW;
      // No event sees the switches between a group's own processes, so they may count either way.
      worst = Math.max(
        worst,
        between(busyUs, start, start + WINDOW) - due,
        due - between(heldUs, start, start + WINDOW),
      );
    }
    return worst;
  }
  const share = (from = 1, to = (busyUs.length - 1) / STEPS) => between(busyUs, from * STEPS, to * STEPS);
  const held = between(heldUs, STEPS, heldUs.length - 1);
  return { ...output, share, held, miss, lastStep: busyUs.indexOf(busyUs.at(-1)!) };
}

export function run(groups: Group[], { seconds = 6, card = 'even', nvml = 'none', seed = 1 } = {}) {
  const words = groups.map((group) =>
    Object.entries(group)
      .map((option) => option.join('='))
      .join(),
  );
  const output = execFileSync(program, [`${seconds}`, card, nvml, `${seed}`, ...words], { encoding: 'utf8' });
  return output.trim().split('\n').map(read);
}

export const runsOn =
  (card: string) =>
  (groups: Group[], options = {}) =>
    run(groups, { card, ...options });

/** Two points, or two of the longest kernel in 3 s. */
export const tolerance = (kernelsUs: number[]) => Math.max(2, ...kernelsUs.map((us) => (us || 50_000) / 14_970));

/** Equal time, up to each cap. Zero is no cap. */
export function fairShares(caps: number[], whole = 100): number[] {
  let [left, level] = [whole, 0];
  for (const [i, cap] of caps
    .map((each) => each || 100)
    .toSorted((a, b) => a - b)
    .entries()) {
    level = Math.min(cap, left / (caps.length - i));
    left -= level;
  }
  return caps.map((cap) => Math.min(cap || 100, level));
}
