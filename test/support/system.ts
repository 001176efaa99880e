// What scenarios need of Linux: namespaces, tools, and what /proc shows.
import { spawnSync } from 'node:child_process';
import { existsSync, mkdtempSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import type { TestContext } from 'vitest';
import type { Machine } from './machine';
import { agentPrefix } from './target';

/** A wrapper command. The test is skipped if it can't run here. */
export function wrapper(t: TestContext, ...command: string[]): string[] {
  const works = spawnSync(command[0]!, [...command.slice(1), 'true']).status === 0;
  t.skip(!works, `${command[0]} is absent or refused here`);
  return command;
}

/** Runs a shell script in a mount namespace of its own, then the program. The script reads `$folder`. */
export function withMounts(t: TestContext, folder: string, script: string): string[] {
  return [...wrapper(t, 'unshare', '-rm'), 'sh', '-ec', `folder=$0; ${script}; exec "$@"`, folder];
}

/** Gives the program a root of its own that holds all of this machine's folders, as a container's would. */
export function container(t: TestContext, m: Machine): string[] {
  const script = `mount -t tmpfs root "$folder"
    for top in /*; do
      if [ -L "$top" ]; then cp -P "$top" "$folder"
      elif [ -d "$top" ]; then mkdir "$folder$top"; mount --rbind "$top" "$folder$top"; fi
    done
    set -- unshare --root "$folder" "$@"`;
  return withMounts(t, mkdtempSync(join(m.home, 'root-')), script);
}

export function pidNamespace(t: TestContext): string[] {
  return wrapper(t, 'unshare', '-rpf', '--kill-child');
}

/** For a test that looks at the agent's process from outside, or has it start another. */
export function needsPlainProcess(t: TestContext): void {
  t.skip(agentPrefix.length > 0, 'VGPU_TEST_PREFIX puts another program around the agent');
}

export function processStatus(pid: number, key: string): string {
  return new RegExp(`^${key}:\\s*(.*)$`, 'm').exec(readFileSync(`/proc/${pid}/status`, 'utf8'))![1]!;
}

/** Also true of one that has gone. */
export function isStopped(pid: number): boolean {
  return !existsSync(`/proc/${pid}`) || /^[TZ]/.test(processStatus(pid, 'State'));
}

/** The descriptors that a process has open on matching paths. */
export function descriptors(pid: number, path: RegExp): number[] {
  const folder = `/proc/${pid}/fd`;
  return readdirSync(folder)
    .filter((fd) => path.test(readlinkSync(join(folder, fd))))
    .map(Number);
}
