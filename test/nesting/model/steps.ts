// The random steps. Each does one thing to the real processes, and the same to the model. One that finds nothing to act
// on does nothing.
import { expect } from 'vitest';
import { eventually, granted, isStopped, limited, MiB, OOM, page } from '../../support';
import { DAMAGES, environmentOf, mappedLedgers } from '../support';
import { USERS } from '../workstation';
import { type Group, tightest, useOf } from './groups';
import { CARDS, CONTEXT_BYTES, type Job, type Shell, type World } from './world';

export type Step = (world: World) => Promise<void>;

const NAMES = ['red', 'green'];
const MOST_JOBS = 10;
const MOST_RUNS_DEEP = 4;

const size = (bytes: number) => (bytes === Infinity ? 'none' : bytes === 0 ? 'deny' : `${bytes / MiB}MiB`);
const names = (path: Group[]) => path.map(({ name }) => name).join(' > ');
const isRun = ({ name }: Group) => name.startsWith('private-');
const isNamed = ({ name }: Group) => NAMES.some((each) => name.endsWith(`/${each}`));

/** From 400 MiB to 4.4 GiB, and never twice the same: a limit that is brought again has rules of its own. */
function newLimit(world: World): number {
  for (;;) {
    const bytes = (200 + world.below(2048)) * page;
    if (!world.history.some((line) => line.includes(size(bytes)))) return bytes;
  }
}

// Most go to one user and one card, so that they meet.
function anyLogin(world: World, name = world.pick(['default', ...NAMES])!): Shell {
  return world.login(world.pick([...USERS, 'first', 'first'] as const)!, name);
}

const anyCard = (world: World) => world.pick([...CARDS, 0, 0])!;

async function startShell(world: World, parent: Shell, options: string, group: (pid: number) => Group): Promise<void> {
  world.note(`in ${names(parent.path)}: run ${options}`);
  const program = world.w.spawn(parent.user, { env: parent.env, under: `vgpu-ctl run ${options} --` });
  await program.agent.call('getpid').catch(() => expect.fail(program.stderr()));
  const path = [...new Set([...parent.path, group(program.agent.pid)])];
  world.shells.push({ user: parent.user, env: environmentOf(program), path, program, parent });
}

const runWithLimit: Step = async (world) => {
  const shallow = world.shells.filter(({ path }) => path.filter(isRun).length < MOST_RUNS_DEEP);
  // With no vgpu.conf, a run in a named login would bring its limit to that group.
  const parent = world.pick([...shallow, anyLogin(world, world.top === 'none' ? 'default' : undefined)])!;
  const limit = newLimit(world);
  await startShell(world, parent, `--memory ${size(limit)}`, (pid) =>
    world.group(`private-${pid}`, { by: parent.user, options: `--group private-${pid}` }, limit),
  );
};

const runInNamedGroup: Step = async (world) => {
  const parent = world.pick(world.shells);
  const name = world.pick(NAMES)!;
  if (parent) await startShell(world, parent, `--group ${name}`, () => world.userGroup(parent.user, name));
};

/** Puts a limit in a new job's environment, unless its group has limits for single cards. Gives the job's path. */
function bringLimit(world: World, { path, named, program }: Shell): { limit?: number; path: Group[] } {
  const leaf = path.at(-1)!;
  if (named?.onCard.size || (program && !isRun(leaf))) return { path };
  const siblings = world.jobs.map((job) => job.path.at(-1)!).filter(({ name }) => name.startsWith(`${leaf.name}/env-`));
  const known = [...siblings.map(({ madeWith }) => madeWith!), ...(named?.madeWith ? [named.madeWith] : [])];
  const limit = world.pick([...(named && !world.isBusy(named) ? [] : known), newLimit(world)])!;
  if (named) named.madeWith ??= limit;
  if (named?.takes(limit)) return { limit, path };
  return { limit, path: [...path, world.group(`${leaf.name}/env-${size(limit)}`, undefined, limit)] };
}

async function end(world: World, job: Job): Promise<void> {
  job.unfinished?.catch(() => {});
  await job.program.agent.kill();
  world.jobs = world.jobs.filter((each) => each !== job);
  for (const group of job.path) if (isNamed(group) && !world.isBusy(group)) group.madeWith = group.replaced = undefined;
}

const startJob: Step = async (world) => {
  if (world.jobs.length === MOST_JOBS) return;
  const shell = (world.below(2) && world.pick(world.shells)) || anyLogin(world);
  const { limit, path } = world.below(3) ? { limit: undefined, path: shell.path } : bringLimit(world, shell);
  const [card, brought] = [anyCard(world), limit ? limited(size(limit)) : {}];
  // A login has its variables from the start. In a run or a pod, a process that is in there sets them.
  const settings = Object.entries(brought).map(([name, value]) => `${name}=${value}`);
  const options =
    shell.program || world.top === 'pod'
      ? { env: shell.env, under: ['env', ...settings] }
      : { env: { ...shell.env, ...brought } };
  const program = world.w.spawn(shell.user, options);
  const name = `job ${program.agent.pid}`;
  const job: Job = { name, program, path, card, heldBytes: 0, blocks: [], isStopped: false };
  world.note(`start ${name} on card ${card} in ${names(path)} ${settings}`);

  const { bytes, why } = world.room(job);
  const refusal = await program.cuda.start(card).then(
    () => undefined,
    ({ message }) => message,
  );
  const expected = bytes < CONTEXT_BYTES ? `cuDevicePrimaryCtxRetain failed with error ${OOM}` : undefined;
  expect(refusal, `a context, where ${why} leaves ${bytes / MiB} MiB\n${program.stderr()}`).toBe(expected);
  world.jobs.push(job);
  if (refusal) await end(world, job);
};

/** A running job, and a part of its room. */
function anyRequest(world: World): { job: Job; bytes: number } | undefined {
  const job = world.pick(world.running);
  const pages = job ? Math.min(world.room(job).bytes / page, 512) : 0;
  return job && pages > 0 ? { job, bytes: (1 + world.below(pages)) * page } : undefined;
}

const allocate: Step = async (world) => {
  const { job, bytes } = anyRequest(world) ?? {};
  if (!job || !bytes) return;
  world.note(`${job.name} takes ${size(bytes)}`);
  job.blocks.push(await granted(job.program.cuda.alloc(bytes)));
};

const free: Step = async (world) => {
  const job = world.pick(world.running.filter(({ blocks }) => blocks.length > 0));
  if (!job) return;
  world.note(`${job.name} frees its oldest block`);
  expect(await job.program.cuda.free(job.blocks.shift()!)).toBe(0);
};

/** All allocate at once until they are refused. Nobody frees meanwhile, so a fair refusal is still fair at the end. */
const race: Step = async (world) => {
  const racers = world.running.map((job) => ({ job, bytes: (8 + world.below(56)) * page, blocks: [] as bigint[] }));
  world.note('all running jobs allocate at once');
  await Promise.all(
    racers.map(async ({ job, bytes, blocks }) => {
      for (;;) {
        const tries = await Promise.all(Array.from({ length: 16 }, () => job.program.cuda.alloc(bytes)));
        blocks.push(...tries.filter(({ status }) => status === 0).map(({ value }) => value));
        if (tries.some(({ status }) => status !== 0)) return;
      }
    }),
  );
  const freeBytes = world.readDriver();
  for (const { job, bytes, blocks } of racers) {
    const { group, room } = tightest(job, world.jobs);
    const use = `${group.name} holds ${size(useOf(group, job.card, world.jobs))} of ${size(group.limit(job.card))}`;
    if (blocks.length > 0) expect(room, `an overshoot: ${use}`).toBeGreaterThanOrEqual(0);
    expect(world.room(job, freeBytes).bytes, `a false refusal of ${size(bytes)}: ${use}`).toBeLessThan(bytes);
  }
  await Promise.all(racers.flatMap(({ job, blocks }) => blocks.map((block) => job.program.cuda.free(block))));
};

async function changeLimit(world: World, group: Group | undefined, limit: number | undefined): Promise<void> {
  if (!group) return;
  const { by, options, isByTick } = world.handles.get(group)!;
  const card = world.below(4) ? undefined : anyCard(world);
  const words = [limit === undefined ? 'unset-limit' : `set-limit ${size(limit)}`, options];
  const command = [...words, ...(card === undefined ? [] : [`--device ${card}`])].join(' ');
  world.note(`${by}: ${command}`);
  await world.w.must(by, command, world.env);
  group.change(limit, card);
  if (isByTick) await world.tick();
}

/** A run's group can be named while the run has a job. */
const changeable = (world: World) => [...world.handles.keys()].filter((group) => !isRun(group) || world.isBusy(group));

const anyLimit = (world: World) => [Infinity, 0][world.below(12)] ?? newLimit(world);

const setLimit: Step = (world) => {
  const groups = changeable(world).filter((group) => !world.handles.get(group)!.isByTick);
  const busy = groups.filter((group) => world.isBusy(group));
  return changeLimit(world, world.pick([...groups, ...busy, ...busy]), anyLimit(world));
};

const setUserLimit: Step = (world) => {
  const groups = changeable(world).filter((group) => world.handles.get(group)!.isByTick);
  return changeLimit(world, world.pick(groups), anyLimit(world));
};

const unsetLimit: Step = (world) =>
  changeLimit(world, world.pick(changeable(world).filter(({ isSet }) => isSet)), undefined);

/** It removes the groups that nobody needs, and must remove no other. */
const list: Step = async (world) => {
  const user = world.pick(USERS)!;
  world.note(`${user}: status`);
  await world.w.must(user, 'status', world.env);
};

const kill: Step = async (world) => {
  const job = world.pick(world.jobs);
  if (!job) return;
  world.note(`kill ${job.name}`);
  await end(world, job);
};

const killInCall: Step = async (world) => {
  const { job, bytes } = anyRequest(world) ?? {};
  if (!job || !bytes) return;
  world.note(`kill ${job.name} as it takes ${size(bytes)}`);
  world.w.m.sim.fault({ call: 'cuMemAlloc', pid: job.program.agent.pid, action: 'kill', after: !!world.below(2) });
  await expect(job.program.cuda.alloc(bytes)).rejects.toThrow('SIGKILL');
  await end(world, job);
};

/** Its jobs go on, but it starts no more, and nor do the runs inside it. */
async function endShell(world: World, shell: Shell): Promise<void> {
  for (const inner of world.shells.filter(({ parent }) => parent === shell)) await endShell(world, inner);
  await shell.program!.agent.kill();
  world.shells = world.shells.filter((each) => each !== shell);
}

const killRun: Step = async (world) => {
  const shell = world.pick(world.shells);
  if (!shell) return;
  world.note(`kill the command of ${names(shell.path)}`);
  await endShell(world, shell);
};

const stop: Step = async (world) => {
  const request = world.below(2) ? anyRequest(world) : undefined;
  const job = request?.job ?? world.pick(world.running);
  if (!job) return;
  const { agent, cuda } = job.program;
  world.note(`stop ${job.name}${request ? ` as it takes ${size(request.bytes)}` : ''}`);
  if (request) {
    world.w.m.sim.fault({ call: 'cuMemAlloc', pid: agent.pid, action: 'stop', after: true });
    job.unfinished = granted(cuda.alloc(request.bytes)).then((block) => job.blocks.push(block));
    job.unfinished.catch(() => {}); // whoever continues the job hears of a failure
  } else process.kill(agent.pid, 'SIGSTOP');
  await eventually(() => isStopped(agent.pid), 10).toBe(true);
  job.isStopped = true;
};

const resume: Step = async (world) => {
  const job = world.pick(world.jobs.filter((each) => each.isStopped));
  if (!job) return;
  world.note(`continue ${job.name}`);
  await world.resume(job);
};

const damageLedger: Step = async (world) => {
  const job = world.pick(world.jobs);
  if (!job) return;
  const [ledger, damage] = [world.pick(mappedLedgers(job.program).sort())!, world.pick(Object.keys(DAMAGES))!];
  world.note(`${ledger} is ${damage}`);
  DAMAGES[damage]!(world.w.outside(ledger));
  await world.tick();
};

const emptyShm: Step = async (world) => {
  // A run's resize is saved nowhere, so only a job of that run can bring it back.
  const isForgotten = (group: Group) => isRun(group) && group.isSet && !world.isBusy(group);
  for (const shell of world.shells.filter(({ path }) => path.some(isForgotten))) await endShell(world, shell);
  world.note('/dev/shm is emptied');
  world.w.emptyShm();
  await world.tick();
};

/** These come first, so that there is a tree to act on. */
export const OPENING: Step[] = [runWithLimit, runWithLimit, startJob, startJob, startJob, startJob];

/** One round takes each of these so many times, in a random order. */
export const ROUND: [Step, number][] = [
  [startJob, 10],
  [runWithLimit, 2],
  [runInNamedGroup, 1],
  [allocate, 6],
  [free, 3],
  [race, 3],
  [setLimit, 6],
  [setUserLimit, 2],
  [unsetLimit, 2],
  [list, 1],
  [kill, 2],
  [killInCall, 1],
  [killRun, 1],
  [stop, 3],
  [resume, 1],
  [damageLedger, 2],
  [emptyShm, 1],
];
