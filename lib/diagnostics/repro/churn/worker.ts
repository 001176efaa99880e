// One process of the workload. cuda-shim/workloads/churn/main.c has the protocol.
import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import type { Command } from '../../../harness/peers';
import type { ChurnFailure } from './types';

export interface Answer {
  result: number;
  freeBytes: number;
  granted: number;
  refused: number;
  refusedInShare: number;
}

/** Ends a run with a verdict. */
export class Finding extends Error {
  readonly failure: ChurnFailure;

  constructor(kind: ChurnFailure['kind'], message: string, signal?: NodeJS.Signals) {
    super(message);
    this.failure = { kind, message, ...(signal && { signal }) };
  }
}

const STDERR_KEPT = 4000;

export class Worker {
  last: Answer = { result: 0, freeBytes: 0, granted: 0, refused: 0, refusedInShare: 0 };
  private readonly child: ChildProcessWithoutNullStreams;
  private readonly lines: AsyncIterator<string>;
  private readonly closed: Promise<unknown>;
  private readonly timeoutMs: number;
  private stderr: string = '';

  constructor({ file, args, env }: Command, timeoutMs: number) {
    this.timeoutMs = timeoutMs;
    this.child = spawn(file, args, { env });
    this.closed = new Promise((resolve) => this.child.once('close', resolve));
    this.lines = createInterface({ input: this.child.stdout })[Symbol.asyncIterator]();
    const note = (text: string | Error): void => {
      this.stderr = `${this.stderr}${text}`.slice(-STDERR_KEPT);
    };
    this.child.on('error', note).stderr.setEncoding('utf8').on('data', note);
    // A broken pipe means that the process has gone, which `answer` reports.
    this.child.stdin.on('error', (): void => {});
  }

  get pid(): number {
    return this.child.pid ?? 0;
  }

  ask(command: string): Promise<Answer> {
    this.child.stdin.write(`${command}\n`);
    return this.answer(`answer "${command}"`);
  }

  /** The first answer, which comes unasked. */
  started(): Promise<Answer> {
    return this.answer('start');
  }

  signal(name: 'SIGSTOP' | 'SIGCONT'): void {
    this.child.kill(name);
  }

  async kill(): Promise<void> {
    this.child.kill('SIGKILL');
    await this.closed;
  }

  async finish(): Promise<void> {
    this.child.stdin.end();
    await this.inTime('exit', this.closed);
    if (this.child.exitCode !== 0) throw this.ending();
  }

  private async answer(doing: string): Promise<Answer> {
    for (;;) {
      const { done, value } = await this.inTime(doing, this.lines.next());
      if (done) throw await this.inTime('exit', this.closed).then(() => this.ending());
      if (!value.startsWith('{"result"')) continue; // a shim may print too
      this.last = JSON.parse(value);
      return this.last;
    }
  }

  private ending(): Finding {
    const { pid, signalCode, exitCode } = this.child;
    const how = signalCode ? `was ended by ${signalCode}` : `exited with status ${exitCode}`;
    const message = [`process ${pid} ${how}`, this.stderr.trim()].filter(Boolean).join(': ');
    return new Finding(signalCode ? 'crash' : 'error', message, signalCode ?? undefined);
  }

  private inTime<T>(doing: string, work: Promise<T>): Promise<T> {
    return new Promise((resolve, reject): void => {
      const message = `process ${this.child.pid} did not ${doing} within ${this.timeoutMs / 1000} s`;
      const timer = setTimeout(() => reject(new Finding('hang', message)), this.timeoutMs);
      work.then(resolve, reject).finally(() => clearTimeout(timer));
    });
  }
}
