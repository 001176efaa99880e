import { loadAddon } from '../../core/addon';
import type { Answer, NvmlSession } from './nvml';

interface NvmlThread {
  open(library: string, attach: boolean, eventTypes: number): void;
  inspect(skip: number[]): void;
  wait(timeoutMs: number, most: number): void;
  close(): void;
  currentCall(): string;
}

interface Exports {
  NvmlThread: new (listener: (answer: Answer) => void) => NvmlThread;
}

const NVML_INSUFFICIENT_RESOURCES = 23;

/** A container may be out of threads for a while. That is one more failure to retry. */
function threadless(message: string): NvmlSession {
  const failure = { call: 'pthread_create', code: NVML_INSUFFICIENT_RESOURCES, message };
  const fail = async (): Promise<Answer> => ({ readings: [], events: [], failure });
  return { open: fail, inspect: fail, wait: fail, close: fail, currentCall: (): string => failure.call };
}

/** A session on a thread of its own, which ends at `close`. It does not keep the process alive. */
export function connect(library: string, eventTypes: number): NvmlSession {
  const waiting: ((answer: Answer) => void)[] = [];
  const addon = loadAddon<Exports>();
  let thread: NvmlThread;
  try {
    thread = new addon.NvmlThread((answer) => waiting.shift()?.(answer));
  } catch (error) {
    return threadless((error as Error).message);
  }
  const request = (post: () => void): Promise<Answer> =>
    new Promise((resolve) => {
      post();
      waiting.push(resolve);
    });
  return {
    open: (attach) => request(() => thread.open(library, attach, eventTypes)),
    inspect: (skip) => request(() => thread.inspect(skip)),
    wait: (timeoutMs, most) => request(() => thread.wait(timeoutMs, most)),
    close: () => request(() => thread.close()),
    currentCall: () => thread.currentCall(),
  };
}
