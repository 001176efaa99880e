import { addon, type GroupFiles, type GroupPath, type Priority } from '../../core/addon';
import { tryCall, VgpuError } from '../../core/errors';
import { absolutePaths } from '../../core/paths';
import { lowestPriority } from '../../core/priorities';
import { isSimulated, resolveTarget, type Target } from '../../core/target';
import type { Located } from '../groups/files';
import { chosenGroups, sweepGroups } from '../groups/locate';
import { currentGroup, findPath, type Level, type Place, readPath } from '../groups/path';
import { ownedPath } from '../groups/sweep';
import type { LimitEntry } from '../limits/types';
import { isSet, parseLimits } from '../limits/values';
import { preloading } from './library';
import { lowerLimits, lowerPriority, warnings } from './notes';
import { follow, type LaunchRecord } from './report';
import { bringing, joining, running, settingsIn, staying, type Variables } from './scope';
import type { EnvironmentOptions, Launch, LaunchEnvironment, LaunchOptions } from './types';

/** Where the caller is, and what it asks for. */
interface Request {
  target: Target;
  path: GroupPath;
  current: Located;
  chosen: Located | undefined;
  given: LimitEntry;
  /** Whether its environment has limits. */
  inherits: boolean;
}

/** Whether the caller is in a container with a limit, or under a launch with one. The command then stays in there. */
function isEnclosed({ target, path, inherits }: Request): boolean {
  if (path.installedFolder !== null || path.groups.some(({ kind }) => ['pod', 'beside', 'run'].includes(kind)))
    return true;
  const mayBeLimited = (): boolean =>
    tryCall(() => readPath(target, [], path))?.some((level) => level.isLimited) ?? true;
  return target.preloaded !== undefined && (inherits || mayBeLimited());
}

/** The variables that pick the command's group and bring it limits, and those that keep it inside its caller's. */
function placing(request: Request, enclosed: boolean, brings: boolean): Variables {
  const { target, current, chosen, given, inherits } = request;
  const { env } = target;
  const moves: boolean = chosen !== undefined && chosen.group.ledger !== current.group.ledger;
  const group: Variables = chosen && moves ? joining(env, chosen) : {};
  const limits: Variables = brings ? bringing(env, given) : {};
  const both: Variables = { ...group, ...limits };
  if (Object.entries(both).every(([name, value]) => env[name] === value)) return both;
  const isChild: boolean = chosen?.group.kind === 'private' || chosen?.group.kind === 'environment';
  if (enclosed || isChild || env.VGPU_RUN) return { ...staying(env), ...both };
  if (!brings || !inherits) return both;
  // A named group takes the limits given here, so those that were inherited come inside it.
  if ((chosen ?? current).group.kind === 'default') return { ...staying(env), ...both };
  return { ...staying({ ...env, ...both }), ...group };
}

/** A file that can't be read is the shim's to refuse, since the command may never use a GPU. */
function readLevels(place: Place, notes: string[]): Level[] {
  try {
    return readPath(place, []);
  } catch (error) {
    if (!(error instanceof VgpuError) || error.code !== 'LEDGER') throw error;
    notes.push(`GPU initialisation will fail: ${error.message}.`);
    return [];
  }
}

export interface Prepared extends LaunchEnvironment {
  record: LaunchRecord;
  /** Whether any group on the command's path has a limit. */
  isLimited: boolean;
  /** Of its whole path. */
  priority: Priority;
}

/**
 * `mayOwn` is false where no process marks the launch's end, so that it can have no files of its own. With
 * `isReserved` the limits are the command's own, even inside a named group.
 */
export function prepare(options: LaunchOptions, mayOwn: boolean, isReserved = false): Prepared {
  const given: LimitEntry = parseLimits(options);
  const target: Target = resolveTarget(options);
  const path: GroupPath = findPath(target);
  const current: Located = currentGroup(target, path);
  const [chosen] = chosenGroups(target, path, options) ?? [];
  const inherits: boolean = addon().environmentLimits(target.env).some(isSet);
  const request: Request = { target, path, current, chosen, given, inherits };
  const enclosed: boolean = (chosen !== undefined || isSet(given)) && isEnclosed(request);
  const isPrivate: boolean =
    isReserved || (mayOwn && isSet(given) && !chosen && (enclosed || current.group.kind === 'default'));
  const owns: boolean = isPrivate || !!options.measure;
  sweepGroups(target, path, { named: true, spared: chosen?.group.ledger });

  const { variables: preload, libraryFolders } = preloading(target, mayOwn);
  const changes: Variables = { ...target.changes, ...absolutePaths(target.env), ...preload };
  const absolute: Target = { ...target, env: { ...target.env, ...changes } };
  Object.assign(changes, placing({ ...request, target: absolute }, enclosed, isSet(given) && !isPrivate));
  const place = (): Place => ({ env: { ...target.env, ...changes }, libraryFolders });

  const notes: string[] = warnings(target, isSet(given));
  const levels: Level[] = readLevels(place(), notes);
  const limited: Level | undefined = levels.findLast(({ isLimited }) => isLimited);
  // Naming `default` keeps a descendant inside it that names another group.
  if (mayOwn && levels[0]?.kind === 'default' && levels[0].isLimited && !place().env.VGPU_GROUP)
    changes.VGPU_GROUP = 'default';
  if (owns) {
    const { childrenFolder } = findPath(place());
    const prefix = isPrivate ? 'private' : 'report';
    const ledger: string = ownedPath(childrenFolder, prefix, options.ownerPid ?? process.pid, 'ledger');
    // The command can read its limits in the usual variables too, unless those are a container's.
    const showsLimits: boolean = isPrivate && !enclosed;
    if ((absolute.env.VGPU_RUN || (showsLimits && inherits)) && !changes.VGPU_OUTER)
      Object.assign(changes, staying(absolute.env));
    if (showsLimits) Object.assign(changes, bringing(absolute.env, given));
    Object.assign(changes, running(isPrivate ? given : parseLimits({}), !!options.measure, ledger));
  }

  const ownPath: GroupPath = checkedPath(place());
  const { group } = currentGroup(place(), ownPath);
  const ledger: string | null = owns ? (ownPath.groups.at(-1) as GroupFiles).ledger : null;
  // Starting NVML takes longer than all the rest, so it is left out where there can be no other limit.
  if ((given.memory ?? given.compute) !== null && limited) notes.push(...lowerLimits(target, place(), given));
  notes.push(...lowerPriority(levels, given));
  if (mayOwn) {
    const name: string = isPrivate ? group.name : (limited?.name ?? '');
    changes.VGPU_ORIGIN = addon().prepareLaunch(place().env, libraryFolders, owns, name);
  }

  const { env } = place();
  const record: LaunchRecord = {
    place: { env: settingsIn(env), libraryFolders },
    ledger,
    group: group.name,
    simulated: isSimulated(env),
    startMs: Date.now(),
  };
  const priority: Priority = lowestPriority([...levels, { priority: isPrivate ? (given.priority ?? null) : null }]);
  return { env, changes, group, notes, record, isLimited: isPrivate || limited !== undefined, priority };
}

/** The caller's own settings have been found sound, so a fault in the command's comes from the options. */
function checkedPath(place: Place): GroupPath {
  try {
    return findPath(place);
  } catch (error) {
    throw error instanceof VgpuError ? new VgpuError('USAGE', error.message) : error;
  }
}

/**
 * The environment for a command that is to run under the shim. With a limit or a priority and no group, the command
 * gets a private group, inside those of its caller.
 */
export function prepareLaunch(options: LaunchOptions = {}): Launch {
  const { env, changes, group, notes, record } = prepare(options, true);
  return { env, changes, group, notes, ...follow(record, options) };
}

/** As `prepareLaunch`, for processes that nobody here will wait for: it makes no private group, and no ledger. */
export function launchEnvironment(options: EnvironmentOptions = {}): LaunchEnvironment {
  const { env, changes, group, notes } = prepare(options, false);
  return { env, changes, group, notes };
}
