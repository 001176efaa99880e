// A load in a sandbox of its own, which runs until the test ends.
import { setTimeout as sleep } from 'node:timers/promises';
import { type TestContext, vi } from 'vitest';
import { Load, type LoadGroup } from '../../lib/diagnostics/bench/load';
import { Sandbox } from '../../lib/harness';
import type { MachineOptions } from '../../lib/harness/simulator';
import { readGroup } from '../../lib/quota/groups';
import { setLimit } from '../../lib/quota/limits';
import { expectCapped, onGpu } from '../support';

type Workload = Load['groups'][number]['workloads'][number];

const MS = 1_000_000;

const lastReport = ({ lines }: Workload) => lines.findLast((line) => 'busyNs' in line) ?? { nowNs: 0, busyNs: 0 };
const sum = (figures: number[]) => figures.reduce((total, each) => total + each, 0);

/** Its methods take a group by its place in the order of starting. */
export class RunningLoad {
  private constructor(
    readonly sandbox: Sandbox,
    readonly load: Load,
  ) {}

  /** Resolves once the card has run some work of every process. */
  static async start(t: TestContext, groups: LoadGroup[], machine?: MachineOptions): Promise<RunningLoad> {
    const sandbox = new Sandbox();
    t.onTestFinished(() => sandbox.close());
    if (!onGpu) sandbox.simulate(machine);
    const running = new RunningLoad(sandbox, await Load.start(sandbox, groups));
    await running.allHaveBegun();
    return running;
  }

  /** The same, for one more group. */
  async add(group: LoadGroup): Promise<void> {
    await this.load.add(group);
    await this.allHaveBegun();
  }

  /** To the group's first process. */
  signal(group: number, signal: 'SIGKILL' | 'SIGSTOP'): void {
    process.kill(this.load.groups[group]!.workloads[0]!.pid, signal);
  }

  async setLimit(group: number, limit: Pick<Parameters<typeof setLimit>[0], 'compute' | 'priority'>): Promise<void> {
    await setLimit({ ...this.where(group), ...limit });
  }

  /** Waits until a launch has been held back, by which a limit is known to have reached the group. */
  isHeld(group: number): Promise<void> {
    return this.until(() => readGroup(this.where(group)).cards.some(({ computeHeldMs }) => computeHeldMs > 0));
  }

  /** Waits until the card has run so much more of the group's work. */
  works(group: number, ms: number): Promise<void> {
    const busyNs = () => sum(this.load.groups[group]!.workloads.map((each) => lastReport(each).busyNs));
    const before = busyNs();
    return this.until(() => busyNs() >= before + ms * MS);
  }

  /** Each group's share of the next seconds. */
  async shares(seconds: number): Promise<number[]> {
    const before = this.read();
    await sleep(1000 * seconds);
    const after = this.read();
    await this.checkAlive();
    const share = (workload: Workload) => {
      const [from, to] = [before(workload), after(workload)];
      return from && to && to.nowNs > from.nowNs ? (100 * (to.busyNs - from.busyNs)) / (to.nowNs - from.nowNs) : 0;
    };
    return this.load.groups.map(({ workloads }) => sum(workloads.map(share)));
  }

  /** Of the first group, once the card has run what that may have queued before the limit. */
  async expectCapped(limit: number): Promise<void> {
    await this.works(0, 200);
    await expectCapped(async () => (await this.shares(3))[0]!, limit);
  }

  private get workloads(): Workload[] {
    return this.load.groups.flatMap(({ workloads }) => workloads);
  }

  private where(group: number) {
    return { ...this.sandbox.target, ledger: this.load.groups[group]!.variables!.VGPU_LEDGER };
  }

  /** The simulator's truth or, on a GPU, what the kernels have counted. */
  private read(): (workload: Workload) => { nowNs: number; busyNs: number } | undefined {
    const truth = this.sandbox.machine?.truth();
    const reports = new Map(
      truth
        ? truth.cards[0]!.processes.map(({ pid, busyNs }) => [pid, { nowNs: truth.nowNs, busyNs }])
        : this.workloads.map((workload) => [workload.pid, lastReport(workload)]),
    );
    return ({ pid }) => reports.get(pid);
  }

  private async checkAlive(): Promise<void> {
    for (const workload of this.workloads)
      if (!workload.isRunning && workload.process.signalCode !== 'SIGKILL') throw await workload.failure();
  }

  private allHaveBegun(): Promise<void> {
    return this.until(() => this.workloads.every((each) => lastReport(each).busyNs > 0));
  }

  private async until(isSo: () => boolean): Promise<void> {
    await vi.waitUntil(() => this.checkAlive().then(isSo), { timeout: 60_000, interval: 50 });
  }
}
