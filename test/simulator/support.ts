import type { TestContext } from 'vitest';
import { Sandbox } from '../../lib/harness';
import type { MachineOptions } from '../../lib/harness/simulator';
import { type Machine, simulated } from '../support';

export async function started(m: Machine, env?: NodeJS.ProcessEnv) {
  const program = m.bare(env);
  return { ...program, context: await program.cuda.start() };
}

/** A program with no shim, on a machine whose contexts cost nothing unless the options say so. */
export async function alone(t: TestContext, options: MachineOptions = {}) {
  const m = simulated(t, { contextBytes: 0, ...options });
  return { m, ...(await started(m)), card: (index = 0) => m.sim.truth().cards[index]! };
}

/** A machine with exactly these options, whatever profile the scenarios run under. */
export function plainMachine(t: TestContext, options: MachineOptions = {}) {
  const sandbox = new Sandbox();
  t.onTestFinished(() => sandbox.close());
  return { folder: sandbox.folder, sim: sandbox.simulate(options) };
}
