// The whole watcher, through the command line and the addon, on the simulator's injected faults.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { simulated } from '../support';
import { openCards, probe, run, soon, start, twoCards, watch } from './service';

describe.concurrent('health', () => {
  test('a failing wait is one line, is retried afresh without spinning, and is recovered from', async (t) => {
    const m = simulated(t, twoCards);
    const watcher = await watch(t, m);
    const inits = m.fault({ call: 'nvmlInit*', action: 'count', times: 0 });
    const waits = m.fault({ call: 'nvmlEventSetWait', action: 'count', times: 0 });
    m.sim.set({ eventWait: 'fails' });
    await soon(t, () => inits().seen).toBeGreaterThanOrEqual(3);
    expect(await probe(t, m)).toMatchObject({ status: 1, reasons: ['nvml-error', 'nvml-error'] });
    expect(waits().seen).toBeLessThan(20);
    m.sim.set({ eventWait: 'ok' });
    await watcher.sees({ health: 'healthy' });
    expect(watcher.changes()).toMatchObject([
      { health: 'healthy' },
      { health: 'unhealthy', detail: expect.stringMatching(/^nvmlEventSetWait_v2: .+ 999/), cards: [{}, {}] },
      { health: 'healthy' },
    ]);
    expect(await watcher.stop()).toBe(0);
  });

  test.for([{ eventWait: 'timesOut' as const }, { floodXid: 13, card: 0 }])('%o makes no spin', async (knobs, t) => {
    const m = simulated(t, twoCards);
    const watcher = await watch(t, m);
    const startedAt = performance.now();
    const waits = m.fault({ call: 'nvmlEventSetWait', action: 'count', times: 0 });
    m.sim.set(knobs);
    const perRound = knobs.floodXid ? 256 : 1;
    await soon(t, () => waits().seen).toBeGreaterThan(2 * perRound);
    const { seen } = waits();
    expect(seen).toBeLessThan(perRound * (3 + (performance.now() - startedAt) / 240));
    expect(await probe(t, m)).toMatchObject({ status: 0 });
    expect(watcher.lines).toHaveLength(knobs.floodXid ? 2 : 1);
  });

  test('a registration that spoils the event set costs its own card only, and the set is replaced', async (t) => {
    const m = simulated(t, twoCards);
    m.fault({ call: 'nvmlDeviceRegisterEvents', nth: 2, fail: 999 });
    const sets = m.fault({ call: 'nvmlEventSetCreate', action: 'count', times: 0 });
    const inits = m.fault({ call: 'nvmlInit*', action: 'count', times: 0 });
    const watcher = await watch(t, m);
    t.expect(sets().seen).toBeGreaterThan(inits().seen);
    m.sim.event({ card: 0, type: 'xid', xid: 31 });
    await soon(t, () => watcher.changes().find(({ type }) => type === 'event')).toMatchObject({ xid: 31 });
    const marked = watcher.changes().filter(({ health }) => health === 'unhealthy');
    t.expect(marked).toMatchObject([{ reason: 'card-error', cards: [{ index: 1 }] }]);
  });

  test('a fatal Xid marks its card alone, across a kill, until a reset, which the watcher does not block', async (t) => {
    const m = simulated(t, twoCards);
    const first = await watch(t, m);
    expect(m.sim.resetCard(1)).toBe(false);
    m.sim.event({ card: 0, type: 'xid', xid: 31 });
    await first.sees({ type: 'event', xid: 31, class: 'application', cards: [{ index: 0 }] });
    m.sim.event({ card: 1, type: 'xid', xid: 119 });
    await first.sees({ health: 'unknown', reason: 'polled', cards: [{ index: 0 }] });
    expect(first.changes().at(-2)).toMatchObject({
      reason: 'fault',
      cards: [{ index: 1, uuid: m.sim.truth().cards[1].uuid }],
    });
    await soon(t, () => openCards(m)).toEqual([false, false]);
    await first.stop('SIGKILL');

    expect(await probe(t, m)).toMatchObject({ status: 1, watchedSince: null, reasons: ['ok', 'fault'] });
    const second = await watch(t, m);
    expect(await probe(t, m)).toMatchObject({ watchedSince: expect.any(String), reasons: ['polled', 'fault'] });
    m.sim.set({ card: 1, recoveryAction: 'reset' });
    await soon(t, () => readFileSync(join(m.home, 'health', 'health.json'), 'utf8')).toContain('"driverAsked":true');
    await soon(t, () => m.sim.resetCard(1)).toBe(true);
    await soon(t, async () => (await probe(t, m)).reasons).toEqual(['ok', 'ok']);
    expect(openCards(m)).toEqual([true, true]);
    expect(second.lines.join()).toContain('the driver no longer asks');
  });

  test('on a driver with no recovery action, the energy counter shows the reset', async (t) => {
    const m = simulated(t, { ...twoCards, recoveryAction: 'unsupported' });
    const watcher = await watch(t, m);
    await soon(t, () => Date.now() - Date.parse(watcher.changes()[0].time)).toBeGreaterThan(6000);
    m.sim.event({ card: 0, type: 'doubleBitEcc' });
    await watcher.saw({ reason: 'fault', detail: expect.stringContaining('ECC') });
    await soon(t, () => m.sim.resetCard(0)).toBe(true);
    await watcher.saw({ health: 'healthy', detail: expect.stringContaining('energy') });
  });

  test('--clear reaches every running watcher, and a new boot clears too', async (t) => {
    const m = simulated(t, twoCards);
    const watchers = [await watch(t, m), await watch(t, m)];
    m.sim.event({ card: 0, type: 'xid', xid: 79 });
    for (const watcher of watchers) await watcher.sees({ reason: 'polled' });
    expect(await run(t, m, ['health', '--clear', 'first'])).toMatchObject({ status: 2 });
    expect((await run(t, m, ['health', '--clear', '1'])).stdout).toContain('Nothing to clear');
    expect((await run(t, m, ['health', '--clear', '0'])).stdout).toContain(m.sim.truth().cards[0].uuid);
    for (const watcher of watchers) await watcher.sees({ health: 'healthy' });

    m.sim.event({ card: 1, type: 'xid', xid: 79 });
    for (const watcher of watchers)
      await watcher.saw({ reason: 'fault', cards: [expect.objectContaining({ index: 1 })] });
    for (const watcher of watchers) await watcher.stop();
    expect(readdirSync(join(m.home, 'health'))).toEqual(['health.json']);
    expect(await probe(t, m)).toMatchObject({ reasons: ['ok', 'fault'] });
    const path = join(m.home, 'health', 'health.json');
    writeFileSync(path, JSON.stringify({ ...JSON.parse(readFileSync(path, 'utf8')), bootId: 'earlier' }));
    expect(await probe(t, m)).toMatchObject({ status: 0 });
  });

  test('DP_DISABLE_HEALTHCHECKS spares the Xids that it lists', async (t) => {
    const m = simulated(t, twoCards);
    const watcher = await watch(t, m, { DP_DISABLE_HEALTHCHECKS: '119, oops' });
    m.sim.event({ card: 0, type: 'xid', xid: 119 });
    m.sim.event({ card: 1, type: 'xid', xid: 120 });
    await watcher.sees({ reason: 'polled' });
    expect(await probe(t, m)).toMatchObject({ reasons: ['polled', 'fault'] });
    expect(watcher.notes).toEqual([expect.stringContaining('"oops"')]);
    await watcher.stop();
    expect(await probe(t, m, { DP_DISABLE_HEALTHCHECKS: 'all' })).toMatchObject({ status: 0 });
  });

  test('a card that is lost while watched leaves the other healthy', async (t) => {
    const m = simulated(t, twoCards);
    await watch(t, m);
    m.sim.set({ card: 0, presence: 'lost' });
    await soon(t, async () => (await probe(t, m)).reasons).toEqual(['lost', 'ok']);
  });

  test('a late driver is waited for', async (t) => {
    const m = simulated(t, { nvml: 'notLoaded' });
    const watcher = await watch(t, m);
    m.sim.set({ nvml: 'ok' });
    await watcher.sees({ health: 'healthy' });
    expect(watcher.changes().map((change) => change.reason)).toEqual(['no-driver', 'ok']);
  });

  test('a hung call is reported, and SIGTERM ends the watcher while it hangs', async (t) => {
    const m = simulated(t);
    const watcher = await watch(t, m);
    m.sim.fault({ call: 'nvmlEventSetWait', action: 'hang', times: 0 });
    await watcher.sees({ reason: 'nvml-hung', detail: expect.stringContaining('nvmlEventSetWait_v2') });
    expect(await probe(t, m)).toMatchObject({ status: 1, reasons: ['nvml-hung'] });
    expect(await watcher.stop()).toBe(0);
  });

  test('without a watcher, --once says what it cannot know, and notices a vanished card', async (t) => {
    const m = simulated(t, twoCards);
    const [{ uuid }] = m.sim.truth().cards;
    m.sim.set({ card: 1, events: false });
    const plain = await run(t, m, ['health', '--once']);
    expect(plain).toMatchObject({ status: 0, stdout: expect.stringContaining('past events are unknown') });
    m.sim.set({ card: 0, presence: 'vanished' });
    expect(await probe(t, m)).toMatchObject({ status: 1, reasons: ['no-events', 'missing'] });
    await run(t, m, ['health', '--clear', uuid.toLowerCase()]);
    expect(await probe(t, m)).toMatchObject({ status: 0, reasons: ['no-events'] });
  });

  test('a damaged or unwritable state is warned of, and the watch goes on', async (t) => {
    const m = simulated(t);
    await probe(t, m);
    const path = join(m.home, 'health', 'health.json');
    writeFileSync(path, '{"cards":');
    expect(await probe(t, m)).toMatchObject({ status: 0, stderr: expect.stringContaining('damaged') });
    const watcher = await watch(t, m, { VGPU_HEALTH_STATE: join(path, 'below-a-file') });
    m.sim.event({ card: 0, type: 'xid', xid: 79 });
    await watcher.sees({ reason: 'fault' });
    expect(watcher.notes.filter((note) => note.includes('cannot write'))).toHaveLength(1);
  });

  test('--simulate says so on every line, and works in a folder too deep for a socket', async (t) => {
    const m = simulated(t);
    const flags = ['--simulate', '--state', join(m.home, 'deep'.repeat(40))];
    const watcher = start(t, m, ['health', ...flags], { LD_LIBRARY_PATH: undefined });
    await soon(t, () => watcher.lines).toEqual([expect.stringMatching(/Z \[simulated\] GPU 0 \(GPU-.*\) healthy$/)]);
    expect((await run(t, m, ['health', '--once', ...flags])).stdout).toMatch(/^Simulated[\s\S]*Watched since/);
  });
});
