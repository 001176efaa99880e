// `vgpu-ctl serve`, over real ledgers, as a scraper and promtool see it.
import { execFileSync, spawnSync } from 'node:child_process';
import { copyFileSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { eventually, GiB, limited, MiB, simulated } from '../support';
import { needs, pod, run, serve, twoCards } from './service';

const rules = join(packageRoot, 'deploy', 'prometheus');

/** The values of the samples of a series that have each of these labels. */
function values(text: string, name: string, ...labels: string[]) {
  const lines = text.split('\n').filter((line) => line.startsWith(`${name}{`));
  return lines
    .filter((line) => labels.every((label) => line.includes(label)))
    .map((line) => Number(line.split(' ').at(-1)));
}

function expectValid(text: string) {
  expect(spawnSync('promtool', ['check', 'metrics'], { input: text, encoding: 'utf8' })).toMatchObject({
    status: 0,
    stderr: '',
  });
  const series = text.split('\n').flatMap((line) => /^[^#].* /s.exec(line) ?? []);
  expect(new Set(series).size).toBe(series.length);
}

test("a user's group and a pod are exported as the driver sees them", async (t) => {
  const m = simulated(t, twoCards);
  const train = await m.start({ ...limited('2g'), VGPU_GROUP: 'train', CUDA_DEVICE_SM_LIMIT: '40' });
  await train.cuda.alloc(GiB);
  await train.cuda.free((await train.cuda.alloc(512 * MiB)).value);
  await train.cuda.alloc(4 * GiB);
  const tenant = await m.start({
    ...limited('3g'),
    CUDA_DEVICE_MEMORY_SHARED_CACHE: pod(m, 'sim'),
    CUDA_VISIBLE_DEVICES: '1',
  });
  await tenant.cuda.alloc(2 * GiB);
  const [first, second] = m.sim.truth().cards;

  const server = await serve(t, m);
  const ofTrain = async (name: string, ...more: string[]) =>
    values(await server.scrape(), `vgpu_group_${name}`, 'group="train"', first.uuid, ...more);
  await eventually(() => ofTrain('memory_used_bytes')).toEqual([first.usedBytes]);
  expect(await ofTrain('memory_limit_bytes')).toEqual([2 * GiB]);
  expect(await ofTrain('memory_kind_bytes', 'kind="linear"')).toEqual([GiB]);
  expect((await ofTrain('memory_peak_bytes'))[0]).toBeGreaterThanOrEqual(first.peakBytes);
  expect(await ofTrain('compute_limit_ratio')).toEqual([0.4]);
  await eventually(() => ofTrain('compute_used_ratio')).toEqual([0]);
  expect(await ofTrain('compute_held_seconds_total')).toEqual([0]);
  expect(await ofTrain('refusals_total')).toEqual([1]);
  expect(await ofTrain('processes')).toEqual([1]);

  const hami = [
    'namespace="lab",pod="sim",container="main",vdevice_index="',
    `device_uuid="${second.uuid}",zone="vGPU"`,
  ];
  await eventually(async () => values(await server.scrape(), 'hami_vgpu_memory_used_bytes', ...hami)).toEqual([
    second.usedBytes,
  ]);
  expect(values(await server.scrape(), 'hami_vgpu_memory_limit_bytes', ...hami)).toEqual([3 * GiB]);

  await train.agent.kill();
  expect(await ofTrain('memory_used_bytes')).toEqual([0]);
  expect(await ofTrain('processes')).toEqual([0]);
});

test("a pod's cards have the node's order, whichever it used first", async (t) => {
  const m = simulated(t, twoCards);
  const tenant = await m.start({ CUDA_DEVICE_MEMORY_SHARED_CACHE: pod(m, 'sim'), CUDA_VISIBLE_DEVICES: '1' });
  await m.start({ CUDA_DEVICE_MEMORY_SHARED_CACHE: pod(m, 'sim'), CUDA_VISIBLE_DEVICES: '0' });
  await tenant.cuda.alloc(GiB);
  const text = await (await serve(t, m)).scrape();
  const buffers = m.sim
    .truth()
    .cards.map(({ uuid }, i) => values(text, 'hami_vgpu_memory_buffer_bytes', `vdevice_index="${i}"`, uuid));
  expect(buffers).toEqual([[0], [GiB]]);
  expect(text).not.toContain('podname');
});

test("an idle pod is at zero, until a rollback leaves its series to HAMi's monitor", async (t) => {
  const m = simulated(t);
  const cache = pod(m, 'sim');
  await (await m.start({ ...limited('1g'), CUDA_DEVICE_MEMORY_SHARED_CACHE: cache })).agent.kill();
  const server = await serve(t, m);
  expect(values(await server.scrape(), 'hami_container_device_utilization_ratio')).toEqual([0]);
  writeFileSync(cache, '');
  expect(await server.scrape()).not.toContain('hami_');
});

test('a fault fails /healthz but not /livez, and scraping does not take the card back', async (t) => {
  const m = simulated(t, twoCards);
  const server = await serve(t, m);
  m.sim.event({ card: 0, type: 'xid', xid: 13, count: 3 });
  m.sim.event({ card: 1, type: 'xid', xid: 95 });
  await eventually(() => server.status('/healthz')).toBe(503);
  const text = await server.scrape();
  expect(values(text, 'vgpu_card_healthy')).toEqual([1, 0]);
  expect(values(text, 'vgpu_card_xids_total', 'xid="13",class="application"', 'device_index="0"')).toEqual([3]);
  await eventually(() => m.sim.resetCard(1)).toBe(true);
  expect([await server.status('/livez?x'), await server.status('/'), await server.status('/metrics', 'POST')]).toEqual([
    200, 404, 405,
  ]);
  expect(await server.stop()).toBe(0);
});

test('a bad address, or one in use, is one clear error', async (t) => {
  const m = simulated(t);
  const { url } = await serve(t, m);
  expect(await run(t, m, ['serve', '--listen', new URL(url).host])).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('in use'),
  });
  for (const address of ['localhost', '70000', '']) {
    expect(await run(t, m, ['serve', '--listen', address])).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('HOST:PORT'),
    });
  }
});

test('a corrupt ledger costs only itself, and odd names stay labels', async (t) => {
  needs(t, 'promtool');
  const m = simulated(t, twoCards);
  const good = `${pod(m, 'good')}.ledger`;
  await m.start({ ...limited('1g'), VGPU_LEDGER: good });
  const bytes = readFileSync(good);
  writeFileSync(`${pod(m, 'empty')}.ledger`, '');
  writeFileSync(`${pod(m, 'short')}.ledger`, bytes.subarray(0, 5000));
  execFileSync('mkfifo', [`${pod(m, 'fifo')}.ledger`]);
  symlinkSync(good, `${pod(m, 'link')}.ledger`);
  mkdirSync(`${pod(m, 'folder')}.ledger`);
  copyFileSync(good, `${pod(m, 'a"} 1\nforged{b="\\', 'odd')}.ledger`);
  copyFileSync(good, `${pod(m, 'good', 'earlier')}.ledger`);
  const scrambled = `${pod(m, 'scrambled')}.ledger`;

  const server = await serve(t, m);
  const unreadable = (await server.scrape()).match(/(?<=^vgpu_group_ledger_unreadable.*pod=")\w+/gm);
  expect(unreadable?.sort()).toEqual(['empty', 'fifo', 'folder', 'link', 'short']);
  const damage = fc.array(
    fc.tuple(fc.integer({ min: 16, max: 6000 }), fc.uint8Array({ minLength: 1, maxLength: 600 })),
    { minLength: 1 },
  );
  const survives = fc.asyncProperty(damage, async (patches) => {
    const copy = Buffer.from(bytes);
    for (const [at, patch] of patches) copy.set(patch, at);
    writeFileSync(scrambled, copy);
    const text = await server.scrape();
    expectValid(text);
    expect(text).not.toMatch(/^forged/m);
    expect(values(text, 'hami_vgpu_memory_limit_bytes', 'pod="good"')).toContain(GiB);
  });
  await fc.assert(survives, { numRuns: 20 });
});

test('the alert rules pass their tests', (t) => {
  needs(t, 'promtool');
  const result = spawnSync('promtool', ['test', 'rules', join(rules, 'alerts.test.yml')], { encoding: 'utf8' });
  expect(result.status, result.stdout + result.stderr).toBe(0);
});
