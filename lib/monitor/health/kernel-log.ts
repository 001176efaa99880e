// The driver writes each Xid to the kernel's log, where it can be read with no card open.
import { closeSync, constants, openSync, readSync, statSync } from 'node:fs';
import { addon } from '../../core/addon';
import { trySystem } from '../../core/errors';
import { LogTail } from './log-tail';

export interface LoggedXid {
  busId: string;
  xid: number;
  /** It is the card's first since the driver started that card. */
  isFirst: boolean;
}

/** Device 1:11. Some containers put their console in its place. */
const KMSG_DEVICE = 267;
/** The kernel refuses a read that is too small for a whole record. */
const RECORD_BYTES = 8192;
const TAIL_BYTES: number = 1 << 18;
/** For a tail the kernel goes through its whole log. */
const ROUTINE_TAIL_MS = 5000;
const MESSAGE = /^NVRM: (?:GPU at PCI:([\da-f:]+): GPU-|Xid \(PCI:([\da-f:]+)[^)]*\): (\d+),)/;

/** A simulated machine's log, if it keeps one. It never has the real one. */
export const simulatedLog = (statePath: string): string => `${statePath}.kmsg`;

class LogDevice {
  private readonly buffer: Buffer = Buffer.alloc(RECORD_BYTES);
  private readonly descriptor: number;
  private unfinished = '';

  constructor(path: string) {
    this.descriptor = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
  }

  /** The messages since the last call. */
  read(): string[] {
    const messages: string[] = [];
    for (let text = this.next(); text; text = this.next()) {
      const lines: string[] = (this.unfinished + text).split('\n');
      this.unfinished = lines.pop() ?? '';
      for (const line of lines) messages.push(line.slice(line.indexOf(';') + 1));
    }
    return messages;
  }

  close(): void {
    closeSync(this.descriptor);
  }

  private next(): string {
    try {
      return this.buffer.toString('latin1', 0, readSync(this.descriptor, this.buffer));
    } catch (error) {
      // EPIPE says that records were overwritten unread; the next read goes on from the oldest.
      return (error as NodeJS.ErrnoException).code === 'EPIPE' ? '\n' : '';
    }
  }
}

function openReal(device: string): LogDevice | LogTail | undefined {
  const opened = trySystem(() => (statSync(device).rdev === KMSG_DEVICE ? new LogDevice(device) : undefined));
  if (opened) return opened;
  const tail = new LogTail(() => addon().kernelLogTail(TAIL_BYTES));
  return tail.isReadable() ? tail : undefined;
}

export class KernelLog {
  private readonly introduced = new Set<string>();
  private readAt = -Infinity;

  private constructor(private source: LogDevice | LogTail | undefined) {
    this.read();
  }

  /** From its present end. Undefined if this process may not read it. */
  static open({ VGPU_SIM_STATE: simulated }: NodeJS.ProcessEnv, device = '/dev/kmsg'): KernelLog | undefined {
    const source = simulated ? trySystem(() => new LogDevice(simulatedLog(simulated))) : openReal(device);
    return source && new KernelLog(source);
  }

  /** The Xids since the last call. With `isRoutine` none is expected, so a costly read may be left to a later call. */
  read(isRoutine = false): LoggedXid[] {
    if (isRoutine && this.source instanceof LogTail && performance.now() - this.readAt < ROUTINE_TAIL_MS) return [];
    this.readAt = performance.now();
    const xids: LoggedXid[] = [];
    for (const message of this.source?.read() ?? []) {
      const [, named, busId, xid] = MESSAGE.exec(message) ?? [];
      // The driver names a card once, just before its first Xid.
      if (named) this.introduced.add(named);
      else if (busId) xids.push({ busId, xid: Number(xid), isFirst: this.introduced.delete(busId) });
    }
    return xids;
  }

  close(): void {
    if (this.source instanceof LogDevice) this.source.close();
    this.source = undefined;
  }
}
