// The driver writes each Xid to the kernel's log, where it can be read with no card open.
import { closeSync, constants, openSync, readSync, statSync } from 'node:fs';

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
const LINE = /^[^;]*;NVRM: (?:GPU at PCI:([\da-f:]+): GPU-|Xid \(PCI:([\da-f:]+)[^)]*\): (\d+),)/;

/** A simulated machine's log, if it keeps one. It never has the real one. */
export const simulatedLog = (statePath: string): string => `${statePath}.kmsg`;

export class KernelLog {
  private readonly buffer: Buffer = Buffer.alloc(RECORD_BYTES);
  private unfinished = '';
  private readonly introduced = new Set<string>();

  private constructor(private descriptor: number | undefined) {}

  /** From its present end. Undefined if this process may not read it. */
  static open({ VGPU_SIM_STATE: simulated }: NodeJS.ProcessEnv): KernelLog | undefined {
    try {
      const path: string = simulated ? simulatedLog(simulated) : '/dev/kmsg';
      if (!simulated && statSync(path).rdev !== KMSG_DEVICE) return undefined;
      const log = new KernelLog(openSync(path, constants.O_RDONLY | constants.O_NONBLOCK));
      log.read();
      return log;
    } catch {
      return undefined;
    }
  }

  /** The Xids since the last call. */
  read(): LoggedXid[] {
    const xids: LoggedXid[] = [];
    for (let text = this.next(); text; text = this.next()) {
      const lines: string[] = (this.unfinished + text).split('\n');
      this.unfinished = lines.pop() ?? '';
      for (const line of lines) {
        const [, named, busId, xid] = LINE.exec(line) ?? [];
        // The driver names a card once, just before its first Xid.
        if (named) this.introduced.add(named);
        else if (busId) xids.push({ busId, xid: Number(xid), isFirst: this.introduced.delete(busId) });
      }
    }
    return xids;
  }

  close(): void {
    if (this.descriptor !== undefined) closeSync(this.descriptor);
    this.descriptor = undefined;
  }

  private next(): string {
    if (this.descriptor === undefined) return '';
    try {
      return this.buffer.toString('latin1', 0, readSync(this.descriptor, this.buffer));
    } catch (error) {
      // EPIPE says that records were overwritten unread; the next read goes on from the oldest.
      return (error as NodeJS.ErrnoException).code === 'EPIPE' ? '\n' : '';
    }
  }
}
