// Launchers' notices that are well made, and lie. They may cost time or room, but the leader and the viewers go on.
import { execFileSync } from 'node:child_process';
import {
  closeSync,
  constants,
  mkdirSync,
  openSync,
  readdirSync,
  readFileSync,
  readSync,
  renameSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { watchMachine } from '../../lib';
import { machineText } from '../../lib/cli/render/machine';
import { addon } from '../../lib/core/addon';
import { renderMetrics } from '../../lib/monitor/metrics/render';
import { fileOf, post, sealed, uuidOf } from '../reserves/support';
import { eventually, GiB, simulated } from '../support';
import { leaders, machineFolder, queued, started } from './support';

/** Where a launcher's notice has its counts, and its ids, sizes and times: see machine/notice.h. */
const COUNTS = [64, 68, 72, 76, 112, 376, 640, 644, 1036];
const WORDS = [32, 40, 48, 80, 88, 96, 104, 648, 656, 664, 672, 1040, 1048, 1064];
const AT = { size: 80, group: 88, held: 384, revision: 1032 };
const ROUNDS = 150;

test("lying launchers end neither the leader nor a viewer, and an honest job's turn still comes", async (t) => {
  const m = simulated(t);
  const folder = machineFolder(m);
  const holder = await started(t, m, '--reserve 20GiB');
  const waiter = await queued(t, m, '--reserve 20GiB');
  // After a stall there are two for a moment, and the later one leaves.
  await eventually(() => leaders(folder)).toHaveLength(1);
  const [leader] = leaders(folder);
  const leaderName = readdirSync(folder).find((name) => name.endsWith('.leader'))!;
  const models = addon()
    .readNotices(folder)
    .map(({ id }) => readFileSync(fileOf(m, id)));
  const owner = m.bare();
  const files = await Promise.all([1, 2, 3, 4, 5, 6].map((id) => post(m, owner, id, Buffer.from(models[0]!))));
  // With no inbox, the leader would pass them over.
  const inboxes = files.map((_, i) => {
    const path = join(folder, `${`${i + 1}`.padStart(16, '0')}.${leaderName.split('.')[1]}.inbox`);
    execFileSync('mkfifo', [join(m.home, 'pipe')]);
    const fd = openSync(join(m.home, 'pipe'), constants.O_RDWR | constants.O_NONBLOCK);
    t.onTestFinished(() => closeSync(fd));
    renameSync(join(m.home, 'pipe'), path);
    return fd;
  });

  let seed = 1;
  const anyOf = <T>(items: readonly T[]): T => {
    seed = (seed * 48271) % 0x7fffffff;
    return items[Math.floor((seed / 0x7fffffff) * items.length)]!;
  };
  const size = models[0]!.readBigUInt64LE(AT.size);
  const groups = models.map((model) => model.readBigUInt64LE(AT.group));
  const words = [0n, 1n, 2n, 3n, ...groups, size, size - BigInt(19 * GiB), 2n ** 63n, 2n ** 64n - 1n];
  const uuid = Buffer.from(uuidOf(m).slice(4).replaceAll('-', ''), 'hex');

  // In this process, the simulator is reached only by `simulate`, which has a folder of its own.
  const simulatedHome = join(m.home, `vgpu-${process.getuid!()}`, 'simulated');
  mkdirSync(simulatedHome, { recursive: true, mode: 0o700 });
  symlinkSync(folder, join(simulatedHome, 'vgpu-machine'));

  let [round, shown] = [0, 0];
  for await (const machine of watchMachine({ simulate: true, env: m.bareEnv(), intervalMs: 5 })) {
    machineText(machine);
    await renderMetrics({ ok: true, watchedSince: null, overall: null, cards: [] }, machine);
    shown += machine.queue.length + machine.reserves.length - 2;
    if (++round > ROUNDS) break;
    for (const [i, file] of files.entries()) {
      const lie = Buffer.from(anyOf(models));
      lie.writeBigUInt64LE(BigInt(i + 1), 24);
      lie.writeUInt32LE(round, AT.revision);
      for (const at of COUNTS) if (anyOf([true, false])) lie.writeUInt32LE(anyOf([0, 1, 1, 2, 16]), at);
      for (const at of WORDS) if (anyOf([true, false, false])) lie.writeBigUInt64LE(anyOf(words), at);
      for (const place of [0, 16]) if (anyOf([true, false])) uuid.copy(lie, AT.held + place);
      writeFileSync(file, sealed(lie), { flag: 'r+' });
      if (addon().unreadBytes(inboxes[i]!) > 0) readSync(inboxes[i]!, Buffer.alloc(65_536));
    }
    writeFileSync(join(folder, leaderName), '\n', { flag: constants.O_WRONLY | constants.O_NONBLOCK });
  }
  expect(shown).toBeGreaterThan(ROUNDS);
  await eventually(() => leaders(folder)).toEqual([leader]);
  expect(waiter.output()).not.toContain('no longer fits');

  await owner.agent.kill();
  await holder.finish();
  await waiter.starts();
});
