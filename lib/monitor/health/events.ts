// Takes events into the cards' histories, from NVML or, while that is shut down, from the kernel's log.
import type { NvmlEvent, Reading } from '../../core/addon';
import type { KernelLog, LoggedXid } from './kernel-log';
import type { KnownCards } from './known-cards';
import { EVENT_ECC_CORRECTED, EVENT_ECC_UNCORRECTED, EVENT_RECOVERY_ACTION, EVENT_XID } from './nvml';
import type { Reporter } from './reporter';
import type { TrackedCard } from './tracked-card';
import { isHarmless } from './xids';

/** NVML's number for an Xid that it doesn't know. */
const XID_UNKNOWN = 999;
/** No verdict comes during a pause. */
const MOST_UNDECIDED = 256;

export class Events {
  /** The log shows that the driver has started a card which the session lacks, so its readings are out of date. */
  sessionIsStale = false;
  /** Read from the log, and not known to have come from NVML too. */
  private logged: LoggedXid[] = [];
  /** The places of the cards that the session has registered. Of the others, only the log can tell. */
  private registered = new Set<string | undefined>();
  /** Taken in, and not yet reported. */
  private unreported: { card: TrackedCard | undefined; xid: number }[] = [];

  constructor(
    private readonly known: KnownCards,
    private readonly reporter: Reporter,
    private readonly log: Pick<KernelLog, 'read'> | undefined,
  ) {}

  startSession(readings: Reading[]): void {
    this.sessionIsStale = false;
    this.registered = new Set(readings.flatMap(({ busId, events = 0 }) => (events & EVENT_XID ? [busId] : [])));
  }

  /** Takes in what one wait gave. Returns whether the driver's verdict is needed now. */
  fromNvml(events: NvmlEvent[], hasFailed: boolean): boolean {
    let urgent = false;
    for (const { uuid, type, data } of events) {
      const card = this.known.withUuid(uuid);
      if (type === EVENT_XID) {
        const xidClass = this.known.rules.classOf(Math.min(data, XID_UNKNOWN));
        this.takeXid(card, Math.min(data, XID_UNKNOWN));
        urgent ||= !isHarmless(xidClass) && xidClass !== 'disabled';
      } else if (type === EVENT_ECC_UNCORRECTED) card?.applyEccErrors(1);
      else if (type === EVENT_ECC_CORRECTED && card) card.eccErrors.corrected++;
      urgent ||= type === EVENT_ECC_UNCORRECTED || type === EVENT_RECOVERY_ACTION;
    }
    // A wait that worked has given all that was logged before it began. What was logged since may yet be lost.
    const cameToo = ({ busId, xid }: LoggedXid): boolean =>
      events.some(
        ({ uuid, type, data }) =>
          type === EVENT_XID && data === xid && this.known.withUuid(uuid)?.saved.busId === busId,
      );
    const fresh: LoggedXid[] = this.log?.read(events.length === 0 && !hasFailed) ?? [];
    const lines: LoggedXid[] = [...(hasFailed ? this.logged : []), ...fresh].filter((each) => !cameToo(each));
    this.logged = lines.filter(({ busId }) => this.registered.has(busId));
    return this.takeLines(lines.filter(({ busId }) => !this.registered.has(busId))) || urgent;
  }

  /** Takes in the Xids that NVML has not given. Returns whether a card must be read for them. */
  fromLog(): boolean {
    return this.takeLines([...this.logged.splice(0), ...(this.log?.read() ?? [])]);
  }

  private takeLines(lines: LoggedXid[]): boolean {
    let urgent = false;
    for (const { busId, xid, isFirst } of lines) {
      // The log also has the cards that a container was not given.
      const card = this.known.cards.find(({ saved }) => saved.busId === busId);
      if (isFirst) card?.noteRestart();
      if (isFirst && card && !this.registered.has(busId)) this.sessionIsStale = true;
      if (card && this.takeXid(card, xid)) urgent = true;
    }
    return urgent;
  }

  /** Once the driver has given its verdict, notes the Xids that left their cards fit for use. */
  noteHarmless(): void {
    for (const each of this.unreported.splice(0)) {
      const { card, xid } = each;
      const xidClass = this.known.rules.classOf(xid);
      if (xidClass === 'disabled' || card?.saved.fault) continue;
      if (xidClass !== 'ask-driver' || !card?.isUndecided) this.reporter.note(card?.label, xid, xidClass);
      else if (this.unreported.length < MOST_UNDECIDED) this.unreported.push(each);
    }
  }

  private takeXid(card: TrackedCard | undefined, xid: number): boolean {
    this.unreported.push({ card, xid });
    card?.countXid(xid, this.known.rules.classOf(xid));
    return card?.applyXid(xid, `Xid ${xid}`) ?? false;
  }
}
