// Proves cuda-shim/src/abi against NVIDIA's own headers: sizes, offsets, types, constants and signatures.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, type TestContext, test } from 'vitest';
import { abiSource, CU, callTable, exportsOf, realDriverDir, STRUCTS } from '../support';
import { type Claims, headerClaims, tableClaims } from './claims';
import { compile } from './vendor';

/** The compiler's errors; none if every claim holds. */
function disprove(t: TestContext, api: string, { prelude, claims }: Claims): string[] {
  expect(claims.length).toBeGreaterThan(0);
  const assertions = claims.map((claim) => `_Static_assert(${claim}, "${claim}");`);
  const { status, stderr, error } = compile(t, api, [prelude, ...assertions].join('\n'), '-fsyntax-only');
  return status === 0 ? [] : (stderr?.match(/error.*/g) ?? [`${error ?? stderr}`]);
}

describe.for([
  ['cuda', 'CUresult'],
  ['nvml', 'nvmlReturn_t'],
] as const)('%s', ([api, result]) => {
  test('our types and constants are the vendor’s', (t) => {
    expect(disprove(t, api, headerClaims(abiSource(`${api}.h`)))).toEqual([]);
  });

  test('each line of the table has the vendor’s signature', (t) => {
    const lines = callTable().filter((line) => line.api === api);
    expect(disprove(t, api, tableClaims(lines, result))).toEqual([]);
  });
});

test('NVIDIA’s libcuda.so.1 exports each name in the table', (t) => {
  const library = join(realDriverDir, 'libcuda.so.1');
  t.skip(!existsSync(library), `${realDriverDir} has no libcuda.so.1`);
  const exported = exportsOf(library);
  expect(callTable().filter(({ api, name }) => api === 'cuda' && !exported.has(name))).toEqual([]);
});

test('the structs and constants that the scenarios pass are the vendor’s', (t) => {
  const constants = Object.entries(CU).map(([name, value]) => `${name} == ${value}`);
  const layouts = Object.entries(STRUCTS).flatMap(([type, [size, fields]]) => [
    `sizeof(${type}) == ${size}`,
    ...Object.entries(fields).map(
      ([name, [offset, bytes]]) =>
        `offsetof(${type}, ${name}) == ${offset} && sizeof(((${type} *)0)->${name}) == ${bytes}`,
    ),
  ]);
  expect(disprove(t, 'cuda', { prelude: '', claims: [...constants, ...layouts] })).toEqual([]);
});

describe('the proof fails for', () => {
  test.for([
    ['a wrong constant', 'typedef enum { CUDA_SUCCESS = 0, CUDA_ERROR_OUT_OF_MEMORY = 3 } CUresult;'],
    ['a wrong macro', '#define CUDA_ARRAY3D_SPARSE 0x20'],
    ['a wrong scalar', 'typedef unsigned int CUdeviceptr;'],
    ['swapped fields', 'typedef struct { int id; CUmemLocationType type; } CUmemLocation;'],
    ['a field of another type', 'typedef struct { CUmemLocationType type; float id; } CUmemLocation;'],
    ['a missing field', 'typedef struct { size_t size; size_t alignment; } CUDA_ARRAY_MEMORY_REQUIREMENTS;'],
  ] as const)('%s', ([, header], t) => {
    expect(disprove(t, 'cuda', headerClaims(header)).join()).toMatch(/static.assert/i);
  });

  test('an old export with the new one’s signature', (t) => {
    const line = { api: 'cuda', hooked: true, name: 'cuMemAlloc', parameters: '(CUdeviceptr *, size_t)' } as const;
    expect(disprove(t, 'cuda', tableClaims([line], 'CUresult')).join()).toMatch(/static.assert/i);
  });

  test('a declaration that it can’t read', () => {
    expect(() => headerClaims('typedef void (*CUhostFn)(void *);')).toThrow(/can't read/);
  });
});
