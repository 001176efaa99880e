// Holds every declaration in the shim's and the rtx workload's vulkan.h against Khronos's headers: constants, layouts and signatures.
import { execFileSync, spawnSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { packageRoot } from '../../lib/core/paths';
import { scratch, tools } from '../exec/fixtures';
import { needs } from './support';

const project = join(packageRoot, 'cuda-shim');
const root = join(project, 'src');
const sceneHeader = join(project, 'workloads', 'rtx', 'vulkan.h');
const headerPaths = [join(root, 'abi', 'vulkan.h'), join(root, 'abi', 'vulkan_queues.h'), sceneHeader];
const ours = headerPaths.map((path) => readFileSync(path, 'utf8')).join('');

/** What Debian 12's headers are too old for. */
const RECENT = /Frame_?Boundary|Latency_?Submission/i;

/** A program that prints each number that our headers rely on. */
function probe(theirs: boolean, old: boolean): string {
  const lines = [...ours.matchAll(/^ {2}(\w+) = /gm)].map(([, name]) => `SHOW("${name}", ${name});`);
  for (const [, body, type] of ours.matchAll(/^typedef (?:struct|union) \w+ \{\n(.*?)^\} (\w+);/gms)) {
    lines.push(`SHOW("${type}", sizeof(${type}));`, `SHOW("${type} alignment", _Alignof(${type}));`);
    for (const [, name, bits, alias] of body!.matchAll(/(\w+)(?:\[\w+\])*( : \d+)?;(?: \/\/ (\S+))?$/gm)) {
      const field = theirs && alias ? alias : name;
      if (name!.startsWith('unread')) continue;
      if (bits) lines.push(`BITS("${type}.${name}", ${type}, ${field});`);
      else lines.push(`FIELD("${type}.${name}", ${type}, ${field});`);
    }
  }
  // C allows a typedef to be repeated only with the very same type. Their enums are our uint32_t, as GCC sees them.
  const signatures = [...ours.matchAll(/^typedef (\w+) \(\*(PFN_\w+)\)(\([^;]*\));/gm)].map(
    ([, result, name, parameters]) =>
      `SHOW("${name}", __builtin_types_compatible_p(${name}, ${result} (*)${parameters}));`,
  );
  return `#include <stdio.h>
    #include <string.h>
    ${theirs ? '#include <vulkan/vulkan.h>\n#include <vulkan/vk_layer.h>' : `#include "${sceneHeader}"`}
    #define SHOW(name, value) printf(name " %lld\\n", (long long)(value))
    #define FIELD(name, T, f) SHOW(name, offsetof(T, f)), SHOW(name " size", sizeof(((T *)0)->f))
    #define BITS(name, T, f) { union { T t; unsigned w[sizeof(T) / 4]; } u = {0}; u.t.f--; \\
      for (unsigned i = 0; i < sizeof(T) / 4; i++) SHOW(name, u.w[i]); }
    int main(void) { ${[...lines, ...signatures].filter((line) => !(old && RECENT.test(line))).join('\n')} }`;
}

function numbers(theirs: boolean, headers: string, old: boolean): string[] {
  const program = join(scratch, 'probe');
  writeFileSync(`${program}.c`, probe(theirs, old));
  execFileSync('cc', ['-I', headers, '-o', program, `${program}.c`]);
  return execFileSync(program, { encoding: 'utf8' }).split('\n');
}

test.for(['/usr/include', join(tools, 'vulkan', 'include')])('our declarations agree with %s', (headers, t) => {
  needs(t, join(headers, 'vulkan', 'vk_layer.h'));
  const old = headers === '/usr/include';
  const declared = numbers(false, root, old);
  expect(declared).toEqual(expect.arrayContaining(['VkMemoryAllocateInfo.allocationSize 16', 'PFN_vkFreeMemory 1']));
  expect(declared.filter((line) => line.startsWith('PFN_'))).toHaveLength(ours.match(/\(\*PFN_/g)!.length);
  expect(declared).toEqual(numbers(true, headers, old));
});

test("our declarations agree with libglvnd's and EGL's", (t) => {
  needs(t, '/usr/include/glvnd/libeglabi.h');
  const header = readFileSync(join(root, 'abi', 'glvnd.h'), 'utf8');
  const constants = [...header.matchAll(/(\w+) = (\w+)/g)].map(([, name, value]) => `SAME(${name}, ${value});`);
  const input = `#include <stddef.h>
    #include "abi/glvnd.h"
    #include <glvnd/libeglabi.h>
    #include <glvnd/libglxabi.h>
    #define SAME(a, b) _Static_assert(a == b, #a)
    ${constants.join('\n')}
    SAME(offsetof(struct egl_imports, getProcAddress), offsetof(__EGLapiImports, getProcAddress));
    SAME(offsetof(struct glx_imports, getProcAddress), offsetof(__GLXapiImports, getProcAddress));
    SAME(offsetof(struct egl_exports, setEGLError), offsetof(__EGLapiExports, setEGLError));`;
  expect(constants).toContain('SAME(EGL_BAD_ALLOC, 0x3003);');
  expect(spawnSync('cc', ['-I', root, '-fsyntax-only', '-xc', '-'], { input, encoding: 'utf8' }).stderr).toBe('');
});
