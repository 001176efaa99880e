import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { TestContext } from 'vitest';
import type { LaunchReport } from '../../lib';
import { background, bin } from '../cli/helpers';
import type { Env, Machine } from '../support';

export function reportPath(m: Machine): string {
  return join(m.home, 'report.json');
}

export function readReport(m: Machine): LaunchReport {
  return JSON.parse(readFileSync(reportPath(m), 'utf8'));
}

/** What systemd does to /dev/shm at a logout. */
export function deleteFolders(m: Machine): void {
  for (const name of readdirSync(m.home))
    if (/^vgpu-\d/.test(name)) rmSync(join(m.home, name), { recursive: true, maxRetries: 5 });
}

/** A `run` whose command only waits, so that the test can start its processes with `env`. */
export async function openRun(t: TestContext, m: Machine, options: string) {
  const file = join(m.home, 'command-env');
  const script = 'env -0 >"$0"; echo ready; read -r _; exit 0';
  const job = background(t, bin, ['run', ...options.split(' '), '--', 'sh', '-c', script, file], m.bareEnv());
  const closed = new Promise((resolve) => job.child.on('close', resolve));
  await job.says('ready');
  const entries = readFileSync(file, 'utf8').split('\0').filter(Boolean);
  const env: Env = Object.fromEntries(entries.map((entry) => /^([^=]*)=(.*)$/s.exec(entry)!.slice(1)));
  return {
    ...job,
    env,
    /** Gives the status, once all has been written. */
    finish() {
      job.child.stdin.end();
      return closed;
    },
  };
}
