// Jobs allocate all over their reserves while greedy neighbours do the same, and are stopped and killed.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { GiB, KINDS, limited, MiB, OOM, type Program } from '../support';
import { CONTEXT, card, heldBy, reserve, startAs, takeAll } from './support';

const SECONDS = Number(process.env.VGPU_TEST_SECONDS ?? 4);
const below = (most: number): number => Math.floor(Math.random() * most);
const [LINEAR, POOLED] = ['linear', 'pool'].map((name) => KINDS.find(({ kind }) => kind === name)!);

test('no allocation within a reserve fails', async (t) => {
  const m = card(t, { releaseMs: 50 });
  const jobs = [
    await startAs(t, m, 1001, reserve(m, 'a', 2 * GiB)),
    await m.start(reserve(m, 'b', 2 * GiB, { memory: 8 * GiB })),
  ];
  const start = (i: number) => startAs(t, m, 1002 + i, i % 2 ? limited(6 * GiB) : {});
  const neighbours: (Program | undefined)[] = [await start(0), await start(1), await start(2)];
  const counts = { within: 0, granted: 0, refused: 0, disturbed: 0 };
  const end = Date.now() + SECONDS * 1000;
  const goesOn = () => Date.now() < end || Math.min(...Object.values(counts)) < 4;

  const work = async ({ cuda, stderr }: Program) => {
    while (goesOn()) {
      const blocks = [];
      for (let left = 2 * GiB - CONTEXT, size = 0; left > 0; left -= size, counts.within++) {
        size = Math.min(left, (1 + below(30)) * 32 * MiB);
        blocks.push(await (below(3) ? LINEAR : POOLED)!.take(cuda, size));
        expect(blocks.at(-1)!.status, stderr()).toBe(0);
      }
      await sleep(below(60));
      for (const block of blocks) await block.release();
      await sleep(below(60));
    }
  };
  const grab = async (i: number) => {
    for (let program = neighbours[i], blocks: bigint[] = []; goesOn(); ) {
      // There may be no room for its context.
      program ??= neighbours[i] = await start(i).catch(() => undefined);
      if (!program) continue;
      try {
        const { status, value } = await program.cuda.alloc(2 ** (1 + below(10)) * MiB);
        if (status === 0) blocks.push(value);
        counts[status === OOM ? 'refused' : 'granted']++;
        if (status === OOM) for (const block of blocks.splice(below(blocks.length), 2)) await program.cuda.free(block);
      } catch (error) {
        if (neighbours[i] === program) throw error;
        [program, blocks] = [undefined, []];
      }
    }
  };
  const disturb = async () => {
    for (; goesOn(); await sleep(below(200))) {
      const [i, kills] = [below(neighbours.length), below(2) === 0];
      const pid = neighbours[i]?.agent.pid;
      if (!pid) continue;
      counts.disturbed++;
      process.kill(pid, 'SIGSTOP');
      await sleep(below(250));
      if (kills) neighbours[i] = undefined;
      process.kill(pid, kills ? 'SIGKILL' : 'SIGCONT');
    }
  };
  // A reserve's holder would wait out a neighbour that had strayed into its room, so the driver is asked too.
  const watch = async () => {
    for (; goesOn(); await sleep(100))
      expect(heldBy(m, ...neighbours.filter((each) => each !== undefined))).toBeLessThanOrEqual(4 * 1024);
  };
  await Promise.all([...jobs.map(work), ...neighbours.map((_, i) => grab(i)), disturb(), watch()]);

  // None of the room has been lost.
  for (const neighbour of neighbours) await neighbour?.agent.kill();
  for (const job of jobs) await m.tick(job);
  const last = await m.start({});
  await takeAll(last);
  expect(heldBy(m, last)).toBe(4 * 1024);
});
