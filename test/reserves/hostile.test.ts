// Whatever lies in the machine's folder may cost time or room, but crashes and hangs nobody.
import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { linkSync, mkdirSync, readdirSync, readFileSync, symlinkSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { addon } from '../../lib/core/addon';
import { formatUuid } from '../../lib/harness/agent/library';
import { expectRoom, GiB, MiB, OOM } from '../support';
import { CONTEXT, card, fileOf, folderOf, noticeOf, post, reserve, roomOn, sealed, uuidOf } from './support';

const named = (number: number): string => number.toString(16).padStart(16, '0');

test('files that are no notices cost nothing, and the dead ones are removed', async (t) => {
  const m = card(t);
  const [job, owner] = [await m.start(reserve(m, 'a', 3 * GiB)), m.bare()];
  const real = readFileSync(fileOf(m, noticeOf(m, job)!.id));
  const target = join(m.home, 'target');
  writeFileSync(target, real);
  execFileSync('mkfifo', [fileOf(m, named(1))]);
  mkdirSync(fileOf(m, named(2)));
  for (const [i, to] of [target, '/dev/zero', fileOf(m, named(1)), fileOf(m, named(6))].entries())
    symlinkSync(to, fileOf(m, named(3 + i)));
  writeFileSync(join(folderOf(m), 'lock'), 'HAMi-core’s');
  truncateSync(await post(m, owner, 10, Buffer.alloc(64)), 2 ** 40);
  for (const [i, bytes] of [0, 7, 63, 64, 1000, real.length - 1].entries())
    await post(m, owner, 20 + i, Buffer.from(real.subarray(0, bytes)));
  const corrupt = await post(m, owner, 30, Buffer.from(real), false);
  for (let i = 0; i < 1500; i++) linkSync(corrupt, fileOf(m, named(1000 + i)));
  for (let i = 0; i < 1500; i++) writeFileSync(fileOf(m, named(5000 + i)), real);

  await expectRoom((await m.start({})).cuda, 5 * GiB - CONTEXT);
  expect(addon().readNotices(folderOf(m))).toHaveLength(2);
  await owner.agent.kill();
  expect(roomOn(m).reserves).toMatchObject([{ bytes: 3 * GiB }]);
  expect(readdirSync(folderOf(m))).toHaveLength(7 + 2);
  expect(readFileSync(target)).toEqual(real);
});

test('a notice of a later release counts, whatever it has added', async (t) => {
  const m = card(t);
  const job = await m.start(reserve(m, 'a', 3 * GiB));
  const later = Buffer.concat([readFileSync(fileOf(m, noticeOf(m, job)!.id)), randomBytes(8000)]);
  await job.agent.kill();
  later.writeUInt16LE(7, 16);
  later.writeUInt32LE(later.length, 20);
  await post(m, m.bare(), 1, later);
  // It still says that its context is on the card.
  await expectRoom((await m.start({})).cuda, 5 * GiB);
});

test('lying figures cost a neighbour room at most, and a job none of its reserve', async (t) => {
  const m = card(t);
  const outer = reserve(m, 'a', 3 * GiB);
  const [model, owner] = [await m.start(reserve(m, 'b', GiB, { inside: outer })), m.bare()];
  const real = readFileSync(fileOf(m, noticeOf(m, model)!.id));
  await model.agent.kill();
  const [job, neighbour] = [await m.start(reserve(m, 'c', GiB)), await m.start({})];
  const uuid = Buffer.from(uuidOf(m).slice(4).replaceAll('-', ''), 'hex');
  const group = real.readBigUInt64LE(80);
  const words = [0n, 1n, 2n, 0x100000001n, 24n, group, 2n ** 43n, 2n ** 63n, 2n ** 64n - 1n, (2n << 48n) | BigInt(GiB)];
  let seed = 1;
  const below = (most: number): number => {
    seed = (seed * 48271) % 0x7fffffff;
    return Math.floor((seed / 0x7fffffff) * most);
  };
  const files = await Promise.all([1, 2, 3, 4, 5, 6].map((number) => post(m, owner, number, Buffer.from(real))));

  let accepted = 0;
  for (let round = 0; round < 100; round++) {
    for (const [i, file] of files.entries()) {
      const lie = Buffer.concat([real, Buffer.alloc(2048)]);
      lie.writeUInt32LE(lie.length, 20);
      lie.writeBigUInt64LE(BigInt(i + 1), 24);
      if (below(3) === 0) lie.fill(0, 64).writeUInt16LE(2, 18); // a launcher's
      for (let changes = below(40); changes > 0; changes--) {
        const at = 32 + 8 * below(below(2) ? 110 : 200);
        if (below(8) === 0) uuid.copy(lie, at);
        else lie.writeBigUInt64LE(words[below(words.length)]!, at);
      }
      writeFileSync(file, sealed(lie), { flag: 'r+' });
    }
    const figures = { index: 0, uuid: formatUuid(uuid), name: '', totalBytes: 8 * GiB, freeBytes: GiB, usedBytes: 0 };
    const { notices, rooms } = addon().readRoom(folderOf(m), () => [figures]);
    accepted += notices.length - 2;
    expect(rooms[0]!.roomBytes).toBeLessThanOrEqual(GiB);
    const burst = await neighbour.cuda.alloc((round % 2 ? 1024 : 2048) * MiB);
    expect([0, OOM]).toContain(burst.status);
    expect((await neighbour.cuda.memoryInfo()).free).toBeLessThanOrEqual(7 * GiB);
    await expectRoom(job.cuda, GiB - CONTEXT);
    await neighbour.cuda.free(burst.value);
  }
  expect(accepted).toBeGreaterThan(100);
});
