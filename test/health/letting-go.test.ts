// Whatever needs the cards to itself gets them: a reset, an operator's pause, HAMi's change of MIG layout.
import { appendFileSync, chownSync, mkdirSync, readFileSync, rmSync, utimesSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { simulatedLog } from '../../lib/monitor/health/kernel-log';
import { HAMI_MIG_LOCK, Pauses } from '../../lib/monitor/health/pause';
import { queued, started } from '../queue/support';
import { type Machine, simulated } from '../support';
import { hamiEnv, migLock, openCards, probe, run, soon, start, twoCards, watch } from './service';

const FREE = [false, false];
const OPEN = [true, true];

function lock(m: Machine) {
  mkdirSync(dirname(migLock(m)), { recursive: true });
  writeFileSync(migLock(m), '');
}

describe.concurrent('letting go', () => {
  test("beside a card that awaits its reset, the kernel's log and the ECC counter show the others' faults", async (t) => {
    const m = simulated(t, { cards: [...twoCards.cards, ...twoCards.cards], recoveryAction: 'unsupported' });
    const log = (text: string) => appendFileSync(simulatedLog(m.sim.statePath), text);
    log('4,1,10,-;NVRM: Xid (PCI:0000:13:00): 79, from before the watcher began\n');
    const watcher = await watch(t, m);
    const reasons = async () => (await probe(t, m)).reasons;
    m.sim.event({ card: 0, type: 'xid', xid: 119 });
    await soon(t, () => openCards(m)).toEqual([...FREE, ...FREE]);
    t.expect(await reasons()).toEqual(['fault', 'ok', 'ok', 'ok']);

    log('6,2,20,-;audit: comm="x;NVRM: Xid (PCI:0000:13:00): 79, "\n SUBSYSTEM=pci\n');
    log('4,3,30,-;NVRM: Xid (PCI:0000:99:00): 79, of a card that this container lacks\n');
    log('4,4,40,-;NVRM: Xid (PCI:0000:11:00 GPU-I:01 GPU-CI:00): 120, pid=7, name=python, GSP task exception\n');
    m.sim.event({ card: 2, type: 'doubleBitEcc' });
    await watcher.saw({ detail: t.expect.stringMatching(/^Xid 120 /) });
    await watcher.saw({ detail: t.expect.stringContaining('ECC') });
    t.expect(await reasons()).toEqual(['fault', 'fault', 'fault', 'ok']);
  });

  test('--pause returns once every watcher has let go, binds one that starts later, and ends with 0', async (t) => {
    const m = simulated(t, twoCards);
    const watchers = [await watch(t, m), await watch(t, m)];
    const paused = await run(t, m, ['health', '--pause', '1h']);
    t.expect(paused).toMatchObject({ status: 0, stdout: t.expect.stringContaining('2 watchers have let go') });
    const starts = m.fault({ call: 'nvmlInit*', action: 'count', times: 0 });
    t.expect([m.sim.resetCard(0), m.sim.resetCard(1)]).toEqual([true, true]);
    for (const watcher of watchers) await watcher.stop();

    t.expect(await probe(t, m)).toMatchObject({ status: 0, watchedSince: null, reasons: ['paused', 'paused'] });
    t.expect((await run(t, m, ['top'])).stdout).toContain('paused');
    const later = await watch(t, m);
    await later.sees({ health: 'unknown', reason: 'paused' });
    t.expect(starts().seen).toBe(0);
    t.expect(JSON.parse((await run(t, m, ['health', '--pause', '0', '--json'])).stdout)).toMatchObject({
      until: null,
      watchers: 1,
    });
    await later.sees({ health: 'healthy' });
  });

  test('a pause ends by itself, and a bad one is an error', async (t) => {
    const m = simulated(t);
    t.expect((await run(t, m, ['health', '--pause', '1.5s'])).stdout).toContain('No watcher runs');
    await (await watch(t, m)).sees({ health: 'healthy' });
    for (const time of ['soon', '-1', ''])
      t.expect(await run(t, m, ['health', `--pause=${time}`])).toMatchObject({
        status: 2,
        stderr: t.expect.stringContaining('30s'),
      });
  });

  test('--pause fails if a watcher cannot let go', async (t) => {
    const m = simulated(t);
    await watch(t, m);
    const hangs = m.fault({ call: 'nvmlEventSetWait', action: 'hang', times: 0 });
    await soon(t, () => hangs().struck).toBe(1);
    t.expect(await run(t, m, ['health', '--pause', '300ms'])).toMatchObject({
      status: 1,
      stderr: t.expect.stringContaining('has not let go'),
    });
  });

  test("serve leaves the cards alone while HAMi's lock is there, and stays up", async (t) => {
    const m = simulated(t, twoCards);
    const server = start(t, m, ['serve', '--listen', '0']);
    await soon(t, () => server.lines.join()).toContain('healthy');
    await soon(t, () => server.notes.join()).toContain('http://');
    const [url] = /http:\/\/[\d.:]+/.exec(server.notes.join())!;
    lock(m);
    await soon(t, () => server.lines.at(-1)).toContain('HAMi is changing');
    t.expect(openCards(m)).toEqual(FREE);
    const starts = m.fault({ call: 'nvmlInit*', action: 'count', times: 0 });
    t.expect((await fetch(`${url}/healthz`)).status).toBe(200);
    const metrics = await (await fetch(`${url}/metrics`)).text();
    t.expect(metrics).toContain('reason="paused"');
    t.expect(metrics).not.toMatch(/^vgpu_nvml_up/m);
    t.expect(starts().seen).toBe(0);
    rmSync(migLock(m));
    await soon(t, () => server.lines.at(-1)).toMatch(/ healthy$/);
    t.expect(openCards(m)).toEqual(OPEN);
  });

  test('a lock that was left behind, or that another user made, is not obeyed', (t) => {
    const m = simulated(t);
    const pauses = new Pauses(m.home, hamiEnv(m));
    lock(m);
    t.expect(pauses.current()).not.toBeNull();
    utimesSync(migLock(m), 0, Date.now() / 1000 - 601);
    t.expect(pauses.current()).toBeNull();
    if (process.geteuid!() !== 0) return;
    lock(m);
    chownSync(migLock(m), 12345, 12345);
    t.expect(pauses.current()).toBeNull();
  });

  test("the DaemonSet mounts the folder of HAMi's lock", (t) => {
    const manifest = readFileSync(join(packageRoot, 'deploy', 'kubernetes', 'serve.yaml'), 'utf8');
    for (const key of ['mountPath', 'path'])
      t.expect(manifest).toMatch(new RegExp(` ${key}: ${dirname(HAMI_MIG_LOCK)}\\s`));
  });
});

test("the queue's leader lets go for a pause and for a fault, and still starts the next job", async (t) => {
  const m = simulated(t, twoCards);
  const holder = await started(t, m, '--reserve 20GiB --device 0');
  const waiter = await queued(t, m, '--reserve 20GiB --device 0');
  await soon(t, () => openCards(m)).toEqual(OPEN);
  await run(t, m, ['health', '--pause', '1h']);
  await soon(t, () => openCards(m)).toEqual(FREE);
  await run(t, m, ['health', '--pause', '0']);
  await soon(t, () => openCards(m)).toEqual(OPEN);
  m.sim.set({ card: 1, recoveryAction: 'reset' });
  await probe(t, m);
  await soon(t, () => m.sim.resetCard(1)).toBe(true);
  await holder.finish();
  await waiter.says('starting on card 0');
});
