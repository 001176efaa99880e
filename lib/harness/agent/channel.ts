import { createInterface } from 'node:readline';
import type { Readable, Writable } from 'node:stream';

/** An integer or address; `null` for NULL; text, or a buffer that the call may write to, passed by address. */
export type Argument = number | bigint | null | string | Buffer;

export interface Reply {
  /** The whole return register. */
  value: bigint;
  /** The return value as a C `int`. */
  status: number;
  /** Undefined if the call left it alone. */
  errno: number | undefined;
}

/** What the agent sets errno to before each call. */
const ERRNO_BEFORE = 4242;

interface Pending {
  buffers: (Buffer | undefined)[];
  resolve(reply: Reply): void;
  reject(error: Error): void;
}

function encode(argument: Argument): string {
  if (typeof argument === 'string') return `x${Buffer.from(argument).toString('hex')}00`;
  if (Buffer.isBuffer(argument)) return `x${argument.toString('hex')}`;
  return BigInt.asUintN(64, BigInt(argument ?? 0)).toString();
}

/** The agent's line protocol (see cuda-shim/workloads/agent/agent.c). Any number of requests may be in flight. */
export class Channel {
  private readonly pending: Map<string, Pending> = new Map();
  private readonly requests: Writable;
  private sent: number = 0;
  private failure: Error | undefined;

  constructor(requests: Writable, replies: Readable) {
    this.requests = requests;
    // A broken stream means that the agent has gone, and its owner says why through `fail`.
    requests.on('error', (): void => {});
    createInterface({ input: replies })
      .on('line', (line: string): void => this.receive(line))
      .on('error', (): void => {});
  }

  send(thread: number, target: string | bigint, args: Argument[]): Promise<Reply> {
    if (this.failure) return Promise.reject(this.failure);
    const id = String(this.sent++);
    const buffers = args
      .filter((argument): boolean => typeof argument === 'string' || Buffer.isBuffer(argument))
      .map((argument): Buffer | undefined => (Buffer.isBuffer(argument) ? argument : undefined));
    return new Promise((resolve, reject): void => {
      // Requests that are made together go in one write.
      this.requests.cork();
      process.nextTick((): void => this.requests.uncork());
      this.requests.write(`${[id, thread, target, ...args.map(encode)].join(' ')}\n`);
      this.pending.set(id, { buffers, resolve, reject });
    });
  }

  end(): void {
    this.requests.end();
  }

  /** Rejects every request in flight, and all later ones. */
  fail(error: Error): void {
    this.failure = error;
    for (const request of this.pending.values()) request.reject(error);
    this.pending.clear();
  }

  private receive(line: string): void {
    const [id = '', result = '', errno, ...buffers] = line.split(' ');
    const request = this.pending.get(id);
    if (!request) return; // a library in the agent printed something
    this.pending.delete(id);
    for (const [i, hex] of buffers.entries()) request.buffers[i]?.write(hex.slice(1), 'hex');
    const value = BigInt(result);
    request.resolve({
      value,
      status: Number(BigInt.asIntN(32, value)),
      errno: Number(errno) === ERRNO_BEFORE ? undefined : Number(errno),
    });
  }
}
