import type { NvmlFailure, Reading } from '../../core/addon';
import { remembered } from '../../core/lazy';
import { describeFault, type Fault, newFault, noteReading, remedyFor, resetEvidence } from './fault';
import { describeFailure, EVENT_XID, NVML_GPU_IS_LOST, NVML_RESET_REQUIRED } from './nvml';
import type { CardHealth, CardName, Verdict, XidCount } from './types';
import { catalogueClass, isHarmless, XID_DOUBLE_BIT_ECC, type XidClass, type XidRules } from './xids';

/** What is remembered of a card from one run to the next. */
export interface SavedCard extends CardName {
  name: string;
  busId?: string;
  fault?: Fault;
  /** A recovery action that a disabled Xid caused. */
  excusedAction?: number;
}

/** How long after an Xid a new recovery action is put down to it. */
const ACTION_FOLLOWS_MS = 15_000;

/** One card's history, and the health that follows from it. */
export class TrackedCard {
  readonly eccErrors = { corrected: 0, uncorrected: 0 };
  failure?: NvmlFailure;
  private readonly xids = new Map<number, XidCount>();
  private raisesXids = true;
  private recovery?: string;
  /** An Xid that awaits the driver's verdict. */
  private undecidedXid?: number;
  private excuseActionsUntil = -Infinity;
  /** The driver's count at the last reading. */
  private uncorrectedErrors = Infinity;
  /** The driver has started this card anew since its fault, so a reset may have ended that one unseen. */
  private hasRestarted = false;

  constructor(
    readonly saved: SavedCard,
    private readonly rules: XidRules,
  ) {}

  get label(): CardName {
    return { index: this.saved.index, uuid: this.saved.uuid };
  }

  /** A lost card is not opened, so one that only a restart of the machine will bring back needs nothing of us. */
  get awaitsReset(): boolean {
    const { fault, index } = this.saved;
    return fault?.remedy === 'reset' || (fault?.remedy === 'reboot' && index !== null && !this.failure);
  }

  get isUndecided(): boolean {
    return this.undecidedXid !== undefined;
  }

  noteRestart(): void {
    this.hasRestarted = this.saved.fault !== undefined;
  }

  countXid(xid: number, xidClass: XidClass): void {
    remembered(this.xids, xid, () => ({ xid, class: xidClass, count: 0 })).count++;
  }

  /** Takes in an Xid, or an event that stands for one. Returns whether the card must be read for it. */
  applyXid(xid: number, cause: string): boolean {
    const xidClass = this.rules.classOf(xid);
    const { fault } = this.saved;
    const isNew: boolean = !fault || fault.remedy === 'drain' || this.hasRestarted;
    if (xidClass === 'reset' || xidClass === 'reboot') {
      if (isNew) this.saved.fault = newFault(cause, xidClass);
      else if (fault && xidClass === 'reboot') fault.remedy = xidClass;
      this.hasRestarted = false;
    } else if (xidClass === 'ask-driver') {
      this.undecidedXid ??= xid;
    } else if (xidClass === 'disabled' && !isHarmless(catalogueClass(xid))) {
      this.excuseActionsUntil = performance.now() + ACTION_FOLLOWS_MS;
    } else return false;
    return isNew;
  }

  /** With `hadEvents`, NVML's events have told of any ECC error since the last reading. */
  read(reading: Reading, hadEvents: boolean): void {
    const { saved } = this;
    saved.index = reading.index;
    saved.name = reading.name ?? saved.name;
    saved.busId = reading.busId ?? saved.busId;
    this.failure = reading.failure;
    if (reading.events !== undefined) this.raisesXids = (reading.events & EVENT_XID) !== 0;

    const evidence = saved.fault && resetEvidence(saved.fault, reading);
    if (evidence) this.clear(evidence);
    const rise: number = (reading.uncorrectedErrors ?? 0) - this.uncorrectedErrors;
    if (rise > 0 && !(hadEvents && this.raisesXids)) this.applyEccErrors(rise);
    this.uncorrectedErrors = reading.uncorrectedErrors ?? this.uncorrectedErrors;
    this.applyRecoveryAction(reading);
    if (reading.recoveryAction !== undefined) this.undecidedXid = undefined;
    this.faultIfUndecided();
    if (saved.fault) noteReading(saved.fault, reading);
  }

  applyEccErrors(count: number): void {
    this.eccErrors.uncorrected += count;
    this.applyXid(XID_DOUBLE_BIT_ECC, 'an uncorrected ECC error');
  }

  /** With no verdict from the driver, an undecided Xid is fatal. */
  faultIfUndecided(): void {
    if (this.undecidedXid !== undefined) this.saved.fault ??= newFault(`Xid ${this.undecidedXid}`, 'reset');
    this.undecidedXid = undefined;
  }

  clear(evidence: string): void {
    this.saved.fault = undefined;
    this.recovery = evidence;
  }

  /** `isHeard` says whether an Xid that came now would be seen. */
  health(overall: Verdict | null, isHeard: boolean): CardHealth {
    const xids = [...this.xids.values()].map((entry) => ({ ...entry }));
    return {
      ...this.label,
      name: this.saved.name,
      ...this.verdict(overall, isHeard),
      xids,
      eccErrors: { ...this.eccErrors },
    };
  }

  private applyRecoveryAction({ recoveryAction, failure }: Reading): void {
    const { saved } = this;
    if (this.rules.onlyListedXids) return;
    if (failure?.code === NVML_RESET_REQUIRED) saved.fault ??= newFault(describeFailure(failure), 'reset');
    if (recoveryAction === 0) saved.excusedAction = undefined;
    if (!recoveryAction || recoveryAction === saved.excusedAction) return;
    if (performance.now() < this.excuseActionsUntil) {
      saved.excusedAction = recoveryAction;
      return;
    }
    const verdict = `the driver's recovery action ${recoveryAction}`;
    const cause = this.undecidedXid === undefined ? verdict : `Xid ${this.undecidedXid} and ${verdict}`;
    saved.fault ??= newFault(cause, remedyFor(recoveryAction));
  }

  private verdict(overall: Verdict | null, isHeard: boolean): Verdict {
    const { fault, index, uuid } = this.saved;
    if (overall && this.rules.nothingChecked) return overall;
    if (fault) return { health: 'unhealthy', reason: 'fault', detail: describeFault(fault) };
    if (index === null) {
      const detail = `NVML no longer lists it; if it was taken out, run: vgpu-ctl health --clear ${uuid}`;
      return { health: 'unhealthy', reason: 'missing', detail };
    }
    if (this.failure) {
      const reason = this.failure.code === NVML_GPU_IS_LOST ? 'lost' : 'card-error';
      return { health: 'unhealthy', reason, detail: describeFailure(this.failure) };
    }
    if (overall) return overall;
    if (!this.raisesXids) {
      return { health: 'unknown', reason: 'no-events', detail: 'it answers, but has no Xid events, so it is polled' };
    }
    if (!isHeard) {
      const detail = "it answers, but its Xids are not seen for now. To read the kernel's log takes root or CAP_SYSLOG";
      return { health: 'unknown', reason: 'polled', detail };
    }
    return { health: 'healthy', reason: 'ok', detail: this.recovery ? `fault over: ${this.recovery}` : '' };
  }
}
