// The pure policy: its rules by example, and then over random machines.
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { GiB } from '../../lib/core/sizes';
import { decide } from '../../lib/scheduling/policy/decide';
import type { Job } from '../../lib/scheduling/policy/types';
import { LIMIT, LIMITED_UID, Model, STEP_MS } from './model';
import { card, leasing, NOW, running, snapshot, use, waiting } from './snapshots';

/** Each order in words, but for those that only mark a head. */
function orders(...given: Parameters<typeof snapshot>): string[] {
  return decide(snapshot(...given))
    .orders.filter(({ verb }) => verb !== 'head')
    .map((order) => [order.verb, order.job, ...('cards' in order ? order.cards : [])].join(' '));
}

const reasons = (...given: Parameters<typeof snapshot>) => decide(snapshot(...given)).waits.map((wait) => wait.reason);

const A = [card('a', 24)];
const AB = [card('a', 24), card('b', 24)];
const overdue = { headMs: NOW - 60_000 };
const low = { priority: -1, isPreemptible: true };
const keeping = (...held: string[]) => ({ priority: 1, state: 'keeping' as const, held });
const limited = (bytes: number) => ({ inside: ['g'], limits: [{ group: 'g', card: 'a', bytes: bytes * GiB }] });

describe('order', () => {
  test('is by priority, then by the user who holds least, then by arrival', () => {
    const jobs = [
      running('r', 2, ['a'], { uid: 1 }),
      waiting('rich', 2, { uid: 1 }),
      waiting('poor1', 3, { uid: 2 }),
      waiting('poor2', 3, { uid: 2 }),
      waiting('high', 1, { uid: 3, priority: 1 }),
    ];
    expect(orders(A, jobs)).toEqual(['claim high a', 'claim poor1 a', 'claim rich a', 'claim poor2 a']);
  });

  test('lets a smaller job pass the head for a minute, and no longer', () => {
    const jobs = (headMs: number) => [running('r', 16, ['a']), waiting('big', 12, { headMs }), waiting('small', 4)];
    expect(orders(A, jobs(NOW - 59_999))).toEqual(['claim small a']);
    expect(orders(A, jobs(NOW - 60_000))).toEqual([]);
    expect(reasons(A, jobs(NOW - 60_000))).toEqual(['card', 'turn']);
  });

  test('keeps one card for the head, and one more each minute', () => {
    const full = [running('r1', 16, ['a']), running('r2', 18, ['b'])];
    expect(orders(AB, [...full, waiting('big', 12, overdue), waiting('small', 4)])).toEqual(['claim small b']);
    expect(orders(AB, [...full, waiting('big', 12, { headMs: NOW - 120_000 }), waiting('small', 4)])).toEqual([]);
  });

  test('keeps room from jobs without a reserve only when they are what is in the way', () => {
    const big = waiting('big', 12, overdue);
    expect(orders(A, [big], [use('a', 14)])).toEqual(['keep big a']);
    expect(orders(A, [running('r', 14, ['a']), big], [use('a', 2)])).toEqual([]);
  });

  test('keeps room at once where only leases that are being renewed are in the way', () => {
    for (const [size, more] of [
      [23, {}],
      [9, limited(10)],
    ] as const) {
      const [job, small] = [waiting('j', size, more), waiting('small', 1, more)];
      const busy = leasing(use('a', 1, ['g']), 1.5);
      expect(orders(A, [job, small], [busy])).toEqual(['keep j a']);
      const stopped = leasing(use('a', 1, ['g']), 1.5, NOW - 101);
      expect(orders(A, [job, small], [stopped])).toEqual(['claim small a']);
      const needy = { ...leasing(use('a', 1.25, ['g']), 1.5), usedBytes: GiB };
      expect(orders(A, [job, small], [needy])).toEqual(['claim small a']);
    }
  });

  test('keeps nothing for a head that only a program outside the shim holds back', () => {
    const jobs = [waiting('big', 12, overdue), waiting('small', 4)];
    expect(orders([card('a', 24, { freeBytes: 8 * GiB })], jobs)).toEqual(['claim small a']);
  });

  test('lets others pass a head that its own limit holds, but not its siblings', () => {
    const own = limited(10);
    const jobs = [running('r', 6, ['a'], own), waiting('big', 8, { ...own, ...overdue }), waiting('sibling', 2, own)];
    expect(orders(A, [...jobs, waiting('other', 18)])).toEqual(['claim other a']);
    expect(reasons(A, jobs)).toEqual(['limit', 'turn']);
  });

  test('passes over a job whose launcher is stopped', () => {
    expect(orders(A, [waiting('stopped', 20, { isSilent: true }), waiting('next', 20)])).toEqual(['claim next a']);
  });
});

describe('placement', () => {
  test('takes the card that fits most tightly, of those allowed and healthy', () => {
    const r = running('r', 16, ['b']);
    expect(orders(AB, [r, waiting('j', 6)])).toEqual(['claim j b']);
    expect(orders(AB, [r, waiting('j', 6, { on: ['a'] })])).toEqual(['claim j a']);
    expect(orders([card('a', 24), card('b', 24, { isBad: true })], [r, waiting('j', 6)])).toEqual(['claim j a']);
    expect(reasons([card('a', 24, { isBad: true })], [waiting('j', 6), waiting('huge', 25)])).toEqual([
      'healthy',
      'never',
    ]);
  });

  test('gives several cards all at once, or none', () => {
    expect(orders(AB, [waiting('j', 10, { cardsWanted: 2 })])).toEqual(['claim j a b']);
    expect(orders(AB, [running('r', 16, ['b']), waiting('j', 10, { cardsWanted: 2 })])).toEqual([]);
  });

  test('counts leases, bursts and memory that has not come back', () => {
    const j = waiting('j', 10);
    expect(orders(A, [j], [use('a', 1, [], { leaseBytes: 15 * GiB })])).toEqual([]);
    expect(orders(A, [running('r', 4, ['a']), j], [use('a', 15, ['r'])])).toEqual([]);
    expect(orders([card('a', 24, { freeBytes: 9 * GiB, returningBytes: 15 * GiB })], [j])).toEqual([]);
    const overlapping = use('a', 1, ['r'], { leaseBytes: 14 * GiB, cap: 'r' });
    expect(orders(A, [running('r', 14, ['a']), j], [overlapping, overlapping])).toEqual(['claim j a']);
  });

  test('carves a nested reserve from its parent, even on a full card', () => {
    const inside = { inside: ['r'] };
    const jobs = [running('r', 12, ['a']), running('s', 12, ['a']), waiting('x', 6, inside), waiting('y', 6, inside)];
    expect(orders(A, jobs, [use('a', 1, ['r'])])).toEqual(['claim x a']);
    expect(reasons(A, jobs, [use('a', 1, ['r'])])).toEqual(['reserve']);
  });

  test('starts a claim only if it fits beside every other claim', () => {
    const claim = (id: string, more = {}) => waiting(id, 16, { state: 'claiming', held: ['a'], ...more });
    expect(orders(A, [claim('x')])).toEqual(['start x']);
    expect(orders(A, [claim('x'), claim('y')])).toEqual(['drop y']);
    expect(orders(A, [claim('x'), claim('stopped', { isSilent: true })])).toEqual([]);
    expect(orders(A, [claim('x', { sinceMs: NOW - 1001 }), claim('stopped', { isSilent: true })])).toEqual(['start x']);
  });
});

describe('preemption', () => {
  const victim = running('v', 20, ['a'], low);

  test('asks a job to leave only once the room is kept, and the card has been watched', () => {
    expect(orders(A, [victim, waiting('h', 8, { priority: 1 })])).toEqual(['keep h a']);
    expect(orders(A, [victim, waiting('h', 8, keeping('a'))])).toEqual(['leave v']);
    expect(orders([card('a', 24, { isSettled: false })], [victim, waiting('h', 8, keeping('a'))])).toEqual([]);
  });

  test('spares equals, those that did not agree, and those whose end would not be enough', () => {
    const high = waiting('h', 8, { priority: 1 });
    expect(orders(A, [{ ...victim, priority: 1 }, high])).toEqual([]);
    expect(orders(A, [{ ...victim, isPreemptible: false }, high])).toEqual([]);
    expect(orders(A, [running('r', 20, ['a']), running('v', 3, ['a'], low), high])).toEqual([]);
  });

  test('asks nobody more while a job is leaving, or its memory is on the way', () => {
    const [other, high] = [running('w', 12, ['a'], low), waiting('h', 8, keeping('a'))];
    expect(orders(A, [running('v', 12, ['a'], { ...low, state: 'leaving' }), other, high])).toEqual([]);
    expect(orders([card('a', 24, { freeBytes: 12 * GiB, returningBytes: 12 * GiB })], [other, high])).toEqual([]);
  });

  test("waits for a neighbour's lease to lapse before it asks for more", () => {
    const jobs = [running('v', 12, ['a'], low), running('w', 10, ['a'], low)];
    const asking = [use('a', 1, [], { leaseBytes: 5 * GiB })];
    expect(orders(A, [...jobs, waiting('h', 12, keeping('a'))], asking)).toEqual(['leave v']);
    const since = { ...keeping('a'), sinceMs: NOW - 5000 };
    expect(orders(A, [...jobs, waiting('h', 12, since)], asking)).toEqual(['leave v', 'leave w']);
  });

  test('asks for no more on account of a lease that is being renewed, however long the room has been kept', () => {
    const jobs = [running('v', 12, ['a'], low), running('w', 10, ['a'], low)];
    const high = waiting('h', 12, { ...keeping('a'), sinceMs: NOW - 60_000 });
    expect(orders(A, [...jobs, high], [leasing(use('a', 1), 5)])).toEqual(['leave v']);
    const stopped = leasing(use('a', 1), 5, NOW - 101);
    expect(orders(A, [...jobs, high], [stopped])).toEqual(['leave v', 'leave w']);
  });

  test('prefers the lowest priority, and then the youngest', () => {
    const jobs = [
      running('normal', 8, ['a'], { isPreemptible: true, sinceMs: NOW }),
      running('old', 8, ['a'], { ...low, sinceMs: 1 }),
      running('young', 8, ['a'], { ...low, sinceMs: 2 }),
    ];
    expect(orders(A, [...jobs, waiting('h', 8, keeping('a'))])).toEqual(['leave young']);
  });

  test('takes as few jobs as any choice could', () => {
    const held = fc.subarray(['a', 'b', 'c'], { minLength: 1, maxLength: 2 });
    const holder = fc.record({ size: fc.integer({ min: 1, max: 12 }), held, isPreemptible: fc.boolean() });
    const wanted = fc.record({ size: fc.integer({ min: 1, max: 24 }), cardsWanted: fc.integer({ min: 1, max: 2 }) });
    const cards = [...AB, card('c', 24)];
    const roomOn = (uuid: string, jobs: Job[]) =>
      jobs.reduce((room, job) => room - (job.held.includes(uuid) ? job.sizes.get(uuid)! / GiB : 0), 24);
    let preemptions = 0;
    fc.assert(
      fc.property(fc.array(holder, { minLength: 6, maxLength: 10 }), wanted, (holders, { size, cardsWanted }) => {
        const jobs: Job[] = [];
        for (const [i, each] of holders.entries())
          if (each.held.every((uuid) => roomOn(uuid, jobs) >= each.size))
            jobs.push(running(`r${i}`, each.size, each.held, { isPreemptible: each.isPreemptible }));
        const isEnough = (gone: Job[]) =>
          cards.filter(
            ({ uuid }) =>
              roomOn(
                uuid,
                jobs.filter((job) => !gone.includes(job)),
              ) >= size,
          ).length >= cardsWanted;
        const subsets = jobs
          .filter((job) => job.isPreemptible)
          .reduce<Job[][]>((all, job) => all.flatMap((subset) => [subset, [...subset, job]]), [[]]);
        const fewest = Math.min(...subsets.filter(isEnough).map((subset) => subset.length));

        const high = waiting('h', size, { priority: 1, cardsWanted });
        const [verb, , ...kept] = orders(cards, [...jobs, high])[0]?.split(' ') ?? [];
        expect(verb).toBe(fewest === 0 ? 'claim' : fewest === Infinity ? undefined : 'keep');
        if (verb !== 'keep') return;
        const asked = orders(cards, [...jobs, { ...high, ...keeping(...kept) }]);
        const victims = jobs.filter(({ id }) => asked.includes(`leave ${id}`));
        expect([victims.length, isEnough(victims)]).toEqual([fewest, true]);
        preemptions++;
      }),
      { numRuns: 600 },
    );
    expect(preemptions).toBeGreaterThan(30);
  });
});

describe('over time', () => {
  test('1,000 jobs all get their room, no reserve fails, and none is preempted for nothing', () => {
    fc.assert(
      fc.property(fc.noShrink(fc.integer()), (seed) => {
        const model = new Model(seed);
        for (let i = 0; i < 1000; i++) model.submit(i * 4500 + model.random(60_000));
        model.runUntil(() => model.isIdle(), 24 * 3600_000);
        expect(model.counts.started + model.counts.killedWaiting).toBe(1000);
        for (const count of Object.values(model.counts)) expect(count).toBeGreaterThan(0);
      }),
      { numRuns: Number(process.env.VGPU_TEST_SEEDS ?? 2) },
    );
  });

  test('a job that needs all the room of a limit or a card starts at once, though every lease is renewed', () => {
    const whole = fc.constantFrom({ uid: LIMITED_UID, size: LIMIT }, { uid: 0, size: 24 });
    const terms = fc.record({ priority: fc.integer({ min: -1, max: 1 }), cardsWanted: fc.integer({ min: 1, max: 2 }) });
    fc.assert(
      fc.property(fc.noShrink(fc.integer()), whole, terms, (seed, room, rest) => {
        const model = new Model(seed, { hasMishaps: false, isGreedy: false });
        const { job } = model.submit(10_000, { ...room, ...rest });
        model.runUntil(() => job.state === 'running', 10_000 + STEP_MS);
      }),
    );
  });

  test('a large job starts, though small ones of a user who holds less never stop coming', () => {
    fc.assert(
      fc.property(fc.noShrink(fc.integer()), (seed) => {
        const model = new Model(seed, { hasMishaps: false, isGreedy: true });
        const plain = { priority: 0, isPreemptible: false, cardsWanted: 1 };
        model.submit(0, { ...plain, uid: 0, size: 3, lastsMs: Infinity });
        for (let ms = 0; ms < 900_000; ms += 3000) model.submit(ms, { ...plain, uid: 1, size: 2, lastsMs: 90_000 });
        const large = model.submit(120_000, { ...plain, uid: 0, size: 20, cardsWanted: 2 });
        // To reach the head; a minute there, and one for the third card; the small jobs' life; the neighbours' hold.
        model.runUntil(() => large.job.state === 'running', 120_000 + 90_000 + 120_000 + 90_000 + 60_000);
        expect(model.isIdle()).toBe(false);
      }),
      { numRuns: 5 },
    );
  });
});
