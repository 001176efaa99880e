// The pods of a HAMi node. Its device plugin gives each container a folder, <pod UID>_<container>, where the shim
// keeps its ledger; the kubelet's log folders, <namespace>_<name>_<pod UID>, give the names. HAMi's DRA driver has a
// folder for each claim, named by the claim's UID alone.
import { lstatSync } from 'node:fs';
import { addon } from '../../core/addon';
import { VgpuError } from '../../core/errors';
import { readProcessFile } from '../../core/processes';
import type { Target } from '../../core/target';
import { childAt, filesByPath, filesIn, type Located } from './files';
import type { Group, Pod } from './types';

/** A container's folder is its tenant's to fill, so no more of it than this is read. */
const MOST_FILES = 256;
const MOUNTS_BYTES: number = 2 ** 20;
/** Stands for a claim's container. */
const CLAIM = 'claim';

interface Container {
  pod: Pod;
  folder: string;
}

function containersFolder({ env, simulated }: Target): string {
  return env.VGPU_HAMI_DIR || (simulated ? `${env.VGPU_HOME}/containers` : '/usr/local/vgpu/containers');
}

function listContainers(target: Target): Container[] {
  const root: string = containersFolder(target);
  const folders: string[] = filesIn(root);
  const names = new Map<string | undefined, string[]>();
  for (const folder of folders.length > 0 ? filesIn(target.env.VGPU_POD_LOGS_DIR || '/var/log/pods') : []) {
    const parts: string[] = folder.split('_');
    names.set(parts[2], parts);
  }
  return folders.flatMap((folder) => {
    const [, uid, container = CLAIM] = /^([^_]+)_(.+)$/s.exec(folder) ?? /^([0-9a-f-]{36})$/.exec(folder) ?? [];
    if (!uid) return [];
    const [namespace = null, name = null] = names.get(uid) ?? [];
    return { pod: { uid, container, namespace, name }, folder: `${root}/${folder}` };
  });
}

function podName({ uid, container, namespace, name }: Pod): string {
  return `${name === null ? uid : `${namespace}/${name}`}:${container}`;
}

/**
 * The containers and claims whose folders a process has mounted, each as `containerKey` gives it. Anyone may read that,
 * unlike what it has mapped. KAI mounts no folder of the container's own, but the kubelet mounts its termination log.
 */
export function mountedContainers(pid: number): Set<string> {
  const mounts: string = readProcessFile(pid, 'mountinfo', MOUNTS_BYTES);
  const folders = mounts.matchAll(/\/containers\/([^\s/_]+)_([^\s/]+) |\/claims\/([^\s/]+) /g);
  const logs = mounts.matchAll(/\/pods\/([^\s/]+)\/containers\/([^\s/]+)\//g);
  return new Set(
    [...folders, ...logs].map(([, uid = '', container = CLAIM, claim]) =>
      containerKey({ uid: claim ?? uid, container }),
    ),
  );
}

export function containerKey({ uid, container }: Pick<Pod, 'uid' | 'container'>): string {
  return `${uid}_${container}`;
}

/** Of several ledgers the newest is in use, as for the shim. */
function locate({ pod, folder }: Container): Located | undefined {
  const files: string[] = addon().listFolder(folder, MOST_FILES);
  const ledgers: string[] = files.filter((file) => file.endsWith('.ledger')).map((file) => `${folder}/${file}`);
  if (ledgers.length === 0) return undefined;
  const ledger: string = ledgers.reduce((newest, each) => (modifiedMs(each) > modifiedMs(newest) ? each : newest));
  return { group: { name: podName(pod), kind: 'pod', ledger, pod }, files: filesByPath(ledger) };
}

function modifiedMs(path: string): number {
  const file = lstatSync(path, { throwIfNoEntry: false });
  return file?.isFile() ? file.mtimeMs : 0;
}

/** The runs in a pod, and the groups that its processes' variables have made. */
export function podChildren({ name, ledger, pod }: Group): Located[] {
  const folder: string = `${ledger}.d`;
  if (!lstatSync(folder, { throwIfNoEntry: false })?.isDirectory()) return [];
  return addon()
    .listFolder(folder, MOST_FILES)
    .flatMap((file) => childAt(`${folder}/${file}`) ?? [])
    .map(({ group, files }) => ({ group: { ...group, name: `${name}/${group.name}`, pod }, files }));
}

export function listPods(target: Target): Located[] {
  const pods: Located[] = listContainers(target).flatMap((container) => locate(container) ?? []);
  // A pod that was made again under its name leaves the old one's folder for a while.
  const counts = new Map<string, number>();
  for (const { group } of pods) counts.set(group.name, (counts.get(group.name) ?? 0) + 1);
  for (const { group } of pods) {
    if (group.pod && counts.get(group.name) !== 1) group.name = podName({ ...group.pod, name: null });
  }
  return pods;
}

/** The containers that `[NAMESPACE/]NAME[:CONTAINER]` matches, of those that have used a GPU. At least one. */
export function findPods(target: Target, text: string): Located[] {
  const [, namespace, name, container] =
    /^(?:([^/:]+)\/)?([^/:]+)(?::([^/:]+))?$/.exec(text.trim().toLowerCase()) ?? [];
  if (!name) throw new VgpuError('USAGE', `'${text}' does not name a pod; write [NAMESPACE/]NAME[:CONTAINER]`);
  const matches = (pod: Pod | undefined): boolean =>
    (pod?.name === name || pod?.uid === name) &&
    (!namespace || pod.namespace === namespace) &&
    (!container || pod.container === container);

  const found: Located[] = listPods(target).filter(({ group }) => matches(group.pod));
  if (found.length > 0) return found;
  const containers: Container[] = listContainers(target);
  if (containers.some(({ pod }) => matches(pod))) {
    throw new VgpuError(
      'LEDGER',
      `pod '${text}' has no ledger: it has not used its GPU yet, or it runs another libvgpu.so. Try again once it has.`,
    );
  }
  throw new VgpuError(
    'USAGE',
    containers.length > 0
      ? `no pod '${text}' has a GPU on this node; 'vgpu-ctl status' lists those that do`
      : `${containersFolder(target)} holds no pods; use --pod on a HAMi node, or set VGPU_HAMI_DIR to its containers folder`,
  );
}
