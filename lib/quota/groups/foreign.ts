// The groups of other users and of containers. A process maps each of its ledgers, so /proc names them to whoever may
// look into that process, wherever they are.
import { closeSync, constants, lstatSync, openSync, type Stats } from 'node:fs';
import { basename, dirname, normalize } from 'node:path';
import { addon, type GroupFiles } from '../../core/addon';
import { type Container, Containers } from '../../core/containers';
import { tryCall, trySystem, VgpuError } from '../../core/errors';
import { namespaceOf, ProcessTable, readProcessFile } from '../../core/processes';
import { MiB } from '../../core/sizes';
import { childAt, filesByPath, type Located } from './files';
import type { Group, GroupKind } from './types';

const MAPS_BYTES: number = 16 * MiB;
const ENVIRONMENT_BYTES: number = MiB;
/** A process has at most 24 ledgers, and a container's folders are its tenant's to fill. */
const MOST_FILES = 256;
const SHARED_FILE = / rw-s 0+ \S+ \d+ +(\/(?!dev\/(?!shm\/)).*)$/gm;
const DRIVER_FILE = /\/(libcuda|libnvidia|libGLX_nvidia|libEGL_nvidia|dev\/nvidia)/;

/** The same for a plain file through any mount or link. Undefined for anything else. */
export function fileKey(path: string): string | undefined {
  const file: Stats | undefined = trySystem(() => lstatSync(path));
  return file?.isFile() ? `${file.dev}:${file.ino}` : undefined;
}

/** VGPU_LEDGER may give a ledger any name. */
function isLedger(path: string): boolean {
  if (path.endsWith('.ledger')) return !basename(path).startsWith('report-');
  const bytes: number = trySystem(() => lstatSync(path))?.size ?? 0;
  return bytes > MiB / 2 && bytes <= MiB && tryCall(() => addon().readLedger(filesByPath(path), [])) !== undefined;
}

export interface Mappings {
  /** As the process itself names them. */
  ledgers: string[];
  hasDriver: boolean;
}

/** Undefined if this user may not look into the process. */
export function readMappings(pid: number): Mappings | undefined {
  const maps: string = readProcessFile(pid, 'maps', MAPS_BYTES);
  if (!maps) return undefined;
  const shared: string[] = [...new Set([...maps.matchAll(SHARED_FILE)].map(([, path]) => path as string))];
  const ledgers: string[] = shared.slice(0, MOST_FILES).filter((path) => isLedger(`/proc/${pid}/root${path}`));
  return { ledgers, hasDriver: DRIVER_FILE.test(maps) };
}

/** The user whose folder the ledger is in, if any; and what that user calls the group. */
function identify(path: string): { uid?: number; name: string; kind: GroupKind } {
  const [, folder, file = ''] = /\/vgpu-(\d{1,10}|all)(?:-\d+)?(?:\.links\/\w+)?\/([^/]+)\.ledger$/.exec(path) ?? [];
  const uid: number | undefined = folder && folder !== 'all' ? Number(folder) : undefined;
  const child: Group | undefined = childAt(path)?.group;
  if (child) return { uid, name: child.name, kind: child.kind };
  if (!folder) return path.endsWith('.cache.ledger') ? { name: 'pod', kind: 'pod' } : { name: path, kind: 'path' };
  const name: string = file.replace(/@.*/, '');
  return { uid, name, kind: name === 'default' || name === 'user' || name === 'all-users' ? name : 'named' };
}

/** Gathers groups, each once however many processes and mounts lead to it. */
export class ForeignGroups {
  readonly found: Located[] = [];
  readonly containers: Containers;
  readonly #files: Set<string | undefined>;
  readonly #names: Set<string>;
  readonly #mounts: number | undefined = namespaceOf('self', 'mnt');

  constructor(
    private readonly processes: ProcessTable,
    known: readonly Located[] = [],
  ) {
    this.containers = new Containers(processes);
    this.#files = new Set([undefined, ...known.map(({ files }) => fileKey(files.ledger))]);
    this.#names = new Set(known.map(({ group }) => group.name));
  }

  /** Through its eldest ancestor with the same mounts, which lasts the longest. Empty for the caller's own mounts. */
  rootOf(pid: number): string {
    const mounts: number | undefined = namespaceOf(pid, 'mnt');
    if (mounts === this.#mounts) return '';
    const line = new Set<number>([pid]);
    for (const each of line) {
      const parent: number | undefined = this.processes.get(each)?.parent;
      if (parent && namespaceOf(parent, 'mnt') === mounts) line.add(parent);
    }
    return `/proc/${[...line].at(-1)}/root`;
  }

  /** `paths` are as this process names them. Gives the groups that are new. */
  add(pid: number, paths: readonly string[]): Located[] {
    const known: number = this.found.length;
    const root: string = paths.length > 0 ? this.rootOf(pid) : '';
    for (const path of paths) {
      const ledger: string = root + path;
      if (this.#files.size === this.#files.add(fileKey(ledger)).size) continue;
      const container: Container | undefined = root ? this.containers.of(pid) : undefined;
      const { uid, name, kind } = identify(path);
      const user: string | undefined = container || uid === undefined ? undefined : addon().userName(uid);
      const parts = container ? [`container:${container.name}`, uid, name.replace(/^\//, '')] : [user, name];
      const group: Group = { name: this.#unique(parts.filter(Boolean).join('/')), kind, ledger };
      this.found.push({
        group: { ...group, ...(user && { user }), ...(container && { container }) },
        files: filesByPath(ledger),
        root,
      });
    }
    return this.found.slice(known);
  }

  /** Whether the group is one that may lie directly inside a user's, and its parent has not been found. */
  lacksUser({ group, root }: Located): boolean {
    const parent: string = group.kind === 'default' || group.kind === 'named' ? addon().readParent(group.ledger) : '';
    return parent !== '' && !this.#files.has(fileKey(root + parent));
  }

  #unique(wanted: string): string {
    let name: string = wanted;
    for (let copy = 2; this.#names.has(name); copy++) name = `${wanted}#${copy}`;
    this.#names.add(name);
    return name;
  }
}

/** What a container's next process will join, where its earlier ones have left a ledger. */
function idleLedgers(pid: number, root: string): string[] {
  const settings: string[] = readProcessFile(pid, 'environ', ENVIRONMENT_BYTES).split('\0');
  const setting = (name: string): string | undefined => {
    const entry: string | undefined = settings.find((each) => each.startsWith(`${name}=/`));
    return entry && normalize(entry.slice(name.length + 1));
  };
  const cache: string | undefined = setting('CUDA_DEVICE_MEMORY_SHARED_CACHE');
  const picked: string | undefined = setting('VGPU_LEDGER') ?? (cache && `${cache}.ledger`);
  if (picked) return [picked];
  const runtime: string = setting('VGPU_HOME') ?? '/dev/shm';
  const suffix: string = addon().containerSuffix(root || '/');
  return addon()
    .listFolder(root + runtime, MOST_FILES)
    .filter((folder) => /^vgpu-(\d+(-\d+)?|all)$/.test(folder))
    .map((folder) => `${runtime}/${folder}/${folder === 'vgpu-all' ? 'all-users' : 'default'}@${suffix}.ledger`);
}

/** The groups of the running container with this name or ID. At least one. */
export function containerGroups(text: string): Located[] {
  const groups = new ForeignGroups(new ProcessTable());
  const { name, pids } = groups.containers.find(text);
  let isOpen = false;
  for (const pid of pids) {
    const mappings: Mappings | undefined = readMappings(pid);
    if (!mappings) continue;
    if (!isOpen) groups.add(pid, idleLedgers(pid, groups.rootOf(pid)));
    isOpen = true;
    groups.add(pid, mappings.ledgers);
  }
  if (groups.found.length > 0) return groups.found;
  if (!isOpen) throw new VgpuError('USAGE', `this user may not look into container ${name}; use sudo`);
  throw new VgpuError(
    'LEDGER',
    `container ${name} has no ledger: it has not used its GPU yet, or it does not load libvgpu.so. Try again once it has.`,
  );
}

/** The one that holds all the others. */
export function outermostGroup(groups: readonly Located[]): Located {
  const files = new Set<string | undefined>(groups.map((each) => fileKey(each.files.ledger)));
  const isInner = (each: Located): boolean => {
    const parent: string | undefined = tryCall(() => addon().readLedger(each.files, []).parentLedger);
    return !!parent && files.has(fileKey(each.root + parent));
  };
  const roots: Located[] = groups.filter((each) => !isInner(each));
  const top: Located | undefined =
    roots.length === 1 ? roots[0] : roots.find(({ group }) => group.kind === 'all-users');
  if (top) return top;
  const ledgers: string = (roots.length > 0 ? roots : groups).map(({ group }) => group.ledger).join(', ');
  throw new VgpuError(
    'USAGE',
    `no one group holds all of container ${groups[0]?.group.container?.name}; give it a vgpu.conf ` +
      `('vgpu-ctl install'), or give --ledger one of ${ledgers}`,
  );
}

/**
 * Lends `use` a foreign group's files by way of their open folder. A link among a container's folders would lead out
 * of the container, so none is followed, and none can be put there meanwhile.
 */
export function withPinnedFiles<Result>({ group, files, root }: Located, use: (files: GroupFiles) => Result): Result {
  if (root === undefined) return use(files);
  const { O_DIRECTORY, O_NOFOLLOW } = constants;
  const opened: number[] = [];
  const within = (name: string): string => `/proc/self/fd/${opened.at(-1)}/${name}`;
  try {
    try {
      opened.push(openSync(`${root}/`, O_DIRECTORY));
      for (const name of dirname(files.ledger).slice(root.length).split('/').filter(Boolean))
        opened.push(openSync(within(name), O_DIRECTORY | O_NOFOLLOW));
    } catch (cause) {
      const fix: string = 'run set-limit inside the container';
      throw new VgpuError('LEDGER', `the ledger of ${group.name} is gone, or behind a symbolic link; ${fix}`, {
        cause,
      });
    }
    return use({ ...files, ledger: within(basename(files.ledger)) });
  } finally {
    for (const descriptor of opened) closeSync(descriptor);
  }
}
