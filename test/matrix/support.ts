// Runs one program with no shim, and then with the shim loaded in each way. The run with no shim is on a card of the
// limit's size, so a program that fills its card must end in just the same way.
import { execFileSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, type TestContext, test } from 'vitest';
import { privateFolders } from '../../lib/harness/peers/namespace';
import type { Outcome } from '../cli/helpers';
import { compile } from '../exec/fixtures';
import { run, under } from '../programs/support';
import { type Env, GiB, limited, type Machine, MiB, shim, simulated, wrapper } from '../support';

export const WAYS = ['run', 'LD_PRELOAD', '/etc/ld.so.preload'] as const;
export type Way = (typeof WAYS)[number];

export const fill = (...flags: string[]) => compile('matrix/programs/fill.c', ['-g', '-pthread', ...flags, '-ldl']);

/** A library's path. If it is absent the test is skipped, which fails in CI. */
export function installed(t: TestContext, name: string): string {
  const path = execFileSync('cc', [`-print-file-name=${name}`], { encoding: 'utf8' }).trim();
  t.skip(!path.startsWith('/'), `${name} is absent: run .ci/install.d/matrix.sh`);
  return path;
}

export interface Job {
  command: string[];
  /** Libraries in its `LD_PRELOAD` come after the shim by the way of that name, and before it by the other two. */
  env?: Env;
}

/** Runs a job under a limit. `/etc/ld.so.preload` is that of a mount namespace, and names a folder as in an image. */
function runBy(t: TestContext, m: Machine, way: Way, limitBytes: number, job: Job): Promise<Outcome> {
  const { command } = job;
  const env: Env = { LIBCUDA_LOG_LEVEL: '0', ...job.env };
  if (way === 'run') {
    const options = `--memory ${limitBytes / MiB}MiB`;
    return run(m, under(options, command), env).then((ended) => ({
      ...ended,
      stderr: ended.stderr.replace(/^vgpu-ctl: (running in group|the last refusal was) .*\n/gm, ''),
    }));
  }
  if (way === 'LD_PRELOAD') {
    const LD_PRELOAD = [shim, env.LD_PRELOAD].filter(Boolean).join(':');
    return run(m, command, { ...env, ...limited(limitBytes), LD_PRELOAD });
  }
  wrapper(t, 'unshare', '-rm');
  const { folder } = m.install();
  writeFileSync(join(folder, 'vgpu.conf'), `CUDA_DEVICE_MEMORY_LIMIT=${limitBytes}\nLIBCUDA_LOG_LEVEL=0\n`);
  const root = join(folder, 'root');
  mkdirSync(join(root, 'etc'), { recursive: true });
  writeFileSync(join(root, 'etc', 'ld.so.preload'), `${join(folder, 'libvgpu.so')}\n`);
  const late = env.LD_PRELOAD ? ['env', `LD_PRELOAD=${env.LD_PRELOAD}`] : [];
  return run(m, [...privateFolders('the matrix', { etc: [] }, root), ...late, ...command], {
    ...env,
    LD_PRELOAD: undefined,
  });
}

export interface Row {
  /** Default: 1 GiB. */
  limitBytes?: number;
  /** Makes the machine, with one card of this size. Default: a plain simulated one. */
  machine?: (t: TestContext, cardBytes: number) => Machine;
  /** What the run with no shim must give, so that two failures are not taken for a match. */
  gives: Partial<Record<keyof Outcome, unknown>>;
  /** The job goes on allocating until it is refused, and then holds more than half of the limit. Default: true. */
  fills?: boolean;
}

/** One test for each way. */
export function row(name: string, options: Row, job: (t: TestContext, m: Machine) => Job): void {
  const { limitBytes = GiB, machine = (t, bytes) => simulated(t, { cards: [{ bytes }] }), fills = true } = options;
  let plain: Outcome | undefined;
  describe(name, () => {
    test.for(WAYS)('by %s', async (way, t) => {
      if (!plain) {
        const small = machine(t, limitBytes);
        const { command, env } = job(t, small);
        plain = await run(small, command, env);
      }
      expect(plain).toMatchObject(options.gives);
      const m = machine(t, 24 * GiB);
      expect(await runBy(t, m, way, limitBytes, job(t, m))).toEqual(plain);
      expect(await m.peak()).toBeLessThanOrEqual(limitBytes);
      if (fills) expect(await m.peak()).toBeGreaterThan(limitBytes / 2);
    });
  });
}
