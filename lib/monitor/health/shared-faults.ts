// A state folder is one user's, but a bad card is bad for all. So each fault on record is also an empty file in the
// machine's folder, whose name says all that there is to read:
//
//   UUID.BOOT.RECORD-TIME.fault     RECORD stands for the state folder, and TIME tells its faults apart
//   UUID.BOOT.RECORD-TIME.cleared   cancels that one, which only its own user could remove
import { closeSync, openSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { addon } from '../../core/addon';
import { absolutePaths } from '../../core/paths';
import { resolveTarget } from '../../core/target';
import { type HealthOptions, stateFolder } from './store';
import type { SavedCard } from './tracked-card';

const MOST_ENTRIES: number = 1 << 17;
const FAULT_NAME = /^((GPU-[\da-f-]{36})\.([\da-f-]{36})\.([\da-f]+)-\d+)\.fault$/;

interface SharedFault {
  stem: string;
  uuid: string;
  record: string;
  isCleared: boolean;
}

/** A restart of the machine has reset every card, and the folder may outlive it. */
const bootId = (): string => readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim();

function listFaults(folder: string): SharedFault[] {
  const names: string[] = addon().listFolder(folder, MOST_ENTRIES);
  const cleared = new Set<string>(names.filter((name) => name.endsWith('.cleared')));
  const thisBoot: string = bootId();
  return names.flatMap((name) => {
    const [, stem = '', uuid = '', boot, record = ''] = FAULT_NAME.exec(name) ?? [];
    return boot === thisBoot ? { stem, uuid, record, isCleared: cleared.has(`${stem}.cleared`) } : [];
  });
}

/** The cards that any user's record has a fault for. */
export function sharedFaultyUuids(machineFolder: string): string[] {
  return listFaults(machineFolder).flatMap(({ uuid, isCleared }) => (isCleared ? [] : uuid));
}

/** Where the machine's folder can't be used, faults stay in their own record, as `doctor` says of reserves. */
export class SharedFaults {
  readonly #env: NodeJS.ProcessEnv;
  readonly #record: string;

  constructor(options: HealthOptions) {
    const { env } = resolveTarget(options);
    this.#env = { ...env, ...absolutePaths(env) };
    this.#record = addon().groupId(stateFolder(options));
  }

  /** Tells of a record's faults. One that has gone from it shows that the card was reset, whoever else had seen it. */
  publish(cards: readonly SavedCard[]): void {
    this.#change((folder, faults) => {
      const stems = new Map<string, string | null>();
      for (const { uuid, fault } of cards)
        if (fault) stems.set(`${uuid}.${bootId()}.${this.#record}-${Date.parse(fault.time) || 0}`, uuid);
      for (const stem of stems.keys()) if (!faults.some((each) => each.stem === stem)) mark(folder, `${stem}.fault`);
      for (const { stem, uuid } of faults.filter((each) => each.record === this.#record && !stems.has(each.stem))) {
        rmSync(join(folder, `${stem}.fault`), { force: true });
        const others: SharedFault[] = faults.filter((each) => each.uuid === uuid && each.record !== this.#record);
        if (![...stems.values()].includes(uuid)) cancel(folder, others);
      }
    });
  }

  /** `which` is a UUID or `all`. Returns the UUIDs of the cards that had a fault. */
  clear(which: string): string[] {
    const cleared: string[] = [];
    this.#change((folder, faults) => {
      const named = faults.filter(({ uuid }) => ['all', uuid.toLowerCase()].includes(which.trim().toLowerCase()));
      cleared.push(...cancel(folder, named));
    });
    return cleared;
  }

  #change(change: (folder: string, faults: SharedFault[]) => void): void {
    try {
      const folder: string = addon().machineFolder(this.#env);
      change(folder, listFaults(folder));
    } catch {
      // It is read-only or full, or another process has made the same change.
    }
  }
}

function mark(folder: string, name: string): void {
  addon().tryMachineFolder(folder);
  closeSync(openSync(join(folder, name), 'wx'));
}

function cancel(folder: string, faults: readonly SharedFault[]): string[] {
  const standing: SharedFault[] = faults.filter(({ isCleared }) => !isCleared);
  for (const { stem } of standing) mark(folder, `${stem}.cleared`);
  return standing.map(({ uuid }) => uuid);
}
