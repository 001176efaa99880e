import { createReadStream } from 'node:fs';
import { constants } from 'node:os';
import { plural } from '../../core/text';
import { describeEnding, type Ending } from '../../harness';

export const outcomes = [
  'clean',
  'quota-refusal',
  'driver-out-of-memory',
  'heap-corruption',
  'segfault',
  'hang',
  'other',
] as const;

/** How a run ended. `other` is a failure with no sign of any known cause. */
export type Outcome = (typeof outcomes)[number];

/** What the shim counted during a run. */
interface Counts {
  refusals: number;
  driverOutOfMemory: number;
}

const SIGNS = {
  // The words of glibc as it aborts, and of a shell or Python that saw a segfault. They count even under status 0,
  // which a pipeline or a careless launcher gives.
  heapAbort:
    /double free or corruption \(|corrupted (?:size vs\. prev_size|double-linked list)|(?:free|malloc|realloc|munmap_chunk|malloc_consolidate|mremap_chunk)\(\): (?:invalid|double free|corrupted|unaligned|memory corruption|(?:un|mis)\w+ |(?:small|large)bin |too many chunks)|Fatal glibc error: malloc|malloc\.c:\d+: \w+: Assertion/,
  segfaultReport:
    /^Segmentation fault(?: \(core dumped\))?\s*$|: +\d+ Segmentation fault|Fatal Python error: Segmentation fault/m,
  // Words that explain a failure, but don't prove one.
  heapWords: /double free or corruption|heap corruption|AddressSanitizer: (?:heap-|attempting double-free)/i,
  segfaultWords: /Segmentation fault|SIGSEGV|\bsignal 11\b|exit ?code ?:? +-11\b/i,
  outOfMemory:
    /CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|ERROR_OUT_OF_DEVICE_MEMORY|OutOfDeviceMemory|OPTIX_ERROR_DEVICE_OUT_OF_MEMORY|CUBLAS_STATUS_ALLOC_FAILED|(?:CUDA|GPU)[^\n]{0,80}out of memory|out of (?:GPU|device) memory|OutOfMemoryError: Out of memory allocating|RESOURCE_EXHAUSTED: Out of memory|PxgCudaDeviceMemoryAllocator fail(?:ed)? to allocate/i,
} as const;

/** For each sign in a log, the first line that shows it. */
type Signs = Partial<Record<keyof typeof SIGNS, string>>;

const LINE_CHARACTERS = 300;

/** These are in one arm's logs only, so they must not count as the program's own words. */
const SHIM_LINE = /^vgpu: .*\n/gm;

function lineAround(text: string, index: number): string {
  const before = text
    .slice(Math.max(0, index - LINE_CHARACTERS / 2), index)
    .split(/[\r\n]/)
    .at(-1);
  return `${before}${text.slice(index, index + LINE_CHARACTERS / 2).split(/[\r\n]/)[0]}`.trim();
}

/** Reads the first `bytes` of a log of any size, with lines of any length, in constant memory. */
export async function findSigns(log: string, bytes: number = Infinity): Promise<Signs> {
  const signs: Signs = {};
  let overlap = '';
  for await (const chunk of createReadStream(log, {
    encoding: 'utf8',
    end: Math.max(bytes - 1, 0),
    highWaterMark: 1 << 20,
  })) {
    const text: string = (overlap + chunk).replace(SHIM_LINE, '');
    for (const [name, pattern] of Object.entries(SIGNS) as [keyof Signs, RegExp][]) {
      const index = signs[name] === undefined ? text.search(pattern) : -1;
      if (index >= 0) signs[name] = lineAround(text, index);
    }
    overlap = text.slice(-LINE_CHARACTERS);
  }
  return signs;
}

/** A cause comes before its effects: a rank that aborts leaves the others hanging, and a refusal may end in a segfault. */
export function classify(ending: Ending, signs: Signs, counts: Counts | null): { outcome: Outcome; evidence: string } {
  const end = `it ${describeEnding(ending)}`;
  if (ending.status === 0 && !signs.heapAbort && !signs.segfaultReport) return { outcome: 'clean', evidence: end };

  const quoted = (line: string | undefined): string | undefined => line && `"${line}"; ${end}`;
  const counted = (count: number | undefined, what: string): string | undefined =>
    count ? `${what} ${plural(count, 'allocation')}; ${end}` : undefined;
  const bySegfault = ending.signal === 'SIGSEGV' || ending.status === 128 + constants.signals.SIGSEGV;
  const causes: [Outcome, string | undefined][] = [
    ['heap-corruption', quoted(signs.heapAbort ?? signs.heapWords)],
    ['quota-refusal', counted(counts?.refusals, 'the limit refused')],
    ['driver-out-of-memory', counted(counts?.driverOutOfMemory, 'the driver refused') ?? quoted(signs.outOfMemory)],
    ['segfault', bySegfault ? end : quoted(signs.segfaultReport ?? signs.segfaultWords)],
    ['hang', ending.hung ? end : undefined],
  ];
  const [outcome = 'other', evidence = end] = causes.find(([, found]) => found) ?? [];
  return { outcome, evidence };
}
