// nvshare: a library that takes a lock on the whole card, and a scheduler that hands the lock out.
import { existsSync, realpathSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { VgpuError } from '../../core/errors';
import { simulatorDir } from '../../core/paths';
import type { ShimLibrary } from '../../core/target/identify';
import type { Sandbox } from '../sandbox';
import { WorkloadError } from '../workload';
import { groupOf, type ShimGroup } from './launch';
import { privateFolders } from './namespace';

export function nvshareScheduler({ path }: ShimLibrary): string {
  const scheduler: string = join(dirname(path), 'nvshare-scheduler');
  if (existsSync(scheduler)) return scheduler;
  throw new VgpuError('USAGE', `nvshare needs its scheduler. Put nvshare-scheduler beside ${path}.`);
}

/** Its socket's path is fixed, so the sandbox gets a /var/run of its own. */
async function startScheduler(sandbox: Sandbox, library: ShimLibrary): Promise<string[]> {
  const covered = { [realpathSync('/var/run').slice(1)]: ['nvshare'] };
  const prefix: string[] = privateFolders('nvshare', covered, join(sandbox.folder, 'nvshare'));
  await new Promise<void>((resolve, reject) => {
    let said = '';
    const onText = (text: unknown): void => {
      said += text;
      if (said.includes('listening')) resolve();
    };
    const scheduler = sandbox.start([...prefix, nvshareScheduler(library)], { onText });
    void scheduler.failure().then((error) => reject(error ?? new WorkloadError('failed', 'its scheduler ended')));
  });
  return prefix;
}

const prefixes: WeakMap<Sandbox, string[]> = new WeakMap();

/** nvshare has no limits, so all of a sandbox's groups are the same: the clients of one scheduler. */
export async function nvshareGroup(sandbox: Sandbox, library: ShimLibrary): Promise<ShimGroup> {
  const prefix: string[] = prefixes.get(sandbox) ?? (await startScheduler(sandbox, library));
  prefixes.set(sandbox, prefix);
  const variables: NodeJS.ProcessEnv = { LD_PRELOAD: library.path };
  if (sandbox.machine) variables.LD_LIBRARY_PATH = `${join(simulatorDir, 'copies')}:${sandbox.env.LD_LIBRARY_PATH}`;
  return groupOf(variables, prefix);
}
