import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { TestContext } from 'vitest';
import { createMachine, type MachineOptions } from '../../lib/harness/simulator';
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
  const folder = mkdtempSync(join(tmpdir(), 'vgpu-test-'));
  t.onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return { folder, sim: createMachine(folder, options) };
}
