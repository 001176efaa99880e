// What /proc tells of other processes, with the caller's own rights. Any of them may end, or be hidden, at any moment.
import { closeSync, openSync, readdirSync, readlinkSync, readSync } from 'node:fs';
import { trySystem } from './errors';
import { memoised, remembered } from './lazy';

const COMMAND_BYTES = 4096;
const STATUS_BYTES = 8192;
const CHUNK: Buffer = Buffer.allocUnsafe(65_536);

/** Up to `most` bytes of one of a process's files; empty if it can't be read. */
export function readProcessFile(pid: number, name: string, most: number): string {
  const parts: Buffer[] = [];
  let descriptor: number | undefined;
  try {
    descriptor = openSync(`/proc/${pid}/${name}`, 'r');
    for (let left = most, count = 1; left > 0 && count > 0; left -= count) {
      count = readSync(descriptor, CHUNK, 0, Math.min(left, CHUNK.length), null);
      parts.push(Buffer.from(CHUNK.subarray(0, count)));
    }
  } catch {
    // It has ended, or is another user's.
  }
  if (descriptor !== undefined) closeSync(descriptor);
  return Buffer.concat(parts).toString();
}

/** The number of one of its namespaces; undefined for another user's process. */
export function namespaceOf(pid: number | 'self', kind: 'pid' | 'mnt'): number | undefined {
  return trySystem(() => Number(/\d+/.exec(readlinkSync(`/proc/${pid}/ns/${kind}`))?.[0]));
}

/** The path of one of its open files; undefined if it has none of that number, or is another user's. */
export function openFileOf(pid: number, descriptor: number): string | undefined {
  return trySystem(() => readlinkSync(`/proc/${pid}/fd/${descriptor}`));
}

/** The fields of its `stat` that follow its name, from its state on. */
export function statOf(pid: number): string[] {
  const stat: string = readProcessFile(pid, 'stat', STATUS_BYTES);
  return stat.slice(stat.lastIndexOf(')') + 2).split(' ');
}

/** The words of its command line. A very long one is cut short. */
export function argumentsOf(pid: number): string[] {
  const text: string = readProcessFile(pid, 'cmdline', COMMAND_BYTES).replace(/\0+$/, '');
  return text ? text.split('\0') : [];
}

export interface ProcessFacts {
  pid: number;
  /** Its PID in its own namespace, if that is inside the caller's. */
  innerPid: number | undefined;
  parent: number;
  /** The effective one. */
  uid: number;
  /** The kernel's short name for it. */
  name: string;
}

function readFacts(pid: number): ProcessFacts | undefined {
  const status: string = readProcessFile(pid, 'status', STATUS_BYTES);
  const field = (name: string): string[] => status.split(`\n${name}:\t`, 2)[1]?.split('\n', 1)[0]?.split('\t') ?? [];
  const [, uid] = field('Uid');
  if (uid === undefined) return undefined;
  const [, ...inner] = field('NSpid').map(Number);
  const name: string = status.slice('Name:\t'.length, status.indexOf('\n'));
  return { pid, innerPid: inner.at(-1), parent: Number(field('PPid')[0]), uid: Number(uid), name };
}

/** One look at the machine's processes, in which each is read at most once. */
export class ProcessTable {
  readonly get: (pid: number) => ProcessFacts | undefined = memoised(readFacts);
  readonly namespace: number | undefined = namespaceOf('self', 'pid');
  #byInnerPid: Map<number | undefined, ProcessFacts[]> | undefined;

  all(): ProcessFacts[] {
    return readdirSync('/proc').flatMap((name) => (/^\d+$/.test(name) && this.get(Number(name))) || []);
  }

  /**
   * The process of this user's that has this PID in this namespace. Where the namespaces of another user's processes
   * can't be read, it is found only if no other could be meant.
   */
  find(pid: number, namespace: number, uid: number): ProcessFacts | undefined {
    if (namespace === this.namespace || !namespace) return this.get(pid);
    if (!this.#byInnerPid) {
      this.#byInnerPid = new Map();
      for (const each of this.all()) remembered(this.#byInnerPid, each.innerPid, () => []).push(each);
    }
    const [only, another] = (this.#byInnerPid.get(pid) ?? []).filter((each) => {
      const its: number | undefined = namespaceOf(each.pid, 'pid');
      return its === undefined ? each.uid === uid : its === namespace;
    });
    return another ? undefined : only;
  }
}
