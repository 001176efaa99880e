import { execFileSync } from 'node:child_process';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { describeEnding, Workload } from '../../lib/harness';
import { GiB, limited, type Machine, MiB, native, onGpu, shim } from '../support';

/** To try other seeds, or to repeat a failure: VGPU_TEST_SEED=7. */
export const seed = Number(process.env.VGPU_TEST_SEED || 1);

export const twoCards = { cards: [{ bytes: 8 * GiB }, { bytes: 16 * GiB }], contextBytes: 100 * MiB };

let checked: string | undefined;

/** The shim with its assertions on. A GPU tries the one that ships, and may have no compiler. */
export function checkedShim(): string {
  if (onGpu || process.env.VGPU_TEST_NATIVE) return shim;
  if (checked) return checked;
  const project = join(packageRoot, 'cuda-shim');
  const folder = join(project, 'build', 'checked');
  const script =
    'cmake -S "$0" -B "$1" -DVGPU_ASSERTIONS=ON -DCMAKE_C_FLAGS=-O1 && cmake --build "$1" -j 2 --target vgpu';
  mkdirSync(folder, { recursive: true });
  execFileSync('flock', [folder, 'sh', '-c', script, project, folder]); // another test file may be building it
  checked = join(folder, 'out', 'libvgpu.so');
  return checked;
}

export interface Walk {
  seed: number;
  steps: number;
  settles: number;
  /** A folder with libvgpu.so and repros/. */
  build?: string;
  env?: NodeJS.ProcessEnv;
}

export async function runWalk(m: Machine, { seed, steps, settles, build, env }: Walk) {
  const whole = m.env({
    LD_PRELOAD: build ? join(build, 'libvgpu.so') : checkedShim(),
    ...limited(m.limit(700 * MiB, 2)),
    ...env,
  });
  const args = [seed, steps, settles, ...(onGpu ? [0] : [])].map(String);
  const walk = new Workload([join(build ?? native, 'repros', 'walk'), ...args], { env: whole, timeoutMs: 110_000 });
  const ending = await walk.ended;
  return { failed: ending.status !== 0, counts: walk.lines[0], stderr: `${walk.stderr}it ${describeEnding(ending)}` };
}

/** Also checks that the walk went everywhere. Returns why it could not run, if so. */
export async function expectWalk(m: Machine, walk: Walk): Promise<string | undefined> {
  const { failed, counts, stderr } = await runWalk(m, walk);
  expect(failed, `seed ${walk.seed}: ${stderr}`).toBe(false);
  if (onGpu && counts.skipped) return counts.skipped;
  const unused = Object.entries({ ...counts.granted, ...counts }).filter(([, count]) => count === 0);
  expect(unused.map(([name]) => name)).toEqual(onGpu ? ['injected'] : []);
}
