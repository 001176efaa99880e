// What the tests of nested groups share: ways to start jobs, to damage ledgers, and to judge a limit by the driver.
import { chmodSync, chownSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { Cuda } from '../../lib/harness/agent';
import { bin } from '../cli/helpers';
import { cardShare, type Env, GiB, type Machine, MiB, OOM, type Program, page, someWindow } from '../support';

export const words = (text: string): string[] => text.match(/\S+/g) ?? [];

/** The words that run a command under one `vgpu-ctl run` for each of these options, outermost first. */
export const runs = (...options: string[]): string[] => options.flatMap((each) => [bin, 'run', ...words(each), '--']);

/** Gives the program a context on a card, or fails with all that it has said. */
export async function started(program: Program, card = 0): Promise<Program> {
  await program.cuda.start(card).catch((error) => expect.fail(`${error.message}\n${program.stderr()}`));
  return program;
}

/** A child of a program that was spawned with `forks`, and has not used the GPU. */
export async function forked({ agent }: Program): Promise<Cuda> {
  return new Cuda((await agent.fork()).caller);
}

/** With its shim's variables, whatever they are. */
export function environmentOf({ agent }: Program): Env {
  const entries = readFileSync(`/proc/${agent.pid}/environ`, 'utf8').split('\0').filter(Boolean);
  return Object.fromEntries(entries.map((entry) => entry.split(/=(.*)/s, 2)));
}

/**
 * Has the programs take turns to allocate until not a page is left for any, and expects all the processes on the card
 * to hold this much then, by the driver's figure. Frees what they took.
 */
export async function expectMost(m: Machine, programs: { cuda: Cuda }[], bytes: number, card = 0): Promise<void> {
  const blocks: [Cuda, bigint][] = [];
  for (let size = GiB; size >= page; size /= 2) {
    for (let before = -1; blocks.length > before; ) {
      before = blocks.length;
      for (const { cuda } of programs) {
        const { status, value } = await cuda.alloc(size);
        expect([0, OOM]).toContain(status);
        if (status === 0) blocks.push([cuda, value]);
      }
    }
  }
  expect((await m.used(card)) / MiB, `MiB held on card ${card}`).toBe(bytes / MiB);
  for (const [cuda, block] of blocks) expect(await cuda.free(block)).toBe(0);
}

/** The program can't have a context on this card. */
export async function expectDenied(m: Machine, { cuda }: Program, card = 0): Promise<void> {
  const before = await m.used(card);
  await expect(cuda.start(card)).rejects.toThrow(`error ${OOM}`);
  expect(await m.used(card)).toBe(before);
}

/** The arguments of a `load` that fills the card unless it is paced, and has little work queued. */
export const STEADY_LOAD = ['kernels-ns=5000000', 'burst=20'];

/** The card's processes come to get about this share of its time. */
export async function expectShare(m: Machine, percent: number): Promise<void> {
  // Twice in a row, since an unlimited job that starts late in one window would pass for a limited one.
  const shares: number[] = [];
  const lastTwo = async () => shares.slice(shares.push(await cardShare(m.sim, 2)) - 2);
  const isNear = (share: number) => share > percent / 2 && share < percent + 6;
  await someWindow(lastTwo, (two) => two.length === 2 && two.every(isNear));
}

/** As `Machine.tick`, for many programs at once. It clears the simulator's faults, of which there can be only 64. */
export async function ticks(m: Machine, programs: Program[]): Promise<void> {
  m.sim.clearFaults();
  for (const { agent } of programs)
    m.sim.fault({ call: 'nvmlDeviceGetMemoryInfo', pid: agent.pid, action: 'count', times: 0 });
  const fewest = () => Math.min(...m.sim.truth().faults.map(({ seen }) => seen));
  for (let waits = 0; fewest() < 2; waits++) {
    expect(waits, 'waits for every process to have a tick').toBeLessThan(100);
    await sleep(200);
  }
  m.sim.clearFaults();
}

/** The ledgers that a program has mapped and that still have their names, as it knows them. */
export function mappedLedgers({ agent }: Program): string[] {
  return [...new Set(readFileSync(`/proc/${agent.pid}/maps`, 'utf8').match(/\/\S+\.ledger$/gm))];
}

function replace(path: string, content: Buffer): void {
  const { uid, gid, mode } = statSync(path);
  const draft = `${path}.draft`;
  writeFileSync(draft, content);
  chownSync(draft, uid, gid);
  chmodSync(draft, mode);
  renameSync(draft, path);
}

const zerosFor = (path: string) => Buffer.alloc(statSync(path).size);

/** What may happen to a ledger in use. None of these truncates it. */
export const DAMAGES: Record<string, (path: string) => void> = {
  deleted: (path) => rmSync(path),
  zeroed: (path) => writeFileSync(path, zerosFor(path), { flag: 'r+' }),
  'replaced by its copy': (path) => replace(path, readFileSync(path)),
  'replaced by zeros': (path) => replace(path, zerosFor(path)),
};
