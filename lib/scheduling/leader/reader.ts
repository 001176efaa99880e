// Reads the machine for the policy, again and again, at little cost for each job that only waits.
import { type Answer, addon, type LauncherNotice, type Notice, type NvmlSession } from '../../core/addon';
import { nvmlLibrary } from '../../core/cards';
import { VgpuError } from '../../core/errors';
import { memoised } from '../../core/lazy';
import { Pauses } from '../../monitor/health/pause';
import type { CardName } from '../../monitor/health/types';
import { faultyCards, type PlacedCard, placedCards } from '../cards';
import { jobOf, orphanedJobs, usesOf } from '../jobs';
import { outsideBytes } from '../policy/books';
import type { Job, QueueCard, Snapshot, Use } from '../policy/types';
import { OutsideHistory } from './outside';

export interface Reading {
  snapshot: Snapshot;
  /** The claims that were published before any of the rest was read. Only these may start. */
  provenClaims: Set<string>;
}

const claimsIn = (notices: readonly Notice[]): string[] =>
  notices.flatMap((notice) =>
    notice.kind === 'launcher' && notice.state === 'waiting' && notice.isClaiming ? claimOf(notice) : [],
  );

export const claimOf = ({ id, revision }: LauncherNotice): string => `${id} ${revision}`;

export class MachineReader {
  /** As last read, by id. */
  launchers = new Map<string, LauncherNotice>();
  private readonly jobs = new WeakMap<LauncherNotice, Job>();
  private readonly historyOf: (uuid: string) => OutsideHistory = memoised(() => new OutsideHistory());
  /** Kept open between readings. */
  private nvml: NvmlSession | undefined;
  private faulty: CardName[] = [];
  private isPaused = false;
  /** Every card that has been seen, as it last was. */
  private readonly cards = new Map<string, PlacedCard>();

  constructor(
    private readonly folder: string,
    private readonly healthFolder: string,
  ) {}

  /** An open NVML holds every card, and so would block a reset or a change of MIG mode. */
  get mustLetGo(): boolean {
    return this.isPaused || this.faulty.length > 0;
  }

  readHealth(): void {
    this.faulty = faultyCards(this.healthFolder, this.folder);
    this.isPaused = new Pauses(this.healthFolder).current() !== null;
    if (this.mustLetGo) this.closeNvml();
  }

  /** It asks nothing of the faulty ones, which may hang. Even so it may never end. */
  async readCards(): Promise<PlacedCard[]> {
    if (this.isPaused) throw new VgpuError('NVML', 'the cards are left alone for now');
    const skipped: number[] = this.faulty.flatMap(
      ({ uuid, index }) => index ?? this.cards.get(uuid ?? '')?.index ?? [],
    );
    const isOpen: boolean = this.nvml !== undefined;
    this.nvml ??= new (addon().NvmlSession)(nvmlLibrary(), 0);
    try {
      const opened: Answer | undefined = isOpen ? undefined : await this.nvml.open();
      return placedCards(opened?.failure ? opened : await this.nvml.inspect(skipped));
    } catch (error) {
      this.closeNvml();
      throw error;
    }
  }

  readNotices(): Notice[] {
    const revisions: Record<string, number> = {};
    for (const { id, revision, state } of this.launchers.values()) if (state === 'waiting') revisions[id] = revision;
    const notices: Notice[] = addon()
      .rereadNotices(this.folder, revisions)
      .map((each) => (typeof each === 'string' ? (this.launchers.get(each) as Notice) : each));
    this.launchers = new Map(notices.flatMap((notice) => (notice.kind === 'launcher' ? [[notice.id, notice]] : [])));
    return notices;
  }

  /** Memory may be taken or freed between two readings, so the cards are read on both sides of the notices. */
  async read(): Promise<Reading> {
    const before: PlacedCard[] = await this.readCards();
    const nowMs: number = Date.now();
    let provenClaims = new Set<string>(claimsIn([...this.launchers.values()]));
    let notices: Notice[] = this.readNotices();
    if (claimsIn(notices).some((claim) => !provenClaims.has(claim))) {
      provenClaims = new Set(claimsIn(notices));
      notices = this.readNotices();
    }
    const after: PlacedCard[] = await this.readCards();
    if (this.mustLetGo) this.closeNvml();

    const hasNewCard: boolean = after.some(({ uuid }) => !this.cards.has(uuid));
    for (const card of after) this.cards.set(card.uuid, card);
    const known: PlacedCard[] = [...this.cards.values()];
    const uses: Use[] = usesOf(notices);
    const jobs: Job[] = [...this.launchers.values()].map((notice) => {
      const job: Job = (!hasNewCard && this.jobs.get(notice)) || jobOf(notice, known);
      this.jobs.set(notice, job);
      return job;
    });
    const cards: QueueCard[] = known.map(({ uuid, capacityBytes }) => {
      const frees = [before, after].map((reading) => reading.find((card) => card.uuid === uuid)?.freeBytes ?? null);
      const figures = { uuid, capacityBytes, freeBytes: Math.min(...frees.map((bytes) => bytes ?? 0)) };
      const isBad: boolean = frees.includes(null) || this.faulty.some((card) => card.uuid === uuid);
      return { ...figures, ...this.historyOf(uuid).add(outsideBytes(figures, uses), nowMs), isBad };
    });
    return { snapshot: { nowMs, cards, jobs: [...jobs, ...orphanedJobs(notices, known)], uses }, provenClaims };
  }

  private closeNvml(): void {
    void this.nvml?.close();
    this.nvml = undefined;
  }
}
