// A state folder is one user's, but a bad card is bad for all. So each fault on record is also an empty file in the
// machine's folder, whose name says all that there is to read:
//
//   UUID.BOOT.RECORD-TIME.fault     RECORD stands for the state folder, and TIME tells its faults apart
//   UUID.BOOT.RECORD-TIME.cleared   cancels that one, which only its own user could remove
import { closeSync, existsSync, openSync, unlinkSync } from 'node:fs';
import { join } from 'node:path';
import { addon } from '../../core/addon';
import { trySystem } from '../../core/errors';
import { absolutePaths } from '../../core/paths';
import { resolveTarget } from '../../core/target';
import { bootId, type HealthOptions, stateFolder } from './store';
import type { SavedCard } from './tracked-card';

const MOST_ENTRIES: number = 1 << 17;
/** It is bounded, so that the name that cancels it is never too long for a file. */
const FAULT_NAME = /^((GPU-[\da-f-]{36})\.([\da-f-]{36})\.([\da-f]{16})-\d{1,16})\.fault$/;

interface SharedFault {
  stem: string;
  uuid: string;
  record: string;
  isCleared: boolean;
}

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
  readonly #stateFolder: string;

  constructor(options: HealthOptions) {
    const { env } = resolveTarget(options);
    this.#env = { ...env, ...absolutePaths(env) };
    this.#stateFolder = stateFolder(options);
  }

  /** Tells of a record's faults. One that has gone from it shows that the card was reset, whoever else had seen it. */
  publish(cards: readonly SavedCard[]): void {
    this.#change((folder, faults) => {
      // It is known by its parent folder, which the first save may have made.
      const record: string = addon().groupId(this.#stateFolder);
      const stems = new Map<string, string | null>();
      for (const { uuid, fault } of cards)
        if (fault) stems.set(`${uuid}.${bootId()}.${record}-${Date.parse(fault.time) || 0}`, uuid);
      for (const stem of stems.keys()) if (!faults.some((each) => each.stem === stem)) mark(folder, `${stem}.fault`);

      const gone: SharedFault[] = faults.filter((each) => each.record === record && !stems.has(each.stem));
      const reset = new Set<string | null>();
      for (const { stem, uuid } of gone) if (remove(folder, `${stem}.fault`)) reset.add(uuid);
      for (const uuid of stems.values()) reset.delete(uuid);
      const others: SharedFault[] = faults.filter((each) => reset.has(each.uuid) && each.record !== record);
      cancel(folder, others);
    });
  }

  /** `which` is a UUID or `all`. Returns the UUIDs of the cards that had a fault. */
  clear(which: string): string[] {
    const name: string = which.trim().toLowerCase();
    const isNamed = ({ uuid }: SharedFault): boolean => name === 'all' || name === uuid.toLowerCase();
    return this.#change((folder, faults) => cancel(folder, faults.filter(isNamed))) ?? [];
  }

  #change<Result>(change: (folder: string, faults: SharedFault[]) => Result): Result | undefined {
    return trySystem(() => {
      const folder: string = addon().machineFolder(this.#env);
      return change(folder, listFaults(folder));
    });
  }
}

/** Fails where the folder is read-only or full, or another process has made the same mark. */
function mark(folder: string, name: string): boolean | undefined {
  return trySystem(() => {
    if (!existsSync(folder)) addon().tryMachineFolder(folder);
    closeSync(openSync(join(folder, name), 'wx'));
    return true;
  });
}

function remove(folder: string, name: string): boolean | undefined {
  return trySystem(() => {
    unlinkSync(join(folder, name));
    return true;
  });
}

function cancel(folder: string, faults: readonly SharedFault[]): string[] {
  return faults.filter(({ stem, isCleared }) => !isCleared && mark(folder, `${stem}.cleared`)).map(({ uuid }) => uuid);
}
