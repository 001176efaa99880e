// One process of the workload. cuda-shim/workloads/churn/main.c has the protocol.
import { describeEnding, settlesWithin, type Workload } from '../../../harness';
import { ChurnFailure } from './types';

export interface Answer {
  result: number;
  freeBytes: number;
  granted: number;
  refused: number;
  refusedWithin: number;
}

const STDERR_SHOWN = 4000;

export class Worker {
  last: Answer = { result: 0, freeBytes: 0, granted: 0, refused: 0, refusedWithin: 0 };

  constructor(
    readonly child: Workload<Answer>,
    private readonly timeoutMs: number,
  ) {}

  /** With no command, the first answer, which comes unasked. */
  async ask(command?: string): Promise<Answer> {
    if (command) this.child.send(command);
    let answer: Answer;
    do answer = await this.#waitFor(command ? `answer "${command}"` : 'start', this.child.next());
    while (!('result' in answer)); // a shim may print JSON too
    this.last = answer;
    return answer;
  }

  finish(): Promise<void> {
    return this.#waitFor('exit', this.child.finish());
  }

  async #waitFor<T>(doing: string, work: Promise<T>): Promise<T> {
    const name = `process ${this.child.pid}`;
    if (!(await settlesWithin(work, this.timeoutMs)))
      throw new ChurnFailure('hang', `${name} did not ${doing} within ${this.timeoutMs / 1000} s`);
    return work.catch(async (): Promise<never> => {
      const ending = await this.child.ended;
      const message = [`${name} ${describeEnding(ending)}`, this.child.stderr.slice(-STDERR_SHOWN).trim()];
      throw new ChurnFailure(ending.signal ? 'crash' : 'error', message.filter(Boolean).join(': '), ending.signal);
    });
  }
}
