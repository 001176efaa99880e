// A container has no /dev/kmsg unless it is privileged, but with CAP_SYSLOG it may ask syslog(2) for the end of the log.
// That call keeps no place for its reader, so what is new is found by what was read last.

/** The level, and then the time and the caller, where the kernel prints those. */
const PREFIX = /^<\d+>((?:\[[^\]]*\])*) ?/;
/** gVisor makes up a log of its own, which has nothing of the driver's. */
const MADE_UP = /^<\d+>\[[^\]]*\] Starting gVisor\.\.\.\n/;
const MARK_CHARACTERS = 1024;

/** A log that has grown by about a tail, or was cleared, has only the mark's end, or none of it. */
function endOfMark(text: string, mark: string): number {
  const markAt: number = mark ? text.lastIndexOf(mark) : -1;
  if (markAt >= 0) return markAt + mark.length;
  let length: number = mark.length;
  while (!text.startsWith(mark.slice(mark.length - length))) length--;
  return length;
}

export class LogTail {
  private mark = '';

  /** `readTail` gives whole lines, or null if this process may not read them. */
  constructor(private readonly readTail: () => string | null) {}

  isReadable(): boolean {
    const text: string | null = this.readTail();
    return text !== null && !MADE_UP.test(text);
  }

  /** The driver's messages since the last call. */
  read(): string[] {
    const text: string | null = this.readTail();
    if (text === null) return [];
    const fresh: string = text.slice(endOfMark(text, this.mark));
    this.mark = text.slice(-MARK_CHARACTERS);

    // Each line of a message has that message's time. Another's may quote a name that a user chose, with line breaks.
    let othersTime = '';
    return fresh.split('\n').flatMap((line) => {
      const [prefix = '', time = ''] = PREFIX.exec(line) ?? [];
      const message: string = line.slice(prefix.length);
      if (message.startsWith('NVRM: ') && (!time || time !== othersTime)) return message;
      othersTime = time;
      return [];
    });
  }
}
