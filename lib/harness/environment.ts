import { basename } from 'node:path';

const VARIABLES = {
  /** Every preloaded library. */
  preloads: /^LD_PRELOAD$/,
  /** Whatever configures a shim, ours or a peer. */
  settings:
    /^(VGPU_(LEDGER|GROUP|PRIORITY|RUN|RESERVE|CARDS|ORIGIN|OUTER\w*|LAST_REFUSAL)|CUDA_(DEVICE_(MEMORY|SM)_\w+|DISABLE_CONTROL|TASK_PRIORITY|REDIRECT|(MEM|CORE|SM)_\w+)|GPU_CORE_UTILIZATION_POLICY|MANAGER_\w+)$/,
  /** GPU shims alone are taken out of the preloads, and switched off. All else stays as a user's job has it. */
  shims: /^LD_PRELOAD$/,
};

/** Marks an environment that the shim in this process must not repair. */
const AS_GIVEN = '_VGPU_AS_GIVEN';

export const isUnderShim = (): boolean => /vgpu[^/\s:]*(?:[\s:]|$)/.test(process.env.LD_PRELOAD ?? '');

/**
 * What to spawn so that `argv` gets `env` as it is. Our shim puts itself and its settings back into any child's
 * environment but one that turns it off, so a shell is started with that, and takes it out again.
 */
export function unrepaired(
  argv: readonly string[],
  env: NodeJS.ProcessEnv,
): { argv: readonly string[]; env: NodeJS.ProcessEnv } {
  const { [AS_GIVEN]: isMarked, LD_PRELOAD = '', ...rest } = env;
  if (!isMarked || env.CUDA_DISABLE_CONTROL === 'true') return { argv, env };
  const script = 'unset CUDA_DISABLE_CONTROL; [ -z "$1" ] || export LD_PRELOAD="$1"; shift; exec "$@"';
  return { argv: ['/bin/sh', '-c', script, 'sh', LD_PRELOAD, ...argv], env: { ...rest, CUDA_DISABLE_CONTROL: 'true' } };
}

/** A copy of `env` without these kinds of variable, or those whose names match. */
export function cleanEnvironment(
  env: NodeJS.ProcessEnv,
  ...unwanted: (keyof typeof VARIABLES | RegExp)[]
): NodeJS.ProcessEnv {
  const patterns = unwanted.map((kind) => (kind instanceof RegExp ? kind : VARIABLES[kind]));
  const kept = Object.fromEntries(Object.entries(env).filter(([name]) => !patterns.some((each) => each.test(name))));
  if (unwanted.includes('preloads') && isUnderShim()) kept[AS_GIVEN] = '1';
  if (!unwanted.includes('shims')) return kept;
  const others = (env.LD_PRELOAD ?? '').split(/[\s:]+/).filter((entry) => entry && !basename(entry).includes('vgpu'));
  // The variable is for a shim in /etc/ld.so.preload, which can't be left out.
  return { ...kept, LD_PRELOAD: others.join(':') || undefined, CUDA_DISABLE_CONTROL: 'true' };
}
