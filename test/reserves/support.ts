// What the tests of reserves share. They place jobs by the variables that `run` would set, so that no queue has a say.
import { chmodSync, cpSync, existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, type TestContext } from 'vitest';
import { addon, type CardRoom, type ProcessNotice } from '../../lib/core/addon';
import type { Cuda } from '../../lib/harness/agent';
import type { MachineOptions } from '../../lib/harness/simulator';
import { CARDS_VARIABLE, reserving, running, staying } from '../../lib/quota/launch/scope';
import { parseLimits } from '../../lib/quota/limits/values';
import { type Env, GiB, type Machine, MiB, NO_EXTRAS, native, OOM, type Program, simulated, wrapper } from '../support';

export const CARD = 8 * GiB;
export const CONTEXT = 128 * MiB;

export function card(t: TestContext, options: MachineOptions = {}): Machine {
  return simulated(t, { cards: [{ bytes: CARD }], contextBytes: CONTEXT, ...NO_EXTRAS, ...options });
}

export const folderOf = (m: Machine): string => addon().machineFolder({ VGPU_HOME: m.bareEnv().VGPU_HOME });
export const uuidOf = (m: Machine, index = 0): string => m.sim.truth().cards[index]!.uuid;
const ledgerOf = (m: Machine, name: string): string => join(m.home, 'runs.d', `private-${name}@0-0.ledger`);

/** These variables, and those that keep a job inside their groups. */
export const within = (m: Machine, env: Env): Env => ({
  ...env,
  ...staying({ ...env, VGPU_HOME: m.bareEnv().VGPU_HOME }),
});

interface ReserveOptions {
  memory?: number;
  inside?: Env;
  cards?: number[];
}

/** The variables of a job with this reserve, which is also its limit unless `memory` is given. */
export function reserve(m: Machine, name: string, bytes: number, options: ReserveOptions = {}): Env {
  const { memory = bytes, inside, cards = [0] } = options;
  mkdirSync(join(m.home, 'runs.d'), { recursive: true });
  chmodSync(join(m.home, 'runs.d'), 0o777);
  return {
    ...(inside && within(m, inside)),
    ...running(parseLimits({ memory }), false, ledgerOf(m, name)),
    ...reserving(`${bytes / MiB}MiB`, ledgerOf(m, name)),
    [CARDS_VARIABLE]: cards.map((index) => uuidOf(m, index)).join(),
  };
}

/** Starts a program as another user, whose umask would keep everyone else out. */
export function startAs(t: TestContext, m: Machine, uid: number, env: Env = {}): Promise<Program> {
  // The checkout may be in a home that they can't enter.
  const copy = join(m.home, 'native');
  if (!existsSync(copy)) cpSync(native, copy, { recursive: true });
  chmodSync(m.home, 0o1777);
  const asUser = wrapper(t, 'setpriv', `--reuid=${uid}`, `--regid=${uid}`, '--clear-groups');
  return m.start(
    { ...env, LD_PRELOAD: join(copy, 'libvgpu.so'), LD_LIBRARY_PATH: join(copy, 'simulator') },
    { wrapper: [...asUser, 'sh', '-c', 'umask 077; exec "$@"', 'sh'], program: join(copy, 'repros', 'agent') },
  );
}

/** Allocates until not a page is left, and keeps it all. */
export async function takeAll({ cuda }: { cuda: Cuda }): Promise<bigint[]> {
  const blocks: bigint[] = [];
  for (let size = GiB; size >= 2 * MiB; ) {
    const { status, value } = await cuda.alloc(size);
    expect([0, OOM]).toContain(status);
    if (status === 0) blocks.push(value);
    else size /= 8;
  }
  return blocks;
}

/** In MiB, by the driver's figure. */
export function heldBy(m: Machine, ...programs: Program[]): number {
  const pids = programs.map(({ agent }) => agent.pid);
  const theirs = m.sim.truth().cards[0]!.processes.filter(({ pid }) => pids.includes(pid));
  return theirs.reduce((sum, { usedBytes }) => sum + usedBytes, 0) / MiB;
}

/** As the queue reads it. */
export function roomOn(m: Machine): CardRoom {
  const read = () =>
    m.sim.truth().cards.map(({ index, uuid, totalBytes, freeBytes }) => {
      return { index, uuid, name: '', totalBytes, freeBytes, usedBytes: totalBytes - freeBytes };
    });
  return addon().readRoom(folderOf(m), read).rooms[0]!;
}

export function noticeOf(m: Machine, { agent }: Program): ProcessNotice | undefined {
  return addon()
    .readNotices(folderOf(m))
    .find((notice): notice is ProcessNotice => notice.kind === 'process' && notice.pid === agent.pid);
}

export const fileOf = (m: Machine, id: string): string => join(folderOf(m), `${id}.notice`);

/** Makes the notice's checksum right: see machine/read.c. */
export function sealed(notice: Buffer): Buffer {
  let sum = 0n;
  for (let at = 16; at + 8 <= Math.min(notice.readUInt32LE(20), notice.length); at += 8) {
    sum = BigInt.asUintN(64, (sum ^ notice.readBigUInt64LE(at)) * 0x9e3779b97f4a7c15n);
    sum ^= sum >> 29n;
  }
  notice.writeBigUInt64LE(sum | 1n, 8);
  return notice;
}

/** Has a program keep a file live, as a notice's owner does, with these of its bytes locked. */
async function keepLive({ agent }: Program, path: string, lockedBytes = 2): Promise<void> {
  const [O_RDWR, F_OFD_SETLK, F_WRLCK] = [2, 37, 1];
  const lock = Buffer.alloc(32);
  lock.writeUInt16LE(F_WRLCK);
  lock.writeUInt32LE(lockedBytes, 16);
  const { status: fd } = await agent.call('open', path, O_RDWR);
  expect((await agent.call('fcntl', fd, F_OFD_SETLK, lock)).status).toBe(0);
}

/** Puts a live file in the folder, with the id in its header and its name. */
export async function post(m: Machine, owner: Program, number: number, content: Buffer, seals = true): Promise<string> {
  const [id, draft] = [number.toString(16).padStart(16, '0'), join(m.home, `draft-${number}`)];
  if (content.length >= 32) content.writeBigUInt64LE(BigInt(number), 24);
  mkdirSync(folderOf(m), { recursive: true });
  writeFileSync(draft, seals && content.length >= 32 ? sealed(content) : content);
  await keepLive(owner, draft);
  expect((await owner.agent.call('link', draft, fileOf(m, id))).status).toBe(0);
  return draft;
}
