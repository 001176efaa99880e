// Runs other people's programs on a simulated machine, with no shim or as a user would under `vgpu-ctl run`.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, type TestContext } from 'vitest';
import { bin, execute, type Outcome } from '../cli/helpers';
import { tools } from '../exec/fixtures';
import type { Env, Machine } from '../support';

const PROGRAMS = {
  python: join(tools, 'python/bin/python'),
  gpustat: join(tools, 'python/bin/gpustat'),
  ffmpeg: join(tools, 'ffmpeg/bin/ffmpeg'),
  nvtop: join(tools, 'nvtop/usr/bin/nvtop'),
  mpirun: '/usr/bin/mpirun.openmpi',
  tmux: '/usr/bin/tmux',
};

/** A program's path. If it is absent the test is skipped, which fails in CI. */
export function program(t: TestContext, name: keyof typeof PROGRAMS): string {
  t.skip(!existsSync(PROGRAMS[name]), `${PROGRAMS[name]} is absent: run .ci/install.d/programs.sh`);
  return PROGRAMS[name];
}

export function script(t: TestContext, name: string, ...args: string[]): string[] {
  return [program(t, 'python'), '-B', '-E', '-s', join(__dirname, 'scripts', name), ...args];
}

export function under(options: string, command: string[]): string[] {
  return [bin, 'run', ...(options.match(/\S+/g) ?? []), '--', ...command];
}

/** Keeps a program from the user's display and settings. */
export function environment(m: Machine, env?: Env): Env {
  const home = { HOME: m.home, XDG_CONFIG_HOME: m.home, XDG_RUNTIME_DIR: m.home, TMPDIR: m.home };
  return m.bareEnv({ ...home, DISPLAY: undefined, WAYLAND_DISPLAY: undefined, ...env });
}

export function run(m: Machine, [file, ...args]: string[], env?: Env): Promise<Outcome> {
  return execute(file!, args, environment(m, env), m.home);
}

/** What a program that must succeed prints. */
export async function output(m: Machine, command: string[], env?: Env): Promise<string> {
  const { code, stdout, stderr } = await run(m, command, env);
  expect(code, stderr).toBe(0);
  expect(stderr).not.toContain('Traceback'); // Python only prints an error that is raised at exit
  return stdout;
}

export async function result(m: Machine, command: string[], env?: Env) {
  return JSON.parse(await output(m, command, env));
}
