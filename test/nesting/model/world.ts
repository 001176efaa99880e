// A workstation with real processes, beside the model of its groups, and the check that the two agree.
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, type TestContext } from 'vitest';
import { sharedFolder } from '../../ship/support/tools';
import { type Env, expectRoom, GiB, limited, MiB, type Program } from '../../support';
import { ticks } from '../support';
import { type User, Workstation } from '../workstation';
import { Group, type Member, tightest } from './groups';

export const CARDS = [0, 1];
export const CONTEXT_BYTES = 100 * MiB;
const TOP_BYTES = 5 * GiB;
/** What is above the users' own groups: a vgpu.conf with users' limits, a HAMi pod, or nothing. The seed picks one. */
const TOPS = ['installed', 'installed', 'pod', 'none'] as const;
const DRAWS = 20_000;

/** Where programs are started: a login, or a command under `run` that does not use the GPU itself. */
export interface Shell {
  user: User;
  env: Env;
  path: Group[];
  /** The named group that a limit in a job's environment is offered to. */
  named?: Group;
  /** A login has neither. */
  program?: Program;
  parent?: Shell;
}

export interface Job extends Member {
  name: string;
  program: Program;
  blocks: bigint[];
  isStopped: boolean;
  /** The allocation that it was stopped in. */
  unfinished?: Promise<unknown>;
}

/** How `set-limit` reaches a group. */
export interface Handle {
  by: User;
  options: string;
  /** A user's limit reaches running jobs by their next tick. */
  isByTick?: boolean;
}

export class World {
  readonly w: Workstation;
  readonly top: (typeof TOPS)[number];
  /** What every login has, and so every command. */
  readonly env: Env = {};
  readonly history: string[] = [];
  readonly handles = new Map<Group, Handle>();
  shells: Shell[] = [];
  jobs: Job[] = [];
  private readonly groups = new Map<string, Group>();
  private readonly draws: number[];

  private constructor(w: Workstation, seed: number) {
    this.w = w;
    this.top = TOPS[seed % TOPS.length]!;
    this.draws = fc.sample(fc.noBias(fc.nat()), { seed, numRuns: DRAWS });
  }

  static async boot(t: TestContext, seed: number): Promise<World> {
    const cards = CARDS.map(() => ({ bytes: 16 * GiB }));
    const world = new World(await Workstation.boot(t, { cards, contextBytes: CONTEXT_BYTES }), seed);
    const { w, top, env } = world;
    if (top === 'installed') await w.install(`--memory ${TOP_BYTES}B`);
    else env.LD_PRELOAD = w.shim;
    if (top === 'pod') {
      const cache = join(sharedFolder(w.path('pod')), 'pod.cache');
      Object.assign(env, limited(TOP_BYTES), { CUDA_DEVICE_MEMORY_SHARED_CACHE: cache });
    }
    return world;
  }

  get running(): Job[] {
    return this.jobs.filter(({ isStopped }) => !isStopped);
  }

  /** A whole number from zero up to this one, which is left out. */
  below(bound: number): number {
    return this.draws.pop()! % bound;
  }

  pick<T>(choices: readonly T[]): T | undefined {
    return choices[this.below(choices.length)];
  }

  /** Adds a line to what a failure prints. */
  note(text: string): void {
    this.history.push(text);
  }

  /** The one group with this name. It is made when first asked for. */
  group(name: string, handle?: Handle, madeWith?: number, fallback?: Group): Group {
    const group = this.groups.get(name) ?? new Group(name, madeWith, fallback);
    this.groups.set(name, group);
    if (handle) this.handles.set(group, handle);
    return group;
  }

  userGroup(user: User, name: string): Group {
    return this.group(`${user}/${name}`, { by: user, options: `--group ${name}` });
  }

  /** A login of this user's, in `default` or with a group's name in its environment. A pod has neither. */
  login(user: User, name: string): Shell {
    if (this.top === 'pod')
      return { user, env: this.env, path: [this.group('the pod', { by: 'root', options: '' }, TOP_BYTES)] };
    const own = this.userGroup(user, name);
    const isNamed = name !== 'default';
    return {
      user,
      env: { ...this.env, ...(isNamed && { VGPU_GROUP: name }) },
      path: [...(this.top === 'installed' ? this.groupsAbove(user) : []), own],
      named: isNamed ? own : undefined,
    };
  }

  isBusy(group: Group): boolean {
    return this.jobs.some(({ path }) => path.includes(group));
  }

  /** Takes what each job holds from the driver. Gives the cards' free bytes. */
  readDriver(): number[] {
    const { cards } = this.w.m.sim.truth();
    for (const job of this.jobs)
      job.heldBytes = cards[job.card]!.processes.find(({ pid }) => pid === job.program.agent.pid)!.usedBytes;
    return cards.map(({ freeBytes }) => freeBytes);
  }

  /** The most that a process could take now, and what holds it to that. */
  room(member: Omit<Member, 'heldBytes'>, freeBytes = this.readDriver()): { bytes: number; why: string } {
    const { group, room } = tightest(member, this.jobs);
    const free = freeBytes[member.card]!;
    return { bytes: Math.max(0, Math.min(room, free)), why: room < free ? group.name : 'the card' };
  }

  /** Every running job is shown its room, and can have all of it and not a page more. */
  async check(): Promise<void> {
    const freeBytes = this.readDriver();
    for (const job of this.running) {
      const { bytes, why } = this.room(job, freeBytes);
      try {
        await expectRoom(job.program.cuda, bytes);
        expect((await job.program.cuda.memoryInfo()).free / MiB, 'MiB shown as free').toBe(bytes / MiB);
      } catch (error) {
        const { message } = error as Error;
        expect.fail(`${why} leaves ${job.name} ${bytes / MiB} MiB, but: ${message}\n${job.program.stderr()}`);
      }
    }
  }

  async resume(job: Job): Promise<void> {
    process.kill(job.program.agent.pid, 'SIGCONT');
    await job.unfinished;
    Object.assign(job, { isStopped: false, unfinished: undefined });
  }

  /** Lets every job have a tick, which a stopped one can't. */
  async tick(): Promise<void> {
    for (const job of this.jobs.filter(({ isStopped }) => isStopped)) await this.resume(job);
    await ticks(
      this.w.m,
      this.jobs.map(({ program }) => program),
    );
  }

  private groupsAbove(user: User): Group[] {
    const eachUser = this.group('each user', { by: 'root', options: '--each-user', isByTick: true });
    return [
      this.group('the machine', { by: 'root', options: '' }, TOP_BYTES),
      this.group(user, { by: 'root', options: `--user ${user}`, isByTick: true }, undefined, eachUser),
    ];
  }
}
