// Managed memory has its room kept once, whether it lies on the card or on the host.
import { expect, test } from 'vitest';
import { OUT } from '../../lib/harness/agent';
import { vgpu } from '../cli/helpers';
import { eventually, GiB, granted, MiB } from '../support';
import { CARD, CONTEXT, card, heldBy, reserve, roomOn, takeAll } from './support';

test.for([0, 1, 3])('with %i GiB of 3 on the card, others get all the room but the reserve', async (touched, t) => {
  const m = card(t, { managedResident: 'touch' });
  const outsider = m.bare();
  await outsider.cuda.start();
  await granted(outsider.cuda.alloc(GiB - CONTEXT));
  const job = await m.start(reserve(m, 'job', 4 * GiB));
  const block = await granted(job.cuda.attempt('cuMemAllocManaged', OUT, 3 * GiB, 1));
  if (touched) await job.cuda.must('cuMemsetD8_v2', block, 0, touched * GiB);
  await m.tick(job);

  const room = CARD - 5 * GiB;
  await eventually(() => roomOn(m).roomBytes).toBe(room);
  await eventually(() => roomOn(m).reserves).toMatchObject([{ usedBytes: CONTEXT + touched * GiB }]);
  expect((await vgpu(m, `run --reserve ${room / MiB + 64}MiB --wait 0 -- true`)).code).toBe(124);
  expect((await vgpu(m, `run --reserve ${room / MiB}MiB --wait 1m -- true`)).code).toBe(0);
  const neighbour = await m.start({});
  await takeAll(neighbour);
  expect(heldBy(m, neighbour)).toBe(room / MiB);

  await job.cuda.free(block);
  await takeAll(neighbour);
  await takeAll(job);
  expect([heldBy(m, neighbour), heldBy(m, job)]).toEqual([room / MiB, 4096]);
});
