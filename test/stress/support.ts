import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { expect } from 'vitest';
import { GiB, limited, type Machine, MiB, native, onGpu } from '../support';

/** To try other seeds, or to repeat a failure: VGPU_TEST_SEED=7. */
export const seed = Number(process.env.VGPU_TEST_SEED || 1);

export const twoCards = { cards: [{ bytes: 8 * GiB }, { bytes: 16 * GiB }], contextBytes: 100 * MiB };

export interface Walk {
  seed: number;
  steps: number;
  settles: number;
  /** A folder with libvgpu.so and repros/. */
  build?: string;
  env?: NodeJS.ProcessEnv;
}

export function runWalk(m: Machine, { seed, steps, settles, build = native, env }: Walk) {
  const whole = m.env({ LD_PRELOAD: join(build, 'libvgpu.so'), ...limited(m.limit(700 * MiB, 2)), ...env });
  return new Promise<{ failed: boolean; stdout: string; stderr: string }>((resolve) => {
    const args = [seed, steps, settles, ...(onGpu ? [0] : [])].map(String);
    execFile(join(build, 'repros', 'walk'), args, { env: whole, timeout: 110_000 }, (error, stdout, stderr) =>
      resolve({ failed: error !== null, stdout, stderr: `${stderr}${error?.signal ?? ''}` }),
    );
  });
}

/** Also checks that the walk went everywhere. Returns why it could not run, if so. */
export async function expectWalk(m: Machine, walk: Walk): Promise<string | undefined> {
  const { failed, stdout, stderr } = await runWalk(m, walk);
  expect(failed, `seed ${walk.seed}: ${stderr}`).toBe(false);
  const counts = JSON.parse(stdout);
  if (onGpu && counts.skipped) return counts.skipped;
  const unused = Object.entries({ ...counts.granted, ...counts }).filter(([, count]) => count === 0);
  expect(unused.map(([name]) => name)).toEqual(onGpu ? ['injected'] : []);
}
