// Turns our declarations into C expressions that must hold under the vendor's header. Whatever it can't read is an
// error, so nothing that is added to cuda-shim/src/abi goes unproved.
import type { TableLine } from '../support';

/** C to put after the vendor's header, and the expressions that must then be true. */
export interface Claims {
  prelude: string;
  claims: string[];
}

/** Splits at the semicolons that are outside all braces. */
function statements(text: string): string[] {
  const found = [''];
  let depth = 0;
  for (const character of text) {
    depth += Number(character === '{') - Number(character === '}');
    if (character === ';' && depth === 0) found.push('');
    else found[found.length - 1] += character;
  }
  return found.map((statement) => statement.trim().replace(/\s+/g, ' ')).filter(Boolean);
}

const same = (a: string, b: string) => `__builtin_types_compatible_p(${a}, ${b})`;

function fieldClaims(type: string, body: string, path = ''): string[] {
  return statements(body).flatMap((statement) => {
    const nested = /^(?:struct|union) \{(.*)\} (\w+)$/.exec(statement);
    const plain = /^([\w *]+?)\b(\w+)((?:\[\w+\])*)$/.exec(statement);
    if (!nested && !plain) throw new Error(`can't read this field of ${type}: ${statement}`);
    const name = path + (nested ?? plain)![2];
    const [theirs, ours] = [type, `our_${type}`].map((struct) => `((${struct} *)0)->${name}`);
    return [
      `offsetof(${type}, ${name}) == offsetof(our_${type}, ${name})`,
      `sizeof(${theirs}) == sizeof(${ours})`,
      ...(nested ? fieldClaims(type, nested[1]!, `${name}.`) : [same(`__typeof__(${theirs})`, plain![1]! + plain![3])]),
    ];
  });
}

/** Our header is compiled beside the vendor's, with `our_` before each name that it declares. */
export function headerClaims(header: string): Claims {
  const names = [...header.matchAll(/^#define (\w+)/gm)].map(([, name]) => name!);
  const claims = names.map((name) => `(long long)(${name}) == (long long)(our_${name})`);

  for (const statement of statements(header.replace(/^#.*/gm, ''))) {
    const [, kind, body = '', name] =
      /^typedef (?:(enum|struct|union) \{(.*)\} |[\w *]+?)\b(\w+)$/.exec(statement) ?? [];
    if (!name) throw new Error(`can't read this declaration: ${statement}`);
    names.push(name);
    if (!kind) {
      claims.push(same(name, `our_${name}`));
      continue;
    }
    claims.push(`sizeof(${name}) == sizeof(our_${name})`, `_Alignof(${name}) == _Alignof(our_${name})`);
    if (kind !== 'enum') claims.push(...fieldClaims(name, body));
    for (const constant of kind === 'enum' ? body.match(/(?<=^ ?|, )\w+/g)! : []) {
      names.push(constant);
      claims.push(`(long long)${constant} == (long long)our_${constant}`);
    }
  }
  const declared = new Set(names);
  const renamed = header
    .replace('#pragma once', '')
    .replace(/\w+/g, (word) => (declared.has(word) ? `our_${word}` : word));
  return { prelude: renamed, claims };
}

/** A table line is compiled with the vendor's own types, which `headerClaims` shows to be ours. */
export function tableClaims(lines: TableLine[], result: string): Claims {
  return {
    // The headers turn old names into macros for newer exports.
    prelude: lines.map(({ name }) => `#undef ${name}\n`).join(''),
    claims: lines.map(({ name, parameters }) =>
      same(`__typeof__(${name})`, `${result} ${parameters.replace(/\s+/g, ' ')}`),
    ),
  };
}
