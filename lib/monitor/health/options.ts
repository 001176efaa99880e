import { homedir, hostname } from 'node:os';
import { join, resolve } from 'node:path';
import { resolveTarget, type TargetOptions } from '../../core/target';

export interface HealthOptions extends TargetOptions {
  /** The folder in which faults are remembered and running watchers are found. */
  state?: string;
}

export function stateFolder(options: HealthOptions): string {
  const { env } = resolveTarget(options);
  const given = options.state || env.VGPU_HEALTH_STATE;
  // Simulated cards must never enter the record of the real ones.
  if (given) return resolve(given, options.simulate ? 'simulated' : '');
  if (env.VGPU_HOME) return resolve(env.VGPU_HOME, 'health');
  // Machines that share a home folder don't share their cards.
  return resolve(env.XDG_STATE_HOME || join(env.HOME || homedir(), '.local', 'state'), 'vgpu', hostname());
}
