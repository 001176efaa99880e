// The watcher's policy on a fake clock: hours pass in milliseconds, and every NVML request is counted.
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { EVENT_ECC_CORRECTED, EVENT_ECC_UNCORRECTED, EVENT_XID } from '../../lib/monitor/health/nvml';
import { XidRules } from '../../lib/monitor/health/xids';
import { FakeNvml, LOST, MINUTE, pass, SECOND, startWatcher, UNKNOWN } from './fake-nvml';

// vitest's clock fakes only the global timers.
vi.mock('node:timers/promises', () => ({
  setTimeout: (ms: number, value: unknown, { signal }: { signal: AbortSignal }) =>
    new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const abort = () => {
        clearTimeout(timer);
        reject(signal.reason);
      };
      const timer = setTimeout(() => {
        signal.removeEventListener('abort', abort);
        resolve(value);
      }, ms);
      signal.addEventListener('abort', abort);
    }),
}));

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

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
    expect(reasons()).toEqual(['ok', 'fault']);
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
    const { nvml, reasons } = await healthy();
    nvml.onWait = () => ({ events: [{ uuid: 'GPU-1', type: EVENT_XID, data: 79 }], failure: UNKNOWN });
    await pass(2 * SECOND);
    expect(reasons()).toEqual(['nvml-error', 'fault']);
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

  test.each([48, 64, 79, 95, 119])('%i marks its own card, which is let go and stays marked', async (xid) => {
    const { nvml, lines, reasons } = await healthy();
    nvml.xid(1, xid);
    await pass(2 * SECOND);
    expect([nvml.holds('GPU-0'), nvml.holds('GPU-1')]).toEqual([true, false]);
    await pass(60 * MINUTE);
    expect(reasons()).toEqual(['ok', 'fault']);
    expect(lines).toHaveLength(2);
    expect(nvml.opens).toHaveLength(2);
    expect(nvml.singleReads).toBeLessThan(80);
  });

  test.each([
    [0, 'ok'],
    [1, 'fault'],
    [undefined, 'fault'],
  ])('one outside the catalogue, with recovery action %s, is %s', async (recoveryAction, reason) => {
    const { nvml, reasons } = await healthy();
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
      { reason: 'ok', eccErrors: { corrected: 1 } },
      { reason: 'fault', eccErrors: { uncorrected: 1 } },
    ]);
  });

  test('a driver that hides its cards from a detached start still gets the others watched', async () => {
    const { nvml, reasons } = await healthy(Object.assign(new FakeNvml(), { needsAttach: true }));
    nvml.xid(0, 95);
    await pass(MINUTE);
    expect(reasons()).toEqual(['fault', 'ok']);
    expect(nvml.holds('GPU-1')).toBe(true);
    expect(nvml.opens.length).toBeLessThan(8);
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
    const { nvml, reasons } = await healthy();
    nvml.xid(0, 119);
    Object.assign(nvml.cards[0], atFault);
    await pass(MINUTE);
    expect(reasons()).toEqual(['fault', 'ok']);
    Object.assign(nvml.cards[0], later);
    await pass(65 * SECOND);
    expect(reasons()).toEqual([reason, 'ok']);
    expect(nvml.holds('GPU-0')).toBe(reason === 'ok');
  });

  test('a fault outlives a restart and a failure of NVML, and follows its card to another index', async () => {
    const first = await healthy();
    first.nvml.xid(0, 119);
    await pass(2 * SECOND);
    first.stop();
    const nvml = new FakeNvml();
    nvml.cards.reverse();
    nvml.onOpen = () => (nvml.opens.length < 3 ? { failure: UNKNOWN } : undefined);
    const { status } = startWatcher(nvml, { saved: first.known.saved });
    await pass(MINUTE);
    expect(status().cards).toMatchObject([
      { index: 0, uuid: 'GPU-1', reason: 'ok' },
      { index: 1, uuid: 'GPU-0', reason: 'fault' },
    ]);
    expect([nvml.holds('GPU-0'), nvml.holds('GPU-1')]).toEqual([false, true]);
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
      { reason: 'ok', xids: [{ xid: 119, class: 'disabled' }] },
      { reason: 'fault' },
    ]);
    expect(lines).toHaveLength(2);
  });

  test('DP_ENABLE_HEALTHCHECKS wins, and nonsense is skipped with a warning', () => {
    const rules = new XidRules({ DP_DISABLE_HEALTHCHECKS: 'all,-1', DP_ENABLE_HEALTHCHECKS: '13,,x' });
    expect([13, 31, 79].map((xid) => rules.classOf(xid))).toEqual(['reset', 'disabled', 'disabled']);
    expect(rules.nothingChecked).toBe(false);
    expect(rules.warnings).toEqual([expect.stringContaining('"-1"'), expect.stringContaining('"x"')]);
  });
});
