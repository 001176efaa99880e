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

/** A copy of `env` without these kinds of variable, or those whose names match. */
export function cleanEnvironment(
  env: NodeJS.ProcessEnv,
  ...unwanted: (keyof typeof VARIABLES | RegExp)[]
): NodeJS.ProcessEnv {
  const patterns = unwanted.map((kind) => (kind instanceof RegExp ? kind : VARIABLES[kind]));
  const kept = Object.fromEntries(Object.entries(env).filter(([name]) => !patterns.some((each) => each.test(name))));
  if (!unwanted.includes('shims')) return kept;
  const others = (env.LD_PRELOAD ?? '').split(/[\s:]+/).filter((entry) => entry && !basename(entry).includes('vgpu'));
  // The variable is for a shim in /etc/ld.so.preload, which can't be left out.
  return { ...kept, LD_PRELOAD: others.join(':') || undefined, CUDA_DISABLE_CONTROL: 'true' };
}
