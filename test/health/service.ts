// `vgpu-ctl health` and `serve` as processes on a test's simulated machine.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import type { TestContext } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { type Env, eventually, GiB, type Machine } from '../support';

export const bin = join(packageRoot, 'bin', 'vgpu-ctl');
export const twoCards = { cards: [{ bytes: 24 * GiB }, { bytes: 24 * GiB }] };

/** Polls through the test's own `expect`, as concurrent tests must. */
export const soon = <T>(t: TestContext, read: () => T) => t.expect.poll(read, { timeout: 40_000, interval: 50 });

export function needs(t: TestContext, tool: string, flag = '--version') {
  t.skip(spawnSync(tool, [flag]).status !== 0, `${tool} is not installed`);
}

export const migLock = (m: Machine) => join(m.home, 'hami', 'hami-mig-apply.lock');

export const openCards = (m: Machine) => m.sim.truth().cards.map((card) => card.nvmlOpen);

export function hamiEnv(m: Machine): Env {
  return {
    VGPU_HAMI_DIR: join(m.home, 'containers'),
    VGPU_POD_LOGS_DIR: join(m.home, 'pods'),
    VGPU_HAMI_MIG_LOCK: migLock(m),
  };
}

export function start(t: TestContext, m: Machine, args: string[], env: Env = {}) {
  const child = spawn(bin, args, { env: m.bareEnv({ ...hamiEnv(m), ...env }), stdio: ['ignore', 'pipe', 'pipe'] });
  const ended = once(child, 'close').then(([status]) => status);
  const lines: string[] = [];
  const notes: string[] = [];
  createInterface(child.stdout).on('line', (line) => lines.push(line));
  createInterface(child.stderr).on('line', (line) => notes.push(line));
  const stop = (signal: NodeJS.Signals = 'SIGTERM') => {
    child.kill(signal);
    return ended;
  };
  t.onTestFinished(async () => void (await stop('SIGKILL')));
  return { pid: child.pid!, lines, notes, ended, stop };
}

export async function run(t: TestContext, m: Machine, args: string[], env?: Env) {
  const { lines, notes, ended } = start(t, m, args, env);
  return { status: await ended, stdout: lines.join('\n'), stderr: notes.join('\n') };
}

/** `health --json`, once it has printed its first line. */
export async function watch(t: TestContext, m: Machine, env?: Env) {
  const watcher = start(t, m, ['health', '--json'], env);
  await soon(t, () => watcher.lines.length).toBeGreaterThan(0);
  const changes = () => watcher.lines.map((line) => JSON.parse(line));
  const sees = (change: object) => soon(t, () => changes().at(-1)).toMatchObject(change);
  const saw = (change: object) => soon(t, changes).toContainEqual(t.expect.objectContaining(change));
  return { ...watcher, changes, sees, saw };
}

export async function probe(t: TestContext, m: Machine, env?: Env) {
  const { status, stdout, stderr } = await run(t, m, ['health', '--once', '--json'], env);
  const result = JSON.parse(stdout);
  return { ...result, status, stderr, reasons: result.cards.map((card: { reason: string }) => card.reason) };
}

export async function serve(t: TestContext, m: Machine, args: string[] = [], env?: Env) {
  const server = start(t, m, ['serve', '--listen', '0', ...args], env);
  await eventually(() => server.notes.join()).toMatch(/http:\/\/127\.0\.0\.1:\d+/);
  const [url] = /http:\/\/[\d.:]+/.exec(server.notes.join())!;
  const status = async (path: string, method = 'GET') => (await fetch(url + path, { method })).status;
  await eventually(() => status('/healthz')).toBe(200);
  return { ...server, url, status, scrape: async () => (await fetch(`${url}/metrics`)).text() };
}

/** Makes a container's folders as HAMi and the kubelet do, and returns the cache path that HAMi would set. */
export function pod(m: Machine, name: string, uid = `uid-${name}`) {
  const folder = join(m.home, 'containers', `${uid}_main`);
  mkdirSync(folder, { recursive: true });
  mkdirSync(join(m.home, 'pods', `lab_${name}_${uid}`), { recursive: true });
  return join(folder, 'shared.cache');
}
