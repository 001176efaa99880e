// The watcher's policy on a fake clock: hours pass in milliseconds, and every NVML request is counted.
import { describe, expect, test, vi } from 'vitest';
import { EVENT_ECC_CORRECTED, EVENT_ECC_UNCORRECTED, EVENT_XID } from '../../lib/monitor/health/nvml';
import { XidRules } from '../../lib/monitor/health/xids';
import { FakeNvml, LOST, MINUTE, pass, SECOND, startWatcher, UNKNOWN } from './fake-nvml';

vi.mock('node:timers/promises', () => import('./fake-timers'));

const logging = () => Object.assign(new FakeNvml(), { log: [] });
const PAUSED = { health: 'unknown', reason: 'paused', detail: '' } as const;

async function healthy(nvml = new FakeNvml(), options = {}) {
  const watcher = startWatcher(nvml, options);
  await pass(SECOND);
  return { nvml, ...watcher };
}

test('a fatal Xid that closely follows one on another card is not lost with the session', async () => {
  const { nvml, reasons } = await healthy();
  nvml.onWait = () => {
    nvml.onWait = undefined;
    nvml.xid(1, 119);
    return { events: [{ uuid: 'GPU-0', type: EVENT_XID, data: 119 }] };
  };
  await pass(5 * SECOND);
  expect(reasons()).toEqual(['fault', 'fault']);
});

describe('the event wait', () => {
  test('timeouts are normal: one line in an hour, and one session', async () => {
    const { nvml, lines, status } = await healthy();
    await pass(60 * MINUTE);
    expect(lines).toMatchObject([{ type: 'state', health: 'healthy', cards: [{ index: 0 }, { index: 1 }] }]);
    expect(status().ok).toBe(true);
    expect(nvml.opens).toHaveLength(1);
  });

  test('failing for ever is one line for all cards, and retries from 250 ms to 30 s without end', async () => {
    const { nvml, lines } = await healthy(new FakeNvml(8));
    nvml.onWait = () => ({ failure: UNKNOWN });
    await pass(60 * MINUTE);
    expect(lines).toHaveLength(2);
    expect(lines[1]).toMatchObject({
      health: 'unhealthy',
      detail: 'nvmlEventSetWait_v2: Unknown Error (NVML error 999)',
    });
    expect(lines[1].cards).toHaveLength(8);

    const gaps = nvml.opens.slice(2).map((time, i) => time - nvml.opens[i + 1]);
    gaps.forEach((gap, i) => {
      const nominal = Math.min(500 * 2 ** i, 30 * SECOND);
      expect(gap).toBeGreaterThan(0.79 * nominal);
      expect(gap).toBeLessThan(nominal + 10);
    });
    expect(new Set(gaps.slice(-20)).size, 'jitter').toBeGreaterThan(10);
    expect(performance.now() - nvml.opens.at(-1)!).toBeLessThan(31 * SECOND);
    expect(nvml.sessions.size, 'each session is closed').toBeLessThanOrEqual(1);

    nvml.onWait = undefined;
    await pass(32 * SECOND);
    expect(lines.slice(2)).toMatchObject([{ health: 'healthy' }]);
  });

  test('after a steady spell, the next failure is retried quickly again', async () => {
    const { nvml, status } = await healthy();
    nvml.onWait = () => ({ failure: UNKNOWN });
    await pass(5 * MINUTE);
    nvml.onWait = undefined;
    await pass(5 * MINUTE);
    nvml.onWait = () => {
      nvml.onWait = undefined;
      return { failure: UNKNOWN };
    };
    const opens = nvml.opens.length;
    await pass(2.4 * SECOND);
    expect(nvml.opens).toHaveLength(opens + 1);
    expect(status().ok).toBe(true);
  });

  test.each([
    ['fails in another way each time', (n: number) => ({ failure: { ...UNKNOWN, code: 900 + n } })],
    ['fails every other time', (n: number) => (n % 2 ? { failure: UNKNOWN } : undefined)],
    ['fails every fourth time', (n: number) => (n % 4 ? undefined : { failure: UNKNOWN })],
  ])('one that %s keeps to 5 lines in the first minute, and one a minute after', async (_, answer) => {
    const { nvml, lines } = await healthy();
    nvml.onWait = () => answer(nvml.waits);
    await pass(MINUTE);
    const first = lines.length;
    expect(first).toBeLessThanOrEqual(5);
    await pass(30 * MINUTE);
    expect(lines.length - first).toBeLessThanOrEqual(30);
    expect(lines.at(-1)).toMatchObject({ health: 'unhealthy' });
  });

  test('timing out at once makes no spin, and leaves the cards healthy', async () => {
    const { nvml, status } = await healthy();
    nvml.onWait = () => ({});
    await pass(MINUTE);
    expect(nvml.waits).toBeLessThan(65);
    expect(status().ok).toBe(true);
  });

  test('a flood makes no spin and few lines, loses no count, and hides no fatal Xid', async () => {
    const { nvml, lines, status, reasons } = await healthy();
    let sent = 0;
    nvml.onWait = (most) => {
      const flood = Array.from({ length: most }, () => ({ uuid: 'GPU-0', type: EVENT_XID, data: 96 + (sent++ % 10) }));
      return { events: [...flood, ...nvml.queue.splice(0)] };
    };
    await pass(5 * MINUTE);
    expect(nvml.waits).toBeLessThan(5 * 60 * 4 + 10);
    expect(lines.length).toBeLessThanOrEqual(1 + 5 * 5);
    expect(new Set(lines.slice(1).map((line) => 'xid' in line && line.xid)).size, 'each has its turn').toBe(10);
    expect(status().cards[0].xids.reduce((sum, { count }) => sum + count, 0)).toBe(sent);
    nvml.xid(1, 79);
    await pass(SECOND);
    expect(reasons()).toEqual(['polled', 'fault']);
  });

  test('a card that comes and goes during a flood does not make sessions spin', async () => {
    const { nvml } = await healthy();
    nvml.onWait = () => {
      nvml.cards[1].failure = nvml.cards[1].failure ? undefined : LOST;
      return { events: [{ uuid: 'GPU-0', type: EVENT_XID, data: 777 }] };
    };
    await pass(10 * SECOND);
    expect(nvml.opens.length).toBeLessThan(45);
  });

  test('an event that comes with a failure is not lost', async () => {
    const { nvml, lines } = await healthy();
    nvml.onWait = () => ({ events: [{ uuid: 'GPU-1', type: EVENT_XID, data: 79 }], failure: UNKNOWN });
    await pass(2 * SECOND);
    expect(lines.slice(1, 3)).toMatchObject([{ reason: 'nvml-error' }, { reason: 'fault' }]);
  });

  test('stopping closes the session and asks no more', async () => {
    const { nvml, stop } = await healthy();
    stop();
    await pass(MINUTE);
    expect(nvml.sessions.size).toBe(0);
    expect(vi.getTimerCount()).toBe(0);
  });
});

describe('Xids', () => {
  test.each([13, 31, 43, 45, 94])('%i is reported, and leaves the card healthy', async (xid) => {
    const { nvml, lines, status } = await healthy();
    for (const _ of [1, 2, 3]) {
      nvml.xid(1, xid);
      await pass(2 * SECOND);
    }
    await pass(MINUTE);
    const event = { type: 'event', xid, cards: [{ uuid: 'GPU-1' }] };
    expect(lines.slice(1)).toMatchObject([
      { ...event, count: 1 },
      { ...event, count: 2 },
    ]);
    expect(status().ok).toBe(true);
  });

  test.each([48, 64, 79, 95, 119])('%i marks its own card for good, and NVML is let go of', async (xid) => {
    const { nvml, lines, reasons, status } = await healthy();
    nvml.xid(1, xid);
    await pass(2 * SECOND);
    expect(nvml.sessions.size).toBe(0);
    await pass(60 * MINUTE);
    expect(reasons()).toEqual(['polled', 'fault']);
    expect(status().cards[0].health).toBe('unknown');
    expect(lines).toHaveLength(3);
    expect(nvml.opens).toHaveLength(1);
    expect(nvml.singleReads).toBeLessThan(170);
  });

  test.each([
    ['has fallen off the bus', { failure: LOST }],
    ['must only drain', { recoveryAction: 3 }],
  ])('beside a card that %s, the others are still listened to', async (_, state) => {
    const { nvml, reasons } = await healthy();
    if ('failure' in state) nvml.xid(0, 79);
    Object.assign(nvml.cards[0], state);
    await pass(MINUTE);
    expect(reasons()).toEqual(['fault', 'ok']);
    nvml.xid(1, 119);
    await pass(2 * SECOND);
    expect(reasons()).toEqual(['fault', 'fault']);
  });

  test.each([
    [0, 'ok'],
    [1, 'fault'],
    [undefined, 'fault'],
  ])('one outside the catalogue, with recovery action %s, is %s', async (recoveryAction, reason) => {
    const { nvml, reasons } = await healthy(logging());
    nvml.cards[0].recoveryAction = recoveryAction;
    nvml.xid(0, 777);
    await pass(2 * SECOND);
    expect(reasons()).toEqual([reason, 'ok']);
  });

  test("the driver's recovery action marks a card with no event at all", async () => {
    const { nvml, status } = await healthy();
    nvml.cards[0].recoveryAction = 2;
    await pass(11 * SECOND);
    expect(status().cards[0]).toMatchObject({
      reason: 'fault',
      detail: expect.stringContaining('restart the machine'),
    });
  });

  test('a corrected ECC error is counted; an uncorrected one is fatal', async () => {
    const { nvml, status } = await healthy();
    nvml.queue.push({ uuid: 'GPU-0', type: EVENT_ECC_CORRECTED, data: 0 });
    nvml.queue.push({ uuid: 'GPU-1', type: EVENT_ECC_UNCORRECTED, data: 0 });
    await pass(2 * SECOND);
    expect(status().cards).toMatchObject([
      { reason: 'polled', eccErrors: { corrected: 1 } },
      { reason: 'fault', eccErrors: { uncorrected: 1 } },
    ]);
  });
});

describe('while a card awaits its reset', () => {
  async function awaiting(nvml: FakeNvml, options = {}) {
    for (const card of nvml.cards)
      Object.assign(card, { uncorrectedErrors: 0, persistent: true, energyMillijoules: 900 });
    const watcher = await healthy(nvml, options);
    nvml.xid(0, 119, true);
    await pass(5 * MINUTE);
    return watcher;
  }

  test.each([
    [{ recoveryAction: 1 }, 'fault'],
    [{ uncorrectedErrors: 1 }, 'fault'],
    [{ failure: LOST }, 'lost'],
  ])('%o is found on another by polling', async (state, reason) => {
    const { nvml, reasons } = await awaiting(new FakeNvml());
    Object.assign(nvml.cards[1], state);
    await pass(31 * SECOND);
    expect(reasons()).toEqual(['fault', reason]);
    expect(nvml.opens).toHaveLength(1);
  });

  test("the kernel's log gives the other's Xids at once, and each is counted once", async () => {
    const { nvml, status, lines } = await awaiting(logging());
    nvml.xid(1, 777);
    nvml.xid(5, 119);
    await pass(4 * SECOND);
    expect(lines.slice(2)).toMatchObject([{ type: 'event', xid: 777, cards: [{ index: 1 }] }]);
    nvml.xid(1, 120);
    await pass(SECOND);
    expect(status().cards).toMatchObject([
      { reason: 'fault', xids: [{ xid: 119, count: 1 }] },
      { reason: 'fault', xids: [{ count: 1 }, { xid: 120, count: 1 }] },
    ]);
  });

  test('a card that repeats its Xid is read no more often, and its reset is still found', async () => {
    const { nvml, reasons } = await awaiting(logging());
    const before = nvml.singleReads;
    for (let i = 0; i < 60; i++) {
      nvml.xid(0, 119);
      await pass(SECOND);
    }
    expect(nvml.singleReads - before).toBeLessThan(4);
    nvml.cards[0].energyMillijoules = 1;
    await pass(32 * SECOND);
    expect(reasons()).toEqual(['ok', 'ok']);
  });

  test('a reset does not end a fault that came after it', async () => {
    const { nvml, reasons } = await awaiting(logging());
    nvml.cards[0].energyMillijoules = 1;
    nvml.xid(0, 119, true);
    await pass(MINUTE);
    expect(reasons()).toEqual(['fault', 'ok']);
  });

  test('a disabled Xid on the other still excuses its recovery action', async () => {
    const { nvml, reasons } = await awaiting(logging(), { env: { DP_DISABLE_HEALTHCHECKS: '109' } });
    nvml.xid(1, 109);
    nvml.cards[1].recoveryAction = 1;
    await pass(MINUTE);
    expect(reasons()).toEqual(['fault', 'ok']);
  });
});

describe('a pause', () => {
  test('is announced only once NVML is shut down, and nothing is asked until it ends', async () => {
    const { nvml, lines, status } = await healthy();
    nvml.pause = PAUSED;
    for (let ms = 0; ms < 2 * SECOND && !status().overall; ms++) await pass(1);
    expect(status().overall).toEqual(PAUSED);
    expect(nvml.isOpen).toBe(false);
    await pass(10 * MINUTE);
    expect([status().ok, nvml.opens.length, nvml.singleReads]).toEqual([true, 1, 0]);
    nvml.pause = null;
    await pass(3 * SECOND);
    expect(lines.map((line) => 'reason' in line && line.reason)).toEqual(['ok', 'paused', 'ok']);
  });

  test('is not announced while a stuck call keeps the cards open', async () => {
    const { nvml, status } = await healthy();
    nvml.onWait = () => new Promise(() => undefined);
    await pass(2 * SECOND);
    nvml.pause = PAUSED;
    await pass(10 * MINUTE);
    expect(status().overall).toMatchObject({ reason: 'nvml-hung' });
  });
});

describe('evidence of a reset', () => {
  const energy = (energyMillijoules: number, persistent = true) => ({ energyMillijoules, persistent });
  test.each([
    ['the request for a reset ends', { recoveryAction: 1 }, { recoveryAction: 0 }, 'ok'],
    ['the energy counter restarts', energy(900), energy(5), 'ok'],
    ['a lost card answers', { failure: LOST }, { failure: undefined }, 'ok'],
    ['the card merely answers', energy(900), energy(901), 'fault'],
    ['the counter restarts without persistence mode', energy(900, false), energy(5, false), 'fault'],
    ['a drain ends', { recoveryAction: 3 }, { recoveryAction: 0 }, 'fault'],
    ['the recovery action becomes unreadable', { recoveryAction: 1 }, { recoveryAction: undefined }, 'fault'],
    ['the counter restarts but a reset is still asked for', energy(900), { ...energy(5), recoveryAction: 1 }, 'fault'],
  ])('%s', async (_, atFault, later, reason) => {
    const { nvml, reasons } = await healthy(logging());
    nvml.xid(0, 119);
    Object.assign(nvml.cards[0], atFault);
    await pass(MINUTE);
    expect(reasons()).toEqual(['fault', 'ok']);
    Object.assign(nvml.cards[0], later);
    await pass(65 * SECOND);
    expect(reasons()).toEqual([reason, 'ok']);
    expect(nvml.sessions.size).toBe(reason === 'ok' ? 1 : 0);
  });

  test('a fault outlives a restart and a failure of NVML, and follows its card to another index', async () => {
    const first = await healthy();
    first.nvml.xid(0, 119);
    await pass(2 * SECOND);
    first.stop();
    const nvml = new FakeNvml();
    nvml.cards.reverse();
    vi.spyOn(nvml, 'readOnce').mockResolvedValueOnce({ readings: [], failure: UNKNOWN });
    const { status } = startWatcher(nvml, { saved: first.known.saved });
    await pass(MINUTE);
    expect(status().cards).toMatchObject([
      { index: 0, uuid: 'GPU-1', reason: 'polled' },
      { index: 1, uuid: 'GPU-0', reason: 'fault' },
    ]);
    expect(nvml.opens).toEqual([]);
  });
});

describe('true states', () => {
  test('a card without events is unknown, and still polled', async () => {
    const nvml = new FakeNvml(1);
    nvml.cards[0].events = 0;
    const { status, reasons } = await healthy(nvml);
    expect(status()).toMatchObject({ ok: true, cards: [{ health: 'unknown', reason: 'no-events' }] });
    nvml.cards[0] = { failure: LOST };
    await pass(12 * SECOND);
    expect(reasons()).toEqual(['lost']);
    expect(nvml.waits).toBe(0);
  });

  test('a lost card keeps its UUID, and the others recover', async () => {
    const { nvml, status } = await healthy();
    nvml.cards[0] = { failure: LOST };
    nvml.onWait = () => (nvml.opens.length === 1 ? { failure: LOST } : undefined);
    await pass(5 * SECOND);
    expect(status().cards).toMatchObject([{ uuid: 'GPU-0', reason: 'lost' }, { reason: 'ok' }]);
  });

  test('a vanished card is missing until it is cleared, though another takes its index', async () => {
    const { nvml, status, known } = await healthy();
    nvml.cards.shift();
    await pass(12 * SECOND);
    expect(status().cards).toMatchObject([
      { uuid: 'GPU-1', index: 0, reason: 'ok' },
      { uuid: 'GPU-0', index: null, reason: 'missing' },
    ]);
    expect(known.clear('0')).toEqual([]);
    expect(known.clear(' gpu-0 ')).toEqual(['GPU-0']);
    expect(status().ok).toBe(true);
  });

  test('a lost card that comes back broken keeps its fault, though the session still calls it lost', async () => {
    const { nvml, reasons } = await healthy(Object.assign(logging(), { keepsItsList: true }));
    nvml.cards[1].failure = LOST;
    await pass(12 * SECOND);
    nvml.cards[1].failure = undefined;
    nvml.xid(1, 119, true);
    await pass(2 * MINUTE);
    expect(reasons()).toEqual(['ok', 'fault']);
  });

  test('a late driver is waited for, in one line', async () => {
    const nvml = new FakeNvml();
    nvml.onOpen = () => ({ failure: { call: 'nvmlInit_v2', code: 9, message: 'Driver Not Loaded' } });
    const { lines, status } = startWatcher(nvml);
    await pass(60 * MINUTE);
    expect(status().ok).toBe(false);
    nvml.onOpen = undefined;
    await pass(32 * SECOND);
    expect(lines).toMatchObject([{ reason: 'no-driver', cards: [] }, { reason: 'ok' }]);
  });

  test('no card at all is not healthy', async () => {
    const { lines, status } = await healthy(new FakeNvml(0));
    expect(lines).toMatchObject([{ reason: 'no-cards' }]);
    expect(status().ok).toBe(false);
  });

  test('a slow start is called hung, but is waited for', async () => {
    const nvml = new FakeNvml();
    nvml.onOpen = () => new Promise((resolve) => setTimeout(() => resolve({}), 40 * SECOND));
    const { lines } = startWatcher(nvml);
    await pass(45 * SECOND);
    expect(lines.at(0)).toMatchObject({ reason: 'nvml-hung', detail: 'nvmlSomething has not returned after 10 s' });
    expect(lines.at(-1)).toMatchObject({ reason: 'ok' });
    expect(nvml.opens).toHaveLength(1);
  });

  test('a call that never returns is left behind, but threads do not pile up', async () => {
    const { nvml, reasons, lines } = await healthy();
    const releases: (() => void)[] = [];
    const hang = () => new Promise<object>((resolve) => releases.push(() => resolve({})));
    nvml.onWait = () => (releases.length ? undefined : hang());
    await pass(12 * SECOND);
    expect(reasons()).toEqual(['nvml-hung', 'nvml-hung']);
    await pass(MINUTE);
    expect(reasons()).toEqual(['ok', 'ok']);

    nvml.onWait = hang;
    await pass(60 * MINUTE);
    expect(releases).toHaveLength(4);
    expect(lines).toHaveLength(4);
    nvml.onWait = undefined;
    for (const release of releases) release();
    await pass(MINUTE);
    expect(reasons()).toEqual(['ok', 'ok']);
    expect(nvml.sessions.size).toBe(1);
  });
});

describe('DP_DISABLE_HEALTHCHECKS', () => {
  test.each(['all', 'xids', ' ALL ', '13,xids'])('%j turns everything off', async (value) => {
    const { nvml, status } = await healthy(new FakeNvml(), { env: { DP_DISABLE_HEALTHCHECKS: value } });
    expect(status()).toMatchObject({ ok: true, overall: { reason: 'disabled' } });
    expect(nvml.opens).toEqual([]);
  });

  test('a listed Xid is only counted, even when the driver asks for a reset because of it', async () => {
    const { nvml, lines, status } = await healthy(new FakeNvml(), { env: { DP_DISABLE_HEALTHCHECKS: '109, 119' } });
    nvml.xid(0, 119);
    nvml.cards[0].recoveryAction = 1;
    nvml.xid(1, 120);
    await pass(5 * MINUTE);
    expect(status().cards).toMatchObject([
      { reason: 'polled', xids: [{ xid: 119, class: 'disabled' }] },
      { reason: 'fault' },
    ]);
    expect(lines.filter(({ type }) => type === 'event')).toEqual([]);
  });

  test('DP_ENABLE_HEALTHCHECKS wins, and nonsense is skipped with a warning', () => {
    const rules = new XidRules({ DP_DISABLE_HEALTHCHECKS: 'all,-1', DP_ENABLE_HEALTHCHECKS: '13,,x' });
    expect([13, 31, 79].map((xid) => rules.classOf(xid))).toEqual(['reset', 'disabled', 'disabled']);
    expect(rules.nothingChecked).toBe(false);
    expect(rules.warnings).toEqual([expect.stringContaining('"-1"'), expect.stringContaining('"x"')]);
  });
});
