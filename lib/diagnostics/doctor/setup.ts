// The checks of what surrounds a job: the shim's file, its settings, the ledger's folder and other preloads.
import { accessSync, constants, existsSync, readFileSync, realpathSync, statfsSync, statSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { addon } from '../../core/addon';
import { VgpuError } from '../../core/errors';
import { shimPath } from '../../core/paths';
import { makeUserFolder, resolveTarget, type TargetOptions } from '../../core/target';
import { preloadEntries, preloadedShims } from '../../core/target/shim';
import { formatSize } from '../../core/text';
import { groupsHere } from '../../harness';
import { withAgent } from '../../harness/agent';
import { findGroup, type GroupStatus, readGroup } from '../../quota/groups';
import { checkMachineFolder, MACHINE_FOLDER_FIX, MISSED_WITHOUT_FOLDER } from '../../quota/groups/machine-folder';
import { lowestLimit } from '../../quota/groups/path';
import { launchEnvironment } from '../../quota/launch';
import { type Finding, fail, ok, skip, warn } from './check';

const LEDGER_BYTES: number = 2 ** 20;

export async function checkShim(target: Required<TargetOptions>): Promise<Finding> {
  const path = resolveTarget(target).preloaded ?? shimPath;
  const { env } = launchEnvironment(target);
  const loads = (prefix: string[]): Promise<string | undefined> =>
    withAgent({ env, prefix }, async (agent) => {
      const { status: pid } = await agent.call('getpid');
      const found = readFileSync(`/proc/${pid}/maps`, 'utf8').includes(realpathSync(path));
      return found ? undefined : (await agent.stop()).stderr.trim();
    });

  const complaint = await loads([]);
  if (complaint !== undefined) {
    return fail(
      `${path} does not load: ${complaint}`,
      "Rebuild it for this machine with 'npm rebuild vgpu-ctl', on a file system not mounted noexec.",
    );
  }
  // As Isaac Sim's python.sh does.
  if ((await loads(['env', 'LD_PRELOAD='])) !== undefined) {
    return warn(
      `${path} loads, but is lost when a launcher overwrites LD_PRELOAD`,
      'Unset CUDA_DISABLE_CONTROL, or list the library in /etc/ld.so.preload.',
    );
  }
  return ok(`${path} loads, and stays loaded when a launcher overwrites LD_PRELOAD`);
}

export function checkSettings(target: Required<TargetOptions>, uuid: string | undefined): Finding {
  if (addon().controlDisabled(target.env)) {
    return fail('CUDA_DISABLE_CONTROL is true, so the shim limits nothing', 'Unset CUDA_DISABLE_CONTROL.');
  }
  addon().environmentLimits(target.env);
  let groups: GroupStatus[];
  try {
    groups = groupsHere(target);
  } catch (error) {
    if (error instanceof VgpuError && error.code === 'LEDGER') return skip("it needs the group's ledger");
    throw error;
  }
  const { name } = findGroup(target);
  const cards = groups[0]?.cards ?? [];
  const card = cards.find((each) => each.uuid === uuid) ?? cards[0];
  if (!card) return ok(`the settings of group ${name} are valid`);
  const lowest = lowestLimit(groups, card.uuid, 'memoryLimitBytes');
  if (!lowest) return ok(`group ${name} has no memory limit yet: give one with set-limit or run --memory`);
  const { memoryLimit: limit, memorySource: source } = lowest.card;
  const group = lowest.group.kind === 'environment' ? name : lowest.group.name;
  const scope = resolveTarget(target).preloaded ? '' : ', for commands started with vgpu-ctl run or LD_PRELOAD';
  return ok(`group ${group} is limited to ${limit} (from ${source})${scope}`);
}

export function checkLedger(target: Required<TargetOptions>): Finding {
  const { ledger, kind } = findGroup(target);
  if (kind === 'default' || kind === 'named') makeUserFolder(target.env);
  // The shim makes the folder for all users itself.
  const folder = kind === 'all-users' && !existsSync(dirname(ledger)) ? dirname(dirname(ledger)) : dirname(ledger);
  if (existsSync(ledger)) {
    accessSync(ledger, constants.R_OK | constants.W_OK);
    readGroup(target);
  } else {
    accessSync(folder, constants.W_OK | constants.X_OK);
  }
  const { bavail, bsize, blocks } = statfsSync(folder);
  if (blocks > 0 && bavail * bsize < LEDGER_BYTES) {
    return fail(
      `${folder} has ${formatSize(bavail * bsize)} free, and a new ledger takes up to ${formatSize(LEDGER_BYTES)}`,
      'Free some space there (docker run --shm-size), or set VGPU_HOME to a folder that has some.',
    );
  }
  return ok(`${folder} can hold ledgers`);
}

export function checkMachine(target: Required<TargetOptions>): Finding {
  const { path, error } = checkMachineFolder(resolveTarget(target));
  if (error !== null)
    return warn(
      `a group here can't use the machine's folder, so ${MISSED_WITHOUT_FOLDER}: ${error}`,
      MACHINE_FOLDER_FIX,
    );
  const isInContainer: boolean = ['/.dockerenv', '/run/.containerenv'].some((mark) => existsSync(mark));
  const reach: string =
    isInContainer && !target.env.VGPU_MACHINE_DIR && path?.startsWith('/dev/shm/')
      ? "; other containers' jobs count only if they share it (VGPU_MACHINE_DIR)"
      : '';
  return ok(`reserves and the queue are shared through ${path}${reach}`);
}

/** The loader itself is asked. It says why it passes over an entry, and starts the program all the same. */
async function ignoredPreloads(env: NodeJS.ProcessEnv): Promise<{ entry: string; problem: string }[]> {
  const { stderr } = await withAgent({ env }, (agent) => agent.stop());
  return [...stderr.matchAll(/object '(.+)' from (\S+) cannot be preloaded \((.*)\): ignored/g)].map(
    ([, entry = '', list, reason]) => {
      const found = entry.includes('/') ? statSync(entry, { throwIfNoEntry: false }) : undefined;
      const why = found?.isDirectory() ? 'it is a folder' : found?.size === 0 ? 'it is empty' : reason;
      return { entry, problem: `${entry} is in ${list}, but does not load (${why})` };
    },
  );
}

export async function checkPreloads({ env }: Required<TargetOptions>): Promise<Finding> {
  const ignored = await ignoredPreloads(env);
  const broken = ignored.find(({ entry }) => basename(entry).includes('vgpu'));
  if (broken) {
    return fail(
      `${broken.problem}, so a job that counts on it has no limit`,
      "Put a copy of the file that 'vgpu-ctl path' prints there. Docker mounts a folder if the source of a mount is missing.",
    );
  }
  const shims = preloadedShims(env);
  const rival = shims.find((shim) => shim.kind !== 'vgpu-ctl');
  if (rival) {
    return fail(
      `${rival.path} is another GPU shim, which applies its own limits and has its own faults`,
      'Take it out of LD_PRELOAD and /etc/ld.so.preload. Under HAMi, mount our libvgpu.so in its place.',
    );
  }
  const copies = [...new Set(shims.map((shim) => realpathSync(shim.path)))];
  if (copies.length > 1)
    return fail(
      `two copies of the shim are preloaded: ${copies.join(' and ')}`,
      'Keep one of them in LD_PRELOAD and /etc/ld.so.preload.',
    );

  if (ignored[0]) return warn(ignored[0].problem, 'Correct it in LD_PRELOAD or /etc/ld.so.preload.');
  const entries = preloadEntries(env);
  const others = entries.filter((entry) => !shims.some((shim) => basename(shim.path) === basename(entry)));
  return ok(
    others.length > 0
      ? `also preloaded, here and in the trials: ${others.join(', ')}`
      : 'no other library is preloaded',
  );
}
