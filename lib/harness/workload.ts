import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import { trySystem, VgpuError } from '../core/errors';
import { Child, type ChildOptions } from './child';

export type FailureKind = 'crashed' | 'hung' | 'failed' | 'not limiting';

/** A workload went wrong. Under a shim that is being measured, that is a result. */
export class WorkloadError extends VgpuError {
  readonly kind: FailureKind;

  constructor(kind: FailureKind, message: string) {
    super('FAILED', message);
    this.kind = kind;
  }
}

export interface WorkloadOptions<Line> extends ChildOptions {
  /** Not called once it is being killed: what it reports then is no result. */
  onLine?: (line: Line) => void;
  /** Gets all its other output. */
  onText?: (text: string) => void;
}

export type WorkloadArguments = Record<string, string | number | undefined>;

/** `{ liveBytes: 1 }` as `live-bytes=1`. */
export function workloadArguments(options: WorkloadArguments): string[] {
  return Object.entries(options).flatMap(([key, value]) =>
    value === undefined ? [] : `${key.replace(/[A-Z]/g, (capital) => `-${capital.toLowerCase()}`)}=${value}`,
  );
}

/** Undefined for a line that is no JSON object: shims, drivers and layers write to a workload's stdout too. */
export function parseLine<Line>(text: string): Line | undefined {
  return text.startsWith('{"') ? trySystem(() => JSON.parse(text)) : undefined;
}

/** A child that reports in lines of JSON. */
export class Workload<Line> extends Child {
  readonly lines: Line[] = [];
  readonly #unread: AsyncIterator<Line>;

  constructor(argv: readonly string[], options: WorkloadOptions<Line> = {}) {
    super(argv, options);
    const { onLine, onText } = options;
    const queue = new Readable({ objectMode: true, read(): void {} });
    this.#unread = queue[Symbol.asyncIterator]();
    void this.ended.then(() => queue.push(null));
    if (onText) this.process.stderr?.on('data', onText);
    createInterface(this.process.stdout as Readable).on('line', (text: string): void => {
      const line = parseLine<Line>(text);
      if (line === undefined) onText?.(`${text}\n`);
      if (line === undefined || this.wasKilled) return;
      this.lines.push(line);
      queue.push(line);
      onLine?.(line);
    });
  }

  send(line: string): void {
    this.process.stdin?.write(`${line}\n`);
  }

  /** The first line that no earlier call has returned. */
  async next(): Promise<Line> {
    const { done, value } = await this.#unread.next();
    if (done) throw (await this.failure()) ?? new WorkloadError('failed', 'it ended without a result');
    return value;
  }

  /** Resolves when it has ended, with what went wrong if anything did. */
  async failure(): Promise<WorkloadError | undefined> {
    const { status, signal, hung } = await this.ended;
    if (hung) return new WorkloadError('hung', `no end in ${(this.options.timeoutMs ?? 0) / 1000} s`);
    if (signal) return new WorkloadError('crashed', signal);
    if (status) return new WorkloadError('failed', this.stderr.trim().split('\n').at(-1) || `status ${status}`);
    return undefined;
  }

  /** Ends its input, and waits for it to exit with success. */
  async finish(): Promise<void> {
    this.process.stdin?.end();
    const error = await this.failure();
    if (error) throw error;
  }

  async result(): Promise<Line> {
    await this.finish();
    return this.next();
  }
}
