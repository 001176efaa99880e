// Any order of faults, resets, pauses and restarts, against a model of what is true of each card.
import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { WATCHED_EVENTS } from '../../lib/monitor/health/nvml';
import { seed } from '../stress/support';
import { FakeNvml, LOST, pass, SECOND, startWatcher, UNKNOWN } from './fake-nvml';

vi.mock('node:timers/promises', () => import('./fake-timers'));

/** Longer than the rarest reading, and than the longest wait for NVML to be trusted again. */
const SETTLED_MS = 100 * SECOND;

interface Driver {
  /** Whether it has a recovery action, and asks for one after a fatal Xid. */
  asks: boolean;
  logs: boolean;
  keepsItsList: boolean;
}

class Card {
  presence: 'present' | 'lost' | 'vanished' = 'present';
  isBroken = false;
  hasLogged = false;
  resets = 0;
  /** What the watcher has to say of a fault. `either` is for where the evidence can't decide. */
  fault: 'no' | 'yes' | 'either' = 'no';
  /** The watcher has had time to read the card since it broke. */
  isRead = false;

  constructor(readonly id: number) {}
}

class World {
  readonly cards = [0, 1, 2].map((id) => new Card(id));
  readonly nvml = new FakeNvml();
  watcher: ReturnType<typeof startWatcher>;

  constructor(readonly driver: Driver) {
    Object.assign(this.nvml, { log: driver.logs ? [] : undefined, keepsItsList: driver.keepsItsList });
    this.show();
    this.watcher = startWatcher(this.nvml);
  }

  get listed() {
    return this.cards.filter(({ presence }) => presence !== 'vanished');
  }

  show() {
    this.nvml.cards = this.listed.map(({ id, presence, isBroken, resets }) => ({
      uuid: `GPU-${id}`,
      busId: `bus-${id}`,
      events: WATCHED_EVENTS,
      recoveryAction: this.driver.asks ? Number(isBroken) : undefined,
      persistent: true,
      energyMillijoules: 1000 - resets,
      failure: presence === 'lost' ? LOST : undefined,
    }));
  }

  said({ id }: Card) {
    return this.watcher.status().cards.find(({ uuid }) => uuid === `GPU-${id}`)!;
  }

  breakCard(card: Card) {
    if (card.presence !== 'present') return;
    // The promise: what is called healthy is watched.
    const isSeen = this.driver.asks || this.driver.logs || this.said(card).health === 'healthy';
    if (!card.isBroken) Object.assign(card, { isBroken: true, isRead: false, fault: isSeen ? 'yes' : 'either' });
    this.nvml.xid(card.id, 119, !card.hasLogged);
    card.hasLogged = true;
  }

  /** It fails while NVML is open. A lost card can only come back by one. */
  reset(card: Card) {
    if (card.presence === 'vanished' || (card.presence === 'present' && this.nvml.isOpen)) return;
    const fault = card.fault === 'no' || (card.fault === 'yes' && card.isRead) ? 'no' : 'either';
    Object.assign(card, { presence: 'present', isBroken: false, hasLogged: false, resets: card.resets + 1, fault });
  }

  /** Xids that are on their way are lost with a watcher, or with its event set if there is no log. */
  loseUnread() {
    for (const card of this.cards) if (card.fault === 'yes' && !card.isRead && !this.driver.asks) card.fault = 'either';
  }

  async restart() {
    this.loseUnread();
    const { saved } = this.watcher.known;
    this.watcher.stop();
    const record = JSON.parse(JSON.stringify(saved));
    await pass(2 * SECOND);
    this.watcher = startWatcher(this.nvml, { saved: record });
  }

  /** True at every moment. */
  checkListing() {
    const { cards, overall } = this.watcher.status();
    expect(cards.map(({ uuid }) => uuid).sort()).toEqual(['GPU-0', 'GPU-1', 'GPU-2']);
    const indices = cards.flatMap(({ index }) => index ?? []);
    expect(indices).toEqual(indices.map((_, i) => i));
    if (overall?.reason === 'paused') expect(this.nvml.isOpen).toBe(false);
  }

  async settle() {
    this.nvml.pause = null;
    await pass(SETTLED_MS);
    const awaitsReset = this.cards.some((card) => this.said(card).reason === 'fault');
    expect(this.nvml.sessions.size).toBe(awaitsReset ? 0 : 1);
    for (const card of this.cards) {
      const { reason, index } = this.said(card);
      const isPresent = card.presence === 'present';
      // Of a card that does not answer, only what was seen before can be known, and nobody can tell which is which.
      if (!isPresent) expect(['fault', 'lost', 'missing']).toContain(reason);
      else {
        expect(index).toBe(this.listed.indexOf(card));
        const fit = awaitsReset && !this.driver.logs ? 'polled' : 'ok';
        expect({ no: [fit], yes: ['fault'], either: [fit, 'fault'] }[card.fault], `card ${card.id}`).toContain(reason);
        card.isRead = true;
      }
    }
  }
}

const STEPS = {
  fatalXid: (world: World, card: Card) => world.breakCard(card),
  harmlessXid(world: World, card: Card) {
    if (card.presence !== 'present') return;
    world.nvml.xid(card.id, 13, !card.hasLogged);
    card.hasLogged = true;
  },
  reset: (world: World, card: Card) => world.reset(card),
  lose(_: World, card: Card) {
    if (card.presence === 'present') card.presence = 'lost';
  },
  vanish(world: World, card: Card) {
    // A driver that keeps its list would show it as lost, and its return would then pass for a reset.
    if (card.presence === 'present' && !(world.driver.keepsItsList && card.isBroken)) card.presence = 'vanished';
  },
  comeBack(_: World, card: Card) {
    if (card.presence === 'vanished') card.presence = 'present';
  },
  /** As an operator does who has just reset it. */
  resetAndClear(world: World, card: Card) {
    world.reset(card);
    if (card.presence === 'present' && !card.isBroken && world.said(card).index !== null)
      world.watcher.clear(`GPU-${card.id}`);
  },
  failOnce(world: World) {
    world.nvml.onWait = () => {
      world.nvml.onWait = undefined;
      if (!world.driver.logs) world.loseUnread();
      return { failure: UNKNOWN };
    };
  },
  pause(world: World) {
    world.nvml.pause = { health: 'unknown', reason: 'paused', detail: '' };
  },
  restart: (world: World) => world.restart(),
  settle: (world: World) => world.settle(),
  /** To the very millisecond at which it is called healthy, and breaks it then. */
  async fatalXidOnceHealthy(world: World, card: Card) {
    if (card.isBroken || card.presence !== 'present') return;
    const wasAt = performance.now();
    while (world.said(card).health !== 'healthy' && performance.now() - wasAt < 31 * SECOND)
      await vi.advanceTimersToNextTimerAsync();
    world.breakCard(card);
  },
};

const driver = fc.record({ asks: fc.boolean(), logs: fc.boolean(), keepsItsList: fc.boolean() });
const step = fc.record({
  name: fc.constantFrom(...Object.keys(STEPS), 'fatalXid', 'reset', 'comeBack', 'settle'),
  card: fc.nat(2),
  thenMs: fc.constantFrom(0, 1, 3, 60, 260, SECOND, 2500, 12 * SECOND),
});

test('the states are true under any order of faults, resets, pauses and restarts', async () => {
  const holds = fc.asyncProperty(driver, fc.array(step, { maxLength: 20, size: 'max' }), async (habits, steps) => {
    vi.spyOn(Math, 'random').mockReturnValue(0.5);
    const world = new World(habits);
    try {
      await pass(SECOND);
      for (const { name, card, thenMs } of steps) {
        await STEPS[name](world, world.cards[card]);
        world.show();
        await pass(thenMs);
        world.checkListing();
      }
      await world.settle();
    } finally {
      world.watcher.stop();
      await pass(2 * SECOND);
    }
  });
  await fc.assert(holds, { numRuns: 40 * Number(process.env.VGPU_TEST_SEEDS || 3), seed });
});
