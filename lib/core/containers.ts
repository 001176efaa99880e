// Which container a process is in. No engine is asked: each keeps a monitor process above a container's own, whose
// command line anyone can read.
import { readFileSync, statSync } from 'node:fs';
import { VgpuError } from './errors';
import { remembered } from './lazy';
import { argumentsOf, type ProcessFacts, type ProcessTable, readProcessFile } from './processes';

export interface Container {
  id: string;
  /** The engine's name for it, or else the start of its ID. */
  name: string;
}

const SHORT_ID = 12;
const MOST_ANCESTORS = 256;
const MOUNTS_BYTES: number = 2 ** 20;

function valueAfter(words: readonly string[], ...options: string[]): string | undefined {
  const position: number = words.findIndex((word) => options.includes(word));
  return position < 0 ? undefined : words[position + 1];
}

/** Docker keeps the name beside the file that it mounts at /etc/hostname, in a folder that only root can read. */
function dockerName(id: string, member: number): string | undefined {
  const mounts: string = readProcessFile(member, 'mountinfo', MOUNTS_BYTES);
  const [, mounted] = new RegExp(` (/\\S*containers/${id})/hostname /etc/hostname `).exec(mounts) ?? [];
  for (const folder of [`/var/lib/docker/containers/${id}`, ...(mounted ? [mounted] : [])]) {
    try {
      const file: string = `${folder}/config.v2.json`;
      if (statSync(file).isFile()) return JSON.parse(readFileSync(file, 'utf8')).Name.replace(/^\//, '');
    } catch {
      // The engine's data is elsewhere, or closed to this user.
    }
  }
  return undefined;
}

/** conmon is podman's and CRI-O's monitor. containerd's, which Docker uses, serves a whole pod. */
function monitoredBy(monitor: ProcessFacts, child: number): Container | undefined {
  if (monitor.name === 'conmon') {
    const words: string[] = argumentsOf(monitor.pid);
    const id: string | undefined = valueAfter(words, '-c', '--cid');
    return id ? { id, name: valueAfter(words, '-n', '--name') ?? id.slice(0, SHORT_ID) } : undefined;
  }
  if (monitor.name !== 'containerd-shim') return undefined;
  const inGroup: string | undefined = readProcessFile(child, 'cgroup', 8192)
    .match(/[\da-f]{64}/g)
    ?.at(-1);
  const id: string | undefined = inGroup ?? valueAfter(argumentsOf(monitor.pid), '-id');
  if (!id || !/^[\w-]+$/.test(id)) return undefined;
  return { id, name: dockerName(id, child) ?? id.slice(0, SHORT_ID) };
}

export class Containers {
  readonly #known: Map<number, Container | undefined> = new Map();

  constructor(private readonly processes: ProcessTable) {}

  /** The innermost, of those that the caller is not in too. */
  of(pid: number, depth = 0): Container | undefined {
    if (this.#known.has(pid) || depth > MOST_ANCESTORS) return this.#known.get(pid);
    const parent: ProcessFacts | undefined = this.processes.get(this.processes.get(pid)?.parent ?? 0);
    const container = parent && (monitoredBy(parent, pid) ?? this.of(parent.pid, depth + 1));
    this.#known.set(pid, container);
    return container;
  }

  /** The running container with this name, or the only one whose ID begins so; and its processes. */
  find(text: string): Container & { pids: number[] } {
    const running = new Map<string, Container & { pids: number[] }>();
    for (const { pid } of this.processes.all()) {
      const container: Container | undefined = this.of(pid);
      if (container) remembered(running, container.id, () => ({ ...container, pids: [] })).pids.push(pid);
    }
    const all = [...running.values()];
    const wanted: string = text.trim();
    const named = all.filter(({ name }) => name === wanted);
    const matches = named.length > 0 ? named : all.filter(({ id }) => wanted && id.startsWith(wanted));
    if (matches[0] && matches.length === 1) return matches[0];
    const list = (some: Container[]): string =>
      some.map(({ id, name }) => `${name} (${id.slice(0, SHORT_ID)})`).join(', ');
    throw new VgpuError(
      'USAGE',
      matches.length > 0
        ? `'${text}' matches several containers; give the ID of one of ${list(matches)}`
        : `no container '${text}' is running here; ${all.length > 0 ? `use one of ${list(all)}` : 'run this on its host'}`,
    );
  }
}
