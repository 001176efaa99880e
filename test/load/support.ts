// A load in a sandbox of its own, with things that happen while it runs.
import { setTimeout as sleep } from 'node:timers/promises';
import { type LoadGroup as Group, Load } from '../../lib/diagnostics/bench/load';
import { type Sandbox, type SandboxOptions, withSandbox } from '../../lib/harness';

/** One with `afterSeconds` starts that long after the others. List it after them. */
export type LoadGroup = Group & { afterSeconds?: number };

export interface LoadOptions extends SandboxOptions {
  groups: LoadGroup[];
  seconds?: number;
  /** Runs beside the load, to change a limit or signal a process. With it, a process that SIGKILL ends is no error. */
  during?(running: { sandbox: Sandbox; groups: Load['groups']; at(seconds: number): Promise<void> }): Promise<void>;
}

export function runLoad({ groups, seconds = 5, during, ...options }: LoadOptions) {
  return withSandbox({ timeoutMs: 60_000 + seconds * 1000, ...options }, async (sandbox) => {
    const load = await Load.start(
      sandbox,
      groups.filter(({ afterSeconds }) => !afterSeconds),
    );
    const at = (time: number) => sleep(Math.max(0, time - load.seconds) * 1000);
    const late = groups.map((group) => group.afterSeconds && at(group.afterSeconds).then(() => load.add(group)));
    const beside = during?.({ sandbox, groups: load.groups, at });
    const [results] = await Promise.all([load.runUntil(seconds, during !== undefined), beside, ...late]);
    return results;
  });
}
