// All that the native addon exports, and every object that goes in or comes out. The addon is the shim's own settings
// and ledger code, and NVML. It decides nothing.

export interface Addon {
  // addon/settings.cc
  parseMemory(text: string): MemoryLimit;
  /** A percentage; 100 is no limit. */
  parseCompute(text: string): number;
  /** The UUID as ledgers spell it; null if this is none. */
  parseUuid(text: string): string | null;
  /** Null for no limit, or a percentage of a card of size zero. */
  memoryBytes(limit: MemoryLimit, cardBytes: number): number | null;
  /** These two give the general limits first, even if none is set. */
  environmentLimits(env: NodeJS.ProcessEnv): LimitEntry[];
  fileLimits(path: string): LimitEntry[];
  saveLimits(path: string, limits: readonly LimitEntry[]): void;
  controlDisabled(env: NodeJS.ProcessEnv): boolean;

  // addon/groups.cc
  /** The groups of a process with this environment, whose copies of libvgpu.so are in `libraryFolders`. */
  findPath(env: NodeJS.ProcessEnv, libraryFolders: readonly string[]): GroupPath;
  namedGroup(env: NodeJS.ProcessEnv, name: string): GroupFiles;
  userGroup(uid: number, installedFolder: string): GroupFiles;
  /** Null if there is no account of this name. */
  findUser(name: string): number | null;
  /** The account's name, or the number if there is none. */
  userName(uid: number): string;
  /** What follows the `@` in the ledgers' names of the container with this root folder. */
  containerSuffix(root: string): string;
  /** The NAME=VALUE entries that keep a child inside the groups and limits of this environment. */
  outerVariables(env: NodeJS.ProcessEnv): string[];
  /**
   * Readies the ledgers for a command with this environment, and makes the last one if it `isOwn`. Gives the value for
   * VGPU_ORIGIN. `limited` names a group whose limit the command must not lose, or is empty.
   */
  prepareLaunch(env: NodeJS.ProcessEnv, libraryFolders: readonly string[], isOwn: boolean, limited: string): string;
  makeFolder(group: GroupFiles): void;
  /** The names of a folder's first entries; none if it can't be read. */
  listFolder(folder: string, most: number): string[];

  // addon/ledger.cc
  /** A missing file reads as empty. Each of `cards` gets the limits that the group's next process will find there. */
  readLedger(group: GroupFiles, cards: readonly SizedCard[]): Ledger;
  /** The same for each group that `findPath` gives, and for that process. Null for one that it would not join. */
  readPath(env: NodeJS.ProcessEnv, libraryFolders: readonly string[], cards: readonly SizedCard[]): (Ledger | null)[];
  /** False if the ledger surely has no live process. */
  isBusy(ledger: string): boolean;
  /** Only a ledger's `parentLedger`, at a small part of the cost. */
  readParent(ledger: string): string;
  /** A run's ledger and record, by descriptors, since they may have been deleted. Either may be -1, or no such file. */
  readRun(ledger: number, record: number): Pick<Ledger, 'cards' | 'processes'> & { histories: History[] };

  // addon/control.cc
  /** These two read and replace the limits that `set-limit` gave. */
  getLimits(group: GroupFiles): LimitEntry[];
  setLimits(group: GroupFiles, limits: readonly LimitEntry[]): void;
  /** Keeps other changes of those limits out until the descriptor is closed. */
  lockLimits(group: GroupFiles): number;
  /** The same for any open file. False if it stayed locked for that long. */
  lockFile(descriptor: number, longestMs: number): boolean;
  /** With its record. With `sparesLimits`, only if `set-limit` has given it none. */
  removeIfIdle(ledger: string, sparesLimits: boolean): void;

  // addon/notices.cc
  machineFolder(env: NodeJS.ProcessEnv): string;
  /** Makes the folder if need be, and throws unless this user can publish a notice there. */
  tryMachineFolder(folder: string): void;
  /** By which notices name the group with this ledger. */
  groupId(ledger: string): string;
  /** The live ones, in no order; none if the folder can't be read. It removes the dead ones that this user may. */
  readNotices(folder: string): Notice[];
  /** The same, but only the id of a launcher's that still has the revision given for it. */
  rereadNotices(folder: string, revisions: Record<string, number>): (Notice | string)[];
  /** Given a function, it reads the notices before and after that, so that no call meanwhile makes the room too large. */
  readRoom(folder: string, cards: readonly Card[] | (() => readonly Card[])): { notices: Notice[]; rooms: CardRoom[] };

  // addon/pipes.cc
  /** Blocks until `inbox` can be read or one of `watched` has lost its reader. False if the time ran out. */
  waitForPipes(inbox: number, watched: readonly number[], longestMs: number): boolean;
  /** In a pipe, by either end. */
  unreadBytes(pipe: number): number;

  // addon/nvml_thread.cc
  /** Has this process killed when its parent ends, or at once if `pid` is its parent no longer. */
  endWithParent(pid: number): void;
  /** The last lines of the kernel's log that fit, by syslog(2). Null if this process may not read it. */
  kernelLogTail(mostBytes: number): string | null;
  /** Null if NVML has not answered in time, or is still stuck in an earlier call. */
  listCards(library: NvmlLibrary, timeoutMs: number, withProcesses?: boolean): Answer | null;
  canLoad(library: string): boolean;
  NvmlSession: new (library: NvmlLibrary, eventTypes: number) => NvmlSession;
}

// Settings

export interface MemoryLimit {
  form: 'none' | 'bytes' | 'percent';
  /** Bytes, or ten-thousandths of a percent. */
  amount: number;
  /** Its plain spelling, such as `1536MiB`. */
  text: string;
}

export type Priority = 'low' | 'normal' | 'high';

/** What one source says about one card. */
interface CardLimits {
  memory: MemoryLimit | null;
  /** A percentage, where 100 is no limit; null if unset. */
  compute: number | null;
  strict: boolean;
}

/** What an environment or a .conf file says about one card, or about all. */
export interface LimitEntry extends Omit<CardLimits, 'memory'> {
  /** An index or a UUID; null for the general limits. */
  card: number | string | null;
  /** As `parseMemory` gives it; null if unset. */
  memory: string | null;
  /** Only among the general limits, and only where it is set. */
  priority?: Priority;
}

export interface GroupFiles {
  /** `beside` is a ledger found beside the library, and `report` counts a run that has no limit of its own. */
  kind: 'path' | 'pod' | 'named' | 'beside' | 'all-users' | 'default' | 'user' | 'environment' | 'run' | 'report';
  /** Null where only a path names the group. */
  name: string | null;
  ledger: string;
  /** This user may not change its limits. */
  isLocked: boolean;
  /** Where `set-limit` saves, in the order of `enum saved_copy`. The newest counts. */
  savedConfs: (string | null)[];
  /** The vgpu.conf whose limits it takes. For a user: that user's file, and the one for each user. */
  installedConf: string | null;
  fallbackConf: string | null;
}

export interface GroupPath {
  /** Outermost first. A process joins those of kind `user` and `environment` only if they are needed. */
  groups: GroupFiles[];
  /** The folder of vgpu.conf. */
  installedFolder: string | null;
  /** Where the ledger of one more run goes. */
  childrenFolder: string;
}

export type SizedCard = Pick<Card, 'index' | 'uuid' | 'totalBytes'>;

// The ledger

export type LimitSource = 'set-limit' | 'vgpu.conf' | 'environment';

export type MemoryKind = 'linear' | 'managed' | 'pool' | 'virtual' | 'array' | 'graph' | 'vulkan' | 'overhead';

export interface Usage {
  /** Calls in flight included, so it may exceed the sum of the kinds. */
  usedBytes: number;
  kindBytes: Record<MemoryKind, number>;
}

export interface Refusal {
  /** Milliseconds since 1970. */
  timeMs: number;
  pid: number;
  kind: MemoryKind;
  requestedBytes: number;
  /** What the group whose limit it met held at the time. */
  usedBytes: number;
  /** That group and its limit. They are null, and there are no holders, where that was not recorded. */
  group: string | null;
  limitBytes: number | null;
  /** The group's largest processes at the time, four at most, and the count of all that held memory. */
  holders: Holder[];
  holderCount: number;
}

export interface Holder {
  pid: number;
  command: string;
  usedBytes: number;
}

/** The moment of highest use within a stretch of time. */
export interface HistoryStep extends Usage {
  /** The tightest limit then. Null if there was none, or if no process was using the card. */
  limitBytes: number | null;
  refusals: number;
  /** At any moment of the stretch. */
  wasPastLimit: boolean;
}

/** A run's use of one card over time, in at most 256 steps. */
export interface History {
  uuid: string;
  /** Milliseconds since 1970. */
  startMs: number;
  stepMs: number;
  pastLimitMs: number;
  steps: HistoryStep[];
}

/** What a ledger has counted on one card. */
export interface CardFigures extends Usage {
  uuid: string;
  /** The whole card's size; null until it is known. */
  cardBytes: number | null;
  /** The share of the card's time used in about the last second. By the pacer, or else by NVML; null if neither tells. */
  computeUsedPercent: number | null;
  /** How long the compute limit has held launches back, summed over threads. */
  computeHeldMs: number;
  /** Since the group was last idle. */
  peakBytes: number;
  /** Allocations that the limit refused. */
  refusals: number;
  /** The driver's own out-of-memory answers. */
  driverOutOfMemory: number;
  /** Repeated or wild frees. */
  badFrees: number;
  /** Processes that have ever used the card. */
  users: number;
  /** Newest first. */
  lastRefusals: Refusal[];
}

/** With the limits that are in force. */
export interface LedgerCard extends CardFigures, CardLimits {
  memorySource: LimitSource | null;
  computeSource: LimitSource | null;
}

/** A process's part of one card. */
export interface ProcessCard extends Usage {
  uuid: string;
  /** Its overhead is an estimate, because NVML does not show this process. */
  overheadEstimated: boolean;
}

export interface LedgerProcess {
  /** In the process's own PID namespace. */
  pid: number;
  /** By which NVML's lists know it, as seen from that namespace. Null unless that is certain. */
  nvmlPid: number | null;
  command: string;
  /** Milliseconds since 1970. */
  joinedMs: number;
  cards: ProcessCard[];
}

export interface Ledger {
  /** Of the group above it, by the path that its last process knew; empty if there is none. Nothing vouches for it. */
  parentLedger: string;
  /** On any card, by the ledger or by the files and variables that were read. */
  isLimited: boolean;
  /** The group's own; null if it has none. */
  priority: Priority | null;
  prioritySource: LimitSource | null;
  cards: LedgerCard[];
  /** The live ones. */
  processes: LedgerProcess[];
}

// Notices: see machine/notice.h. Ids are 16 hex digits. Only `uid` is vouched for; the rest is what the owner says.

interface NoticeHeader {
  id: string;
  uid: number;
  /** In the owner's PID namespace, which is given by the inode of /proc/PID/ns/pid. */
  pid: number;
  pidNamespace: number | null;
  /** Milliseconds since 1970, with a fraction. */
  arrivalMs: number;
}

export interface ProcessNotice extends NoticeHeader {
  kind: 'process';
  /** By which NVML's lists know it, once that is certain. */
  nvmlPid: number | null;
  /** Outermost first. */
  groups: string[];
  /** Those that it is inside, outermost first. They hold even if their launchers' notices have gone. */
  reserves: { group: string; size: MemoryLimit | null; cards: string[] }[];
  /**
   * The use is a lower bound. The lease is the most that it may hold without asking, its use included; it may be asking
   * for a larger one. `cap` is a reserve that is also its group's limit, so that the leases inside may overlap.
   */
  cards: {
    uuid: string;
    usedBytes: number;
    leaseBytes: number;
    askedBytes: number;
    /** While it is allocating: when it will give back what it has not used, and the figures that this would leave. */
    settling: { dueMs: number; usedBytes: number; leaseBytes: number } | null;
    cap: string | null;
    /** Of all processes' managed memory, at most `unlistedBytes` is on the card. */
    managedBytes: number;
    unlistedBytes: number;
  }[];
}

export interface LauncherNotice extends NoticeHeader {
  kind: 'launcher';
  /** False once the launcher has gone, and only its job keeps the notice live. */
  hasOwner: boolean;
  state: 'waiting' | 'running' | 'leaving';
  priority: Priority;
  isPreemptible: boolean;
  /** Of its run, which is also the id of its reserve. */
  group: string;
  /** Outermost first. */
  ancestors: { group: string; limit: MemoryLimit | null }[];
  /** On each card. */
  size: MemoryLimit | null;
  cardsWanted: number;
  /** The cards that it may take, where none stands for all; and those that it has. */
  allowed: string[];
  held: string[];
  startedMs: number | null;
  /** Raised at each change. */
  revision: number;
  /** It waits only to be told that the room on `held` is still there. */
  isClaiming: boolean;
  /** When `held` was set, and when it first reached the head of the queue. */
  heldMs: number | null;
  headMs: number | null;
  /** An ancestor's limit on one card, where that differs. */
  exceptions: { group: string; uuid: string; limit: MemoryLimit | null }[];
}

export type Notice = ProcessNotice | LauncherNotice;

/** A reserve that the shim keeps on one card. */
export interface KeptReserve {
  group: string;
  /** The reserve that this one is carved from. */
  enclosing: string | null;
  bytes: number;
  /** A lower bound, with the reserves inside it. */
  usedBytes: number;
}

export interface CardRoom {
  card: Card;
  /** The card's free memory, less what reserves and leases promise and have not used. Below zero if that is too much. */
  roomBytes: number;
  reserves: KeptReserve[];
}

// NVML

/** A whole card, by NVML's own figures. */
export interface Card {
  /** NVML's index, as `nvidia-smi` shows it. */
  index: number;
  uuid: string;
  name: string;
  /** Null where NVML has no memory figures, as with unified memory. */
  totalBytes: number | null;
  usedBytes: number | null;
  freeBytes: number | null;
}

export interface NvmlLibrary {
  /** Or a soname. */
  path: string;
  /** The machine that the simulator's library is to show. Empty for any other. */
  simulatorState: string;
}

/** A call that failed, in NVML's own words. */
export interface NvmlFailure {
  call: string;
  code: number;
  message: string;
}

/** What NVML says of the card at one index. Whatever it could not say is undefined. */
export interface Reading {
  index: number;
  uuid?: string;
  name?: string;
  /** These are read by `listCards` and by a session with no event types, in place of the card's health. */
  totalBytes?: number;
  usedBytes?: number;
  freeBytes?: number;
  /** The compute list, then the graphics list. A process that is in both has its whole figure in each. */
  processes?: { pid: number; usedBytes: number | null }[];
  /** Where there are processes: how busy the card is, and the last second's samples of those that were at work. */
  busyPercent?: number;
  samples?: { pid: number; busyPercent: number }[];
  /** The part of `usedBytes` that the driver keeps for itself, where it says. */
  driverBytes?: number;
  /** The event types that the card is registered for. */
  events?: number;
  /** An `nvmlDeviceGpuRecoveryAction_t`; 0 is none. */
  recoveryAction?: number;
  persistent?: boolean;
  energyMillijoules?: number;
  /** The volatile count of uncorrected ECC errors. */
  uncorrectedErrors?: number;
  /** As the kernel's log gives it: `0000:3b:00`. */
  busId?: string;
  failure?: NvmlFailure;
}

export interface NvmlEvent {
  uuid?: string;
  type: number;
  data: number;
}

/** An answer from NVML: what was had before any call failed. A timeout is not a failure. */
export interface Answer {
  readings: Reading[];
  events: NvmlEvent[];
  failure?: NvmlFailure;
}

/**
 * One initialisation of NVML, with one event set. Requests run in order, and may never end, on a thread that lasts until
 * `close` and does not keep the process alive.
 */
export interface NvmlSession {
  /** Opens every card, until `close`: NVML has no way to open only some. */
  open(): Promise<Answer>;
  /** Reads every card but those at the indices in `skip`, and registers any that is not registered yet. */
  inspect(skip: number[], withProcesses?: boolean): Promise<Answer>;
  /** Waits for one event, then takes those that are queued behind it, up to `most` in all. */
  wait(timeoutMs: number, most: number): Promise<Answer>;
  close(): Promise<Answer>;
  /** The NVML function that is running now, or ran last. */
  currentCall(): string;
}
