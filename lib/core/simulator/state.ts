// The file that holds a simulated machine, and the program that makes and changes it.
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { VgpuError } from '../errors';
import { simulatorDir } from '../paths';
import { readProfile } from './profile';

export interface CardOptions {
  bytes: number;
  /** With or without `GPU-`. */
  uuid?: string;
}

/** The number changes with the file's layout, so that an upgrade does not meet the file of an earlier release. */
export const STATE_FILE = 'simulator-3.state';

/** Runs a command of `simctl`, with `values` as its `key=value` words. Returns its output. */
export function simctl(statePath: string, command: readonly string[], ...values: object[]): string {
  const given = values.flatMap(Object.entries).filter(([, value]) => value !== undefined);
  const result = spawnSync(join(simulatorDir, 'simctl'), [...command, ...given.map((pair) => pair.join('='))], {
    env: { VGPU_SIM_STATE: statePath },
    encoding: 'utf8',
    maxBuffer: Number.POSITIVE_INFINITY,
  });
  if (result.error) {
    throw new VgpuError('FAILED', `The simulator can't run (${result.error.message}). Build it with: npm run build`);
  }
  if (result.status !== 0) throw new VgpuError(result.status === 2 ? 'USAGE' : 'FAILED', result.stderr.trim());
  return result.stdout;
}

/** Makes a machine in `folder`, and returns its file. Later knobs win over earlier ones. */
export function createState(folder: string, cards: readonly CardOptions[], ...knobs: object[]): string {
  const path = resolve(folder, STATE_FILE);
  mkdirSync(folder, { recursive: true });
  simctl(path, ['init', ...cards.map(({ bytes, uuid }) => (uuid ? `${bytes},${uuid}` : `${bytes}`))], ...knobs);
  return path;
}

/** The machine in `home` that all users of a profile share, made by the first. Other figures give another card. */
export function sharedState(home: string, nameOrPath: string): string {
  const { cardBytes, knobs } = readProfile(nameOrPath);
  // Loaded here, so that commands which name no profile don't wait for it.
  const { createHash }: typeof import('node:crypto') = require('node:crypto');
  const figures = JSON.stringify([cardBytes, knobs]);
  const uuid = createHash('sha256').update(figures).digest('hex').slice(0, 32);
  const folder = join(home, `profile-${uuid}`);
  const path = resolve(folder, STATE_FILE);
  try {
    if (!existsSync(path)) createState(folder, [{ bytes: cardBytes, uuid }], knobs);
  } catch (error) {
    if (!existsSync(path)) throw error; // otherwise another process came first
  }
  return path;
}
