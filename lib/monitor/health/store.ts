// What the watcher remembers from one run to the next.
import { readFileSync } from 'node:fs';
import { homedir, hostname } from 'node:os';
import { join, resolve } from 'node:path';
import { replaceFile } from '../../core/files';
import { makeFolders } from '../../core/folders';
import { resolveTarget, type TargetOptions } from '../../core/target';
import { type Fault, isRemedy } from './fault';
import type { SavedCard } from './tracked-card';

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

/** A restart of the machine has reset every card, and a folder may outlive it. */
export const bootId = (): string => readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim();

// Checked by hand: loading zod would take as long as all the rest of a probe.
const isOptionalNumber = (value: unknown): boolean => value === undefined || typeof value === 'number';

function isFault({ cause, remedy, time, driverAsked, wasDown, energyMillijoules }: Fault): boolean {
  return (
    [cause, time].every((text) => typeof text === 'string') &&
    [driverAsked, wasDown].every((flag) => typeof flag === 'boolean') &&
    isRemedy(remedy) &&
    isOptionalNumber(energyMillijoules)
  );
}

function isCard({ index, uuid, name, busId = '', excusedAction, fault }: SavedCard): boolean {
  return (
    (index === null || (Number.isInteger(index) && index >= 0)) &&
    [uuid, name, busId].every((text) => typeof text === 'string') &&
    isOptionalNumber(excusedAction) &&
    (fault === undefined || isFault(fault))
  );
}

/** A store that fails says so once and goes on: losing the memory of a fault is better than not watching. */
export class Store {
  private readonly path: string;
  private readonly bootId: string = bootId();
  private written: string = this.serialise([]);
  private failing = false;

  constructor(
    private readonly folder: string,
    private readonly warn: (message: string) => void,
  ) {
    this.path = join(folder, 'health.json');
  }

  /** A restart of the machine has reset every card, so only their names outlive it. */
  load(): SavedCard[] {
    try {
      const text = readFileSync(this.path, 'utf8').trim();
      const { bootId, cards }: { bootId: string; cards: SavedCard[] } = JSON.parse(text);
      if (typeof bootId !== 'string' || !cards.every(isCard)) throw new TypeError('not a record of cards');
      if (bootId !== this.bootId) return cards.map(({ index, uuid, name }) => ({ index, uuid, name }));
      this.written = this.serialise(cards);
      return cards;
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException;
      if (code !== 'ENOENT') this.warn(`cannot read ${this.path} (${code ?? 'damaged'}): earlier faults are unknown`);
      return [];
    }
  }

  save(cards: SavedCard[]): void {
    const text = this.serialise(cards);
    if (text === this.written) return;
    try {
      makeFolders(this.folder, 0o700);
      replaceFile(this.path, text, { flush: true });
      this.written = text;
      this.failing = false;
    } catch (error) {
      const fix = 'faults will be forgotten at exit. Give a writable folder with --state';
      if (!this.failing) this.warn(`cannot write ${this.path} (${(error as NodeJS.ErrnoException).code}): ${fix}`);
      this.failing = true;
    }
  }

  private serialise(cards: SavedCard[]): string {
    return `${JSON.stringify({ bootId: this.bootId, cards })}\n`;
  }
}
