// When the cards must be left alone: for a time that an operator gave, or while HAMi changes their MIG layout.
import { existsSync, lstatSync, readFileSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { trySystem } from '../../core/errors';
import { replaceFile } from '../../core/files';
import { makeFolders } from '../../core/folders';
import type { Verdict } from './types';

/** HAMi's device plugin makes this empty file before the change and removes it after. It waits for no answer. */
export const HAMI_MIG_LOCK = '/tmp/hami/hami-mig-apply.lock';
/** A plugin that dies leaves its lock until it next starts, which may be never. */
const STALE_LOCK_MS = 600_000;

const paused = (detail: string): Verdict => ({ health: 'unknown', reason: 'paused', detail });

export class Pauses {
  private readonly path: string;
  private readonly lock: string;

  constructor(
    private readonly folder: string,
    env: NodeJS.ProcessEnv = process.env,
  ) {
    this.path = join(folder, 'paused-until');
    this.lock = env.VGPU_HAMI_MIG_LOCK || HAMI_MIG_LOCK;
  }

  /** Why the cards must be left alone now, if they must. */
  current(): Verdict | null {
    const text = existsSync(this.path) && trySystem(() => readFileSync(this.path, 'utf8').trim());
    const until: number = Date.parse(text || '');
    if (until > Date.now()) return paused(`the cards are left alone until ${new Date(until).toISOString()}`);
    const lock = existsSync(this.lock) && trySystem(() => lstatSync(this.lock));
    // It lies in /tmp, where any user could make it.
    const isHeld =
      lock && [0, process.geteuid?.()].includes(lock.uid) && Math.abs(Date.now() - lock.mtimeMs) < STALE_LOCK_MS;
    return isHeld ? paused(`HAMi is changing the MIG layout (${this.lock})`) : null;
  }

  /** Whether HAMi is here, so that one may begin with no warning. */
  mayBeSudden(): boolean {
    return existsSync(dirname(this.lock));
  }

  /** Null ends the operator's pause. */
  set(until: string | null): void {
    if (until === null) {
      rmSync(this.path, { force: true });
      return;
    }
    makeFolders(this.folder, 0o700);
    replaceFile(this.path, `${until}\n`);
  }
}
