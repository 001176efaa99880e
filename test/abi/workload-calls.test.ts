// The workloads' table of driver calls, beside NVIDIA's own headers.
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { vendorHeaders } from '../support';

const project = join(packageRoot, 'cuda-shim');

/** Compiles a check of each call in `table`, and returns the compiler's errors. */
function mismatches(table: string): string {
  const input = `#include "workloads/common/driver.h"
    #define SAME(result, name, parameters) _Static_assert(__builtin_types_compatible_p(__typeof__(name), result parameters), #name);
    #define CUDA_CALL(...) SAME(CUresult, __VA_ARGS__)
    #define NVML_CALL(...) SAME(nvmlReturn_t, __VA_ARGS__)
    ${table}\n`;
  const flags = ['-fsyntax-only', '-w', '-DVENDOR_HEADERS', '-isystem', vendorHeaders];
  const includes = ['-I', project, '-I', join(project, 'src')];
  return spawnSync('cc', [...flags, ...includes, '-x', 'c', '-'], { input, encoding: 'utf8' }).stderr;
}

test('each call that a workload makes has the vendor’s signature', (t) => {
  t.skip(!existsSync(join(vendorHeaders, 'cuda.h')), `${vendorHeaders} has no cuda.h`);
  expect(mismatches('#include "workloads/common/calls.def"')).toBe('');
  expect(mismatches('CUDA_CALL(cuMemFree_v2, (int))')).toContain('static assertion failed');
});
