import { statSync } from 'node:fs';
import { dirname } from 'node:path';
import { addon } from '../../core/addon';
import { DRIVER_FIX, driverInstalled, tryListCards } from '../../core/cards';
import { VgpuError } from '../../core/errors';
import { absolutePaths } from '../../core/paths';
import { makeUserFolder, resolveTarget, type Target } from '../../core/target';
import type { MachineCard } from '../groups/describe';
import type { Located } from '../groups/files';
import { byPath, chosenGroups, currentGroup, userFolder } from '../groups/locate';
import { ownedStem, sweepPrivate } from '../groups/private';
import { read } from '../groups/read';
import type { LimitEntry } from '../limits/types';
import { isSet, parseLimits } from '../limits/values';
import { COMPUTE, limitVariables, MEMORY } from './inherited';
import { preloadPath } from './library';
import { type LaunchRecord, readReport, release } from './report';
import type { EnvironmentOptions, Launch, LaunchEnvironment, LaunchOptions } from './types';

const LIMIT_VARIABLE = /^(CUDA_DEVICE_(MEMORY|SM)_LIMIT|GPU_CORE_|VGPU_CAP_)/;

/** Stands for the cards where NVML can't name them. */
const FIRST_CARD: MachineCard = { index: 0, uuid: 'GPU-ffffffff-ffff-ffff-ffff-ffffffffffff', totalBytes: null };

/** Whether the caller is in a container with a limit, or under a launch with one. */
function isEnclosed(target: Target, current: Located, inherits: boolean): boolean {
  const { kind } = current.group;
  if (kind === 'pod' || kind === 'private' || current.files.installedConf !== null) return true;
  return target.preloaded !== undefined && (inherits || addon().getLimits(current.files).some(isSet));
}

/** The variables that put a process in a group. */
function joining({ env }: Target, { group, files }: Located): Record<string, string> {
  if (files.name) return { VGPU_GROUP: files.name, ...(env.VGPU_LEDGER && { VGPU_LEDGER: '' }) };
  if (!statSync(dirname(group.ledger), { throwIfNoEntry: false })?.isDirectory()) {
    throw new VgpuError('USAGE', `there is no folder for the ledger ${group.ledger}; make it, or use another path`);
  }
  return { VGPU_LEDGER: group.ledger };
}

function warnings(target: Target, limited: boolean): string[] {
  const notes: string[] = [];
  if (addon().controlDisabled(target.env)) {
    notes.push('CUDA_DISABLE_CONTROL is true, so nothing is limited or counted. Unset it.');
  }
  if (target.rival) notes.push(`${target.rival} is preloaded too, and applies its own limits as well.`);
  if (limited && !target.simulated && !driverInstalled()) notes.push(`found no NVIDIA driver. ${DRIVER_FIX}`);
  return notes;
}

interface Prepared extends LaunchEnvironment {
  record: LaunchRecord;
}

/** `mayOwn` is false where no process marks the launch's end, so that it can have no files of its own. */
export function prepare(options: LaunchOptions, mayOwn: boolean): Prepared {
  const given: LimitEntry = parseLimits(options);
  const target: Target = resolveTarget(options);
  const inherits: boolean = addon().environmentLimits(target.env).some(isSet);
  const current: Located = currentGroup(target);
  const [chosen] = chosenGroups(target, options) ?? [];
  const enclosed: boolean = (chosen !== undefined || isSet(given)) && isEnclosed(target, current, inherits);
  const named: boolean = chosen !== undefined || current.group.kind !== 'default';
  const isPrivate: boolean = mayOwn && isSet(given) && !enclosed && !named;

  const changes: Record<string, string> = { ...target.changes, ...absolutePaths(target.env) };
  const notes: string[] = warnings(target, isSet(given));
  if (!target.preloaded) changes.LD_PRELOAD = [target.env.LD_PRELOAD, preloadPath(options)].filter(Boolean).join(':');

  sweepPrivate(userFolder(target));
  const stem: string =
    isPrivate || options.measure ? ownedStem(makeUserFolder(target.env), options.ownerPid ?? process.pid) : '';
  const located: Located = isPrivate ? byPath(`${stem}.ledger`) : enclosed ? current : (chosen ?? current);
  const { group } = located;
  if (group.ledger !== current.group.ledger) Object.assign(changes, joining(target, located));
  if (enclosed && (isSet(given) || chosen?.group.ledger !== group.ledger)) {
    const caps: string = isSet(given) ? ', whose limits hold; those given here only cap each process' : '';
    notes.push(`staying in the enclosing group ${group.name}${caps}.`);
  }

  if (isSet(given)) {
    // Starting NVML takes longer than all the rest, so it is left out where there can be no other limit.
    const found: MachineCard[] = isPrivate && !inherits ? [] : tryListCards(options).cards;
    const cards: MachineCard[] = found.length > 0 ? found : [FIRST_CARD];
    const limits = read(located, cards, { env: target.env, holds: true }).cards;
    for (const resource of [MEMORY, COMPUTE]) {
      const value: string | number | null = given[resource.name];
      if (value === null) continue;
      const variables = limitVariables(resource, value, { env: target.env, cards, limits, enclosed });
      Object.assign(changes, variables.changes);
      notes.push(...variables.notes);
    }
  }

  const tally: string | null = options.measure ? `${stem}.tally` : null;
  if (tally?.includes(':'))
    throw new VgpuError('SETTINGS', 'a run cannot be measured with a colon in VGPU_HOME; move it');
  if (tally) changes.VGPU_TALLY = [target.env.VGPU_TALLY, tally].filter(Boolean).join(':');
  if (isPrivate) addon().makePrivateLedger(group.ledger, [given]);

  const env: NodeJS.ProcessEnv = { ...target.env, ...changes };
  const limits = Object.fromEntries(Object.entries(env).filter(([name]) => LIMIT_VARIABLE.test(name)));
  const owned: string[] = [...(tally ? [tally] : []), ...(isPrivate ? [group.ledger] : [])];
  return { env, changes, group, notes, record: { group: located.files, tally, limits, owned } };
}

/**
 * The environment for a command that is to run under the shim. With `memory` or `compute` and no group, the command
 * gets a private group; inside a group that already has a limit, it stays there.
 */
export function prepareLaunch(options: LaunchOptions = {}): Launch {
  const { record, ...launch } = prepare(options, true);
  return { ...launch, report: () => readReport(record, options), release: () => release(record) };
}

/** As `prepareLaunch`, for processes that nobody here will wait for: it makes no private group, and no file. */
export function launchEnvironment(options: EnvironmentOptions = {}): LaunchEnvironment {
  const { env, changes, group, notes } = prepare(options, false);
  return { env, changes, group, notes };
}
