import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { VgpuError } from '../../core/errors';
import type { Command } from '../peers';

export type Mishap = 'crashed' | 'hung' | 'failed' | 'not limiting';

/** A workload went wrong. Under a shim that is being measured, that is a result. */
export class WorkloadError extends VgpuError {
  readonly mishap: Mishap;

  constructor(mishap: Mishap, message: string) {
    super('FAILED', message);
    this.mishap = mishap;
  }
}

const STDERR_KEPT = 2000;

/** `{ liveBytes: 1 }` as `live-bytes=1`. */
export function workloadArguments(options: Record<string, string | number | undefined>): string[] {
  return Object.entries(options).flatMap(([key, value]) =>
    value === undefined ? [] : [`${key.replace(/[A-Z]/g, (capital) => `-${capital.toLowerCase()}`)}=${value}`],
  );
}

/** A running program that reports in lines of JSON. Its other output is ignored. */
export class Workload<Line> {
  readonly lines: Line[] = [];
  /** Resolves when it has ended, with what went wrong if anything did. */
  readonly ended: Promise<WorkloadError | undefined>;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #reported: Promise<Line>;

  constructor({ file, args, env }: Command, timeoutMs: number) {
    const child = spawn(file, args, { env });
    this.#child = child;
    child.stdin.on('error', () => {});
    this.#reported = new Promise((resolve) => {
      createInterface(child.stdout).on('line', (line) => {
        if (!/^\{".*\}$/.test(line)) return;
        try {
          this.lines.push(JSON.parse(line));
        } catch {
          return; // a shim's own output, which only looks like ours
        }
        resolve(this.lines[0] as Line);
      });
    });

    let stderr = '';
    child.stderr.setEncoding('utf8').on('data', (text: string) => {
      stderr = (stderr + text).slice(-STDERR_KEPT);
    });
    this.ended = new Promise((resolve) => {
      // A process stuck in the driver may outlive SIGKILL, so a hang is not waited for.
      const timer = setTimeout(() => {
        child.kill('SIGKILL');
        for (const stream of child.stdio) stream?.destroy();
        child.unref();
        resolve(new WorkloadError('hung', `no end in ${timeoutMs / 1000} s`));
      }, timeoutMs);
      child.on('error', (error) => resolve(new WorkloadError('failed', error.message)));
      child.on('close', (status, signal) => {
        clearTimeout(timer);
        if (signal) resolve(new WorkloadError('crashed', signal));
        else if (status) resolve(new WorkloadError('failed', stderr.trim().split('\n').at(-1) || `status ${status}`));
        else resolve(undefined);
      });
    });
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  async firstLine(): Promise<Line> {
    await Promise.race([this.#reported, this.ended]);
    const [line] = this.lines;
    if (line === undefined) throw (await this.ended) ?? new WorkloadError('failed', 'it ended without a result');
    return line;
  }

  /** Ends its input, and waits for it to exit with success. */
  async finish(): Promise<void> {
    this.#child.stdin.end();
    const error = await this.ended;
    if (error) throw error;
  }

  async result(): Promise<Line> {
    await this.finish();
    return this.firstLine();
  }

  async kill(): Promise<void> {
    this.#child.kill('SIGKILL');
    await this.ended;
  }
}
