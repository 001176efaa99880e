// Which cards a job gets, and what it sees of the rest.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { reserve } from '../../lib';
import { workloadPath } from '../../lib/core/paths';
import { chooseCards, visibleName } from '../../lib/scheduling/placement';
import { background, launch, OOM, TWO_CARDS, vgpu, write } from '../cli/helpers';
import { type User, Workstation } from '../nesting/workstation';
import { eventually, GiB, simulated } from '../support';
import { job, queued, started } from './support';

test('a job takes the card that fits most tightly, and --cards takes all or none', async (t) => {
  const m = simulated(t, TWO_CARDS);
  const small = await started(t, m, '--reserve 10GiB', '1');
  const both = await queued(t, m, '--reserve 8GiB --cards 2', 'on each of 2 cards');
  await (await started(t, m, '--reserve 24GiB', '0')).finish();
  await small.finish();
  await both.starts('0,1');
});

test.for(['--device 1', '--device 1 --reserve 1GiB'])('under %s, CUDA shows that card alone', async (options, t) => {
  const m = simulated(t, TWO_CARDS);
  const { cuda } = await launch(m, options);
  expect(await m.used(1)).toBe(m.context);
  expect(await m.used(0)).toBe(0);
  expect((await cuda.alloc(17 * GiB)).status).toBe(OOM);
  const { stdout } = await vgpu(m, [
    'run',
    ...options.split(' '),
    'sh',
    '-c',
    'echo $CUDA_DEVICE_ORDER $CUDA_VISIBLE_DEVICES',
  ]);
  expect(stdout).toBe('PCI_BUS_ID 1\n');
});

test("the caller's CUDA_VISIBLE_DEVICES holds", async (t) => {
  const m = simulated(t, TWO_CARDS);
  const env = { CUDA_VISIBLE_DEVICES: m.sim.truth().cards[0]!.uuid };
  await job(t, m, '--reserve 1GiB', undefined, env).starts('0');
  expect(await vgpu(m, 'run --device 1 -- true', env)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('allows only card 0'),
  });
});

test('a card with a fault on record is passed over', async (t) => {
  const m = simulated(t, TWO_CARDS);
  const fault = { cause: 'Xid 79', remedy: 'reboot', time: '', driverAsked: false, wasDown: false };
  const bootId = readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim();
  const cards = [{ index: 1, uuid: m.sim.truth().cards[1]!.uuid, name: '', fault }];
  write(join(m.home, 'health', 'health.json'), JSON.stringify({ bootId, cards }));
  expect((await started(t, m, '--reserve 1GiB', '0')).output()).toContain('a fault is on record for card 1');
  expect(await vgpu(m, 'run --device 1 -- true')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('vgpu-ctl health'),
  });
});

test("a fault that one user's watcher has found keeps all users' jobs off, until it is cleared", async (t) => {
  const w = await Workstation.boot(t, TWO_CARDS);
  const inBackground = (user: User, ...command: string[]) => {
    const [file, ...words] = [...w.login(user), 'vgpu-ctl', ...command];
    return background(t, file!, words, w.m.bareEnv());
  };
  const echo = ['--', 'sh', '-c', 'echo "on $CUDA_VISIBLE_DEVICES."; read -r line'];
  const holders = ['0', '1'].map((card) =>
    inBackground('first', 'run', '--reserve', '12GiB', '--device', card, ...echo),
  );
  for (const holder of holders) await holder.says('on ');
  const waiter = inBackground('first', 'run', '--reserve', '14GiB', ...echo);
  await waiter.says('waiting');

  const watcher = inBackground('root', 'health', '--json');
  await watcher.says('"healthy"');
  w.m.sim.event({ card: 1, type: 'xid', xid: 95 });
  await watcher.says('"fault"');
  watcher.child.kill('SIGKILL');
  for (const holder of holders.toReversed()) {
    holder.child.stdin.end();
    await holder.ended;
  }
  await waiter.says('starting on card 0');

  const { code, stderr } = await w.vgpu('second', 'run --device 1 -- true');
  expect(code).toBe(1);
  const clear = /'vgpu-ctl (health --clear GPU-.*)'/.exec(stderr)![1]!;
  expect(await w.must('second', clear)).toContain(w.m.sim.truth().cards[1]!.uuid.slice(0, 12));
  await w.must('first', 'run --device 1 -- true');
});

test('a job gets its own card, though one before that has vanished during its wait', async (t) => {
  const m = simulated(t, { cards: [8, 8, 8].map((size) => ({ bytes: size * GiB })) });
  const holder = await started(t, m, '--reserve 6GiB --device 1', '1');
  const hold = `${workloadPath('bench')} hold bytes=${GiB}`;
  const waiter = job(t, m, '--reserve 6GiB --device 1', hold);
  await waiter.waits();
  const { uuid } = m.sim.truth().cards[1]!;
  m.sim.set({ card: 0, presence: 'vanished' });
  await holder.finish();
  await eventually(() => m.sim.truth().cards.find((card) => card.uuid === uuid)!.usedBytes).toBe(GiB + m.context);
});

test("the API's reserve names its card by UUID if another has vanished during its wait", async (t) => {
  const m = simulated(t, TWO_CARDS);
  vi.stubEnv('VGPU_SIM_STATE', m.sim.statePath);
  t.onTestFinished(() => void vi.unstubAllEnvs());
  const options = { simulate: true, env: m.bareEnv(), device: 1, reserve: '10GiB' };
  const first = await reserve(options);
  const onWait = () => {
    m.sim.set({ card: 0, presence: 'vanished' });
    void first.release();
  };
  const second = await reserve({ ...options, onWait });
  expect([first, second].map(({ env }) => env.CUDA_VISIBLE_DEVICES)).toEqual(['1', first.cards[0]!.uuid]);
  await second.release();
});

test('CUDA_VISIBLE_DEVICES is read as CUDA reads it', () => {
  const figures = { totalBytes: GiB, usedBytes: 0, freeBytes: GiB };
  const cards = [0, 1, 2].map((index) => ({
    index,
    uuid: `GPU-${index}0000000-0000-4000-8000-000000000000`,
    name: 'X',
    ...figures,
  }));
  const chosen = (list: string, among = cards, more = {}) =>
    chooseCards(among, { CUDA_VISIBLE_DEVICES: list, ...more }, undefined).map(({ index }) => index);
  expect([chosen('2, 0'), chosen('0,-1,2'), chosen('1,7,2'), chosen('GPU-2')]).toEqual([[0, 2], [0], [1], [2]]);
  for (const list of ['', '-1', '1,1', 'none']) expect(() => chosen(list)).toThrow('leaves the job no card');
  expect(() => chosen('MIG-1')).toThrow('MIG');

  const mixed = cards.map((card) => ({ ...card, name: `X${card.index}` }));
  expect(() => chosen('1', mixed)).toThrow('CUDA_DEVICE_ORDER=PCI_BUS_ID');
  expect(chosen('1', mixed, { CUDA_DEVICE_ORDER: 'PCI_BUS_ID' })).toEqual([1]);
  expect(visibleName(cards[2]!, cards.slice(1))).toBe(cards[2]!.uuid);
});
