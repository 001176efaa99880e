import { execFile, spawn } from 'node:child_process';
import { mkdirSync, readdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, type TestContext } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { type Env, eventually, GiB, type Machine, MiB, type Program } from '../support';

export const bin = join(packageRoot, 'bin', 'vgpu-ctl');

export const OOM = 2;
export const TWO_CARDS = { cards: [{ bytes: 24 * GiB }, { bytes: 16 * GiB }] };

/** Takes the simulator's libraries away, which leaves the machine's own driver or none. */
export const NO_SIMULATOR: Env = { LD_LIBRARY_PATH: undefined, VGPU_SIM_STATE: undefined };

export interface Outcome {
  code: number | null;
  signal: string | null;
  stdout: string;
  stderr: string;
}

export function execute(file: string, args: string[], env: Env, cwd?: string): Promise<Outcome> {
  return new Promise((resolve) => {
    const child = execFile(file, args, { env, cwd, maxBuffer: 64 * MiB }, (_, stdout, stderr) =>
      resolve({ code: child.exitCode, signal: child.signalCode, stdout, stderr }),
    );
    child.stdin!.end();
  });
}

/** A string is split at its spaces. */
export function vgpu(m: Machine, args: string | string[], env?: Env): Promise<Outcome> {
  return execute(bin, typeof args === 'string' ? args.split(' ') : args, m.bareEnv(env), m.home);
}

export async function json(m: Machine, args: string, env?: Env) {
  const { code, stdout, stderr } = await vgpu(m, `${args} --json`, env);
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

/** Runs a bash script in which `$vgpu` is the command. */
export function bash(m: Machine, script: string, env?: Env): Promise<Outcome> {
  return execute('bash', ['-c', `vgpu=$0; ${script}`, bin], m.bareEnv(env), m.home);
}

/** A GPU program under `vgpu-ctl run OPTIONS`, with a context on its first device. */
export async function launch(m: Machine, options = '', env?: Env): Promise<Program> {
  const program = m.bare(env, { wrapper: [bin, 'run', ...(options.match(/\S+/g) ?? []), '--'] });
  await program.cuda.start().catch((error) => expect.fail(`${error.message}\n${program.stderr()}`));
  return program;
}

/** Checks that a program with one context and nothing else can take the driver's figure for it up to this, and no further. */
export async function expectLimit(m: Machine, { cuda }: Program, bytes: number): Promise<void> {
  const room = bytes - m.context;
  expect((await cuda.alloc(room + 2 * MiB)).status).toBe(OOM);
  const { status, value } = await cuda.alloc(room);
  expect(status).toBe(0);
  await cuda.free(value);
}

/** A process in a process group of its own, whose output can be waited for. */
export function background(t: TestContext, file: string, args: string[], env: Env) {
  const child = spawn(file, args, { env, detached: true });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.on('data', (data) => (output += data));
  // Its descendants may keep the pipes open. What it wrote itself has been read by the end of the event loop's next turn.
  const ended = new Promise((resolve) =>
    child.on('exit', (code, signal) => setImmediate(setImmediate, resolve, { code, signal })),
  );
  t.onTestFinished(async () => {
    child.stdin.destroy();
    child.kill('SIGKILL');
    await ended;
  });
  return {
    child,
    pid: child.pid!,
    ended,
    /** Of both streams. Each is in order, but one may be read before the other. */
    output: () => output,
    says: (text: string | RegExp) => eventually(() => output).toMatch(text),
  };
}

export function write(path: string, text: string | Buffer, mode?: number): string {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text, { mode });
  return path;
}

/** The ledgers and saved limits in a machine's home. */
export function stateFiles(m: Machine): string[] {
  return readdirSync(m.home, { recursive: true, encoding: 'utf8' })
    .filter((file) => /\.(ledger|conf)$/.test(file) && !file.includes('.links/'))
    .sort();
}

/** A container's folder as HAMi's device plugin makes it, and the variables that the container and the node get. */
export function hamiPod(m: Machine, namespace: string, name: string, uid: string, container = 'main') {
  const node = { VGPU_HAMI_DIR: join(m.home, 'containers'), VGPU_POD_LOGS_DIR: join(m.home, 'logs') };
  const folder = join(node.VGPU_HAMI_DIR, `${uid}_${container}`);
  mkdirSync(folder, { recursive: true });
  mkdirSync(join(node.VGPU_POD_LOGS_DIR, `${namespace}_${name}_${uid}`), { recursive: true });
  const env = { CUDA_DEVICE_MEMORY_LIMIT_0: '1024m', CUDA_DEVICE_MEMORY_SHARED_CACHE: join(folder, `${uid}.cache`) };
  return { node, env, folder };
}
