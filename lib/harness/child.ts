// Runs a process to its end, whatever that is. A workload and an agent each add their protocol to this.
import { type ChildProcess, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { closeSync, openSync, unwatchFile, watchFile } from 'node:fs';
import { VgpuError } from '../core/errors';
import { settlesWithin } from '../core/timers';
import { unrepaired } from './environment';
import { endTree } from './process-tree';

export interface ChildOptions {
  /** The whole environment. Default: this process's. */
  env?: NodeJS.ProcessEnv;
  cwd?: string;
  /** A file that gets its stderr, which is otherwise kept in `stderr`. */
  log?: string;
  /** It gets no input, and its stdout goes to `log` too. */
  unattended?: boolean;
  /** Pipes from descriptor 3 up, for processes that it forks. Those may outlive it. */
  pipes?: number;
  /** It runs in a session of its own, and all its descendants are ended with it. */
  tree?: boolean;
  /** It has hung if it runs for longer than this, */
  timeoutMs?: number;
  /** or writes nothing to its stdout or its log for this long. */
  silenceMs?: number;
  /** Called before a child that has hung is killed. */
  onHang?: () => void;
  /** Kills it. */
  signal?: AbortSignal;
}

export interface Ending {
  /** Both are null after a hang. */
  status: number | null;
  signal: NodeJS.Signals | null;
  hung: boolean;
  seconds: number;
}

const STDERR_KEPT: number = 2 ** 20;
/** A real driver may take long to free a killed process's memory. */
const KILL_WAIT_MS = 60_000;
/** A process that is stuck inside the driver outlives SIGKILL, so one that has hung is waited for no longer than this. */
export const STUCK_WAIT_MS = 1000;

/** Such as `was ended by SIGSEGV`. */
export function describeEnding({ status, signal, hung, seconds }: Ending): string {
  if (hung) return `hung, and was stopped after ${Math.round(seconds)} s`;
  return signal ? `was ended by ${signal}` : `exited with status ${status}`;
}

export class Child {
  readonly process: ChildProcess;
  /** Never rejects. */
  readonly ended: Promise<Ending>;
  /** The end of what it has written there. */
  stderr: string = '';
  /** Why it could not be started. */
  startError: NodeJS.ErrnoException | undefined;
  protected readonly options: ChildOptions;
  protected wasKilled: boolean = false;
  /** Aborted once its exit is no longer waited for. */
  readonly #waiting: AbortController = new AbortController();

  constructor(command: readonly string[], options: ChildOptions = {}) {
    const { argv, env } = unrepaired(command, options.env ?? process.env);
    const [file = '', ...args] = argv;
    const { cwd, unattended, pipes = 0, tree } = options;
    this.options = options;
    // Each mark has its own name, so that a tree inside a tree carries both. The underscore keeps it from being cleaned.
    const mark = `_VGPU_TREE_${randomUUID().replaceAll('-', '')}`;
    const log = options.log === undefined ? 'pipe' : openSync(options.log, 'a');
    this.process = spawn(file, args, {
      env: tree ? { ...env, [mark]: '1' } : env,
      cwd,
      stdio: [unattended ? 'ignore' : 'pipe', unattended ? log : 'pipe', log, ...Array<'pipe'>(pipes).fill('pipe')],
      detached: tree,
    });
    if (log !== 'pipe') closeSync(log);

    this.process.on('error', (error: Error): void => {
      this.startError = error;
      this.stderr += error.message;
    });
    this.process.stderr?.setEncoding('utf8').on('data', (text: string): void => {
      this.stderr = (this.stderr + text).slice(-STDERR_KEPT);
    });
    // A broken pipe means that it has gone, which `ended` reports.
    this.process.stdin?.on('error', (): void => {});
    this.ended = this.#watch(mark);
  }

  /** Zero if it could not be started. */
  get pid(): number {
    return this.process.pid ?? 0;
  }

  get isRunning(): boolean {
    return this.process.exitCode === null && this.process.signalCode === null;
  }

  /** Once it has ended, throws if it never ran. */
  checkStarted(): void {
    const cause = this.startError;
    if (!cause) return;
    const why = cause.code === 'ENOENT' ? 'there is no such command' : `it can't be started (${cause.code})`;
    throw new VgpuError('USAGE', `${cause.path}: ${why}. Check its path, and that it is executable.`, { cause });
  }

  /** If it outlives SIGKILL by `waitMs`, it is left behind. */
  async kill(waitMs: number = KILL_WAIT_MS): Promise<Ending> {
    this.wasKilled = true;
    if (!this.options.tree) {
      this.process.kill('SIGKILL');
      await settlesWithin(this.ended, waitMs);
    }
    this.#waiting.abort();
    return this.ended;
  }

  /** Closes our ends of all its pipes. */
  disconnect(): void {
    for (const stream of this.process.stdio) stream?.destroy();
  }

  async #watch(mark: string): Promise<Ending> {
    const { log, pipes, tree, timeoutMs, silenceMs, onHang, signal } = this.options;
    const started = performance.now();
    let hung = false;
    const kill = (): unknown => this.kill();
    const hang = (): void => {
      hung = true;
      onHang?.();
      void this.kill(STUCK_WAIT_MS);
    };
    const [deadline, silence] = [timeoutMs, silenceMs].map((ms) => (ms === undefined ? ms : setTimeout(hang, ms)));
    const heard = (): unknown => silence?.refresh();
    if (silence) this.process.stdout?.on('data', heard);
    if (silence && log) watchFile(log, heard);
    signal?.addEventListener('abort', kill);

    const event = (name: string): Promise<unknown> => new Promise((resolve) => this.process.once(name, resolve));
    const closed = event('close');
    // Its descendants may keep the streams open long after it has gone.
    await Promise.race([closed, tree || pipes ? event('exit') : closed, once(this.#waiting.signal, 'abort')]);
    const seconds = Math.round(performance.now() - started) / 1000;
    for (const timer of [deadline, silence]) clearTimeout(timer);
    this.process.stdout?.off('data', heard);
    if (log) unwatchFile(log, heard);
    signal?.removeEventListener('abort', kill);

    if (tree) {
      await endTree(mark, this.pid, () => this.isRunning);
      await settlesWithin(closed, STUCK_WAIT_MS);
    }
    if (!pipes) this.disconnect();
    this.process.unref();
    const { exitCode, signalCode } = this.process;
    return { status: hung ? null : exitCode, signal: hung ? null : signalCode, hung, seconds };
  }
}
