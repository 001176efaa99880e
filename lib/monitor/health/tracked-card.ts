import type { NvmlFailure, Reading } from '../../core/addon';
import { describeFault, type Fault, newFault, noteReading, remedyFor, resetEvidence } from './fault';
import { describeFailure, EVENT_XID, NVML_GPU_IS_LOST, NVML_RESET_REQUIRED } from './nvml';
import type { CardHealth, CardName, Verdict, XidCount } from './types';
import { catalogueClass, isHarmless, type XidClass, type XidRules } from './xids';

/** What is remembered of a card from one run to the next. */
export interface SavedCard extends CardName {
  name: string;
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

  constructor(
    readonly saved: SavedCard,
    private readonly rules: XidRules,
  ) {}

  get label(): CardName {
    return { index: this.saved.index, uuid: this.saved.uuid };
  }

  countXid(xid: number, xidClass: XidClass): void {
    const entry = this.xids.get(xid) ?? { xid, class: xidClass, count: 0 };
    entry.count++;
    this.xids.set(xid, entry);
  }

  /** Takes in an Xid, or an event that stands for one. */
  applyXid(xid: number, cause: string): void {
    const xidClass = this.rules.classOf(xid);
    if (xidClass === 'reset' || xidClass === 'reboot') {
      const { fault } = this.saved;
      if (!fault || fault.remedy === 'drain') this.saved.fault = newFault(cause, xidClass);
      else if (xidClass === 'reboot') fault.remedy = xidClass;
    } else if (xidClass === 'ask-driver') {
      this.undecidedXid ??= xid;
    } else if (xidClass === 'disabled' && !isHarmless(catalogueClass(xid))) {
      this.excuseActionsUntil = performance.now() + ACTION_FOLLOWS_MS;
    }
  }

  read(reading: Reading): void {
    const { saved } = this;
    saved.index = reading.index;
    saved.name = reading.name ?? saved.name;
    this.failure = reading.failure;
    if (reading.events !== undefined) this.raisesXids = (reading.events & EVENT_XID) !== 0;

    const evidence = saved.fault && resetEvidence(saved.fault, reading);
    if (evidence) this.clear(evidence);
    this.applyRecoveryAction(reading);
    if (reading.recoveryAction !== undefined) this.undecidedXid = undefined;
    this.faultIfUndecided();
    if (saved.fault) noteReading(saved.fault, reading);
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

  health(overall: Verdict | null): CardHealth {
    const xids = [...this.xids.values()].map((entry) => ({ ...entry }));
    return { ...this.label, name: this.saved.name, ...this.verdict(overall), xids, eccErrors: { ...this.eccErrors } };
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

  private verdict(overall: Verdict | null): Verdict {
    const { fault, index, uuid } = this.saved;
    if (overall?.reason === 'disabled') return overall;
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
    return { health: 'healthy', reason: 'ok', detail: this.recovery ? `fault over: ${this.recovery}` : '' };
  }
}
