// From a notice or a PID to a user and a command line.
import { basename } from 'node:path';
import { addon, type Notice } from '../../core/addon';
import { Containers } from '../../core/containers';
import { memoised } from '../../core/lazy';
import { argumentsOf, openFileOf, type ProcessFacts, ProcessTable } from '../../core/processes';
import { shellQuote } from '../../core/text';
import type { Owner } from './types';

/** A job inherits its launcher's notice from this number on: see cuda-shim/launcher/queue/running.c. */
const INHERITED_FD = 300;
const MOST_RESERVES = 8;

/** A launcher's own words come before the job's: see cuda-shim/launcher/launch.c. */
function jobWords(words: string[]): string[] {
  const [program = '', first, , count] = words;
  if (!program.endsWith('/vgpu-launch')) return words;
  return words.slice(first === '--gate' ? 2 : 4 + (Number(count) || 0));
}

/** For one look at the machine. */
export class Owners {
  readonly processes: ProcessTable = new ProcessTable();
  readonly #containers: Containers = new Containers(this.processes);
  readonly userName: (uid: number) => string = memoised(addon().userName);
  #heirs: Map<string, ProcessFacts> | undefined;

  /** A notice may name any PID, so it is believed only of its own user's processes. Root's may have changed user. */
  processOf({ pid, pidNamespace, uid }: Notice): ProcessFacts | undefined {
    const found: ProcessFacts | undefined = this.processes.find(pid, pidNamespace ?? 0, uid);
    return uid === 0 || found?.uid === uid ? found : undefined;
  }

  ofProcess(found: ProcessFacts | undefined): Owner {
    if (!found) return { pid: null, user: null, command: null, container: null };
    const { pid, uid, name } = found;
    const command: string = jobWords(argumentsOf(pid)).map(shellQuote).join(' ') || name;
    return { pid, user: this.userName(uid), command, container: this.#containers.of(pid) ?? null };
  }

  ofNotice(notice: Notice): Owner & { user: string } {
    const isGone: boolean = notice.kind === 'launcher' && !notice.hasOwner;
    return {
      ...this.ofProcess(isGone ? this.#heirOf(notice) : this.processOf(notice)),
      user: this.userName(notice.uid),
    };
  }

  /** A process that a job has left behind, and that keeps its reserve though it may never have used a card. */
  #heirOf({ id }: Notice): ProcessFacts | undefined {
    if (!this.#heirs) {
      this.#heirs = new Map();
      for (const each of this.processes.all())
        for (let descriptor = INHERITED_FD; descriptor < INHERITED_FD + MOST_RESERVES; descriptor++) {
          const path: string | undefined = openFileOf(each.pid, descriptor);
          if (path === undefined) break;
          if (!this.#heirs.has(basename(path))) this.#heirs.set(basename(path), each);
        }
    }
    return this.#heirs.get(`${id}.notice`);
  }
}
