import type { LimitEntry } from '../limits/types';
import { toVariables } from '../limits/values';

export const NEW_CONF = `# The GPU limits of all that loads the libvgpu.so beside this file, as KEY=VALUE. The environment cannot raise them.
# CUDA_DEVICE_MEMORY_LIMIT is the memory on each card (8GiB, 50%), CUDA_DEVICE_SM_LIMIT the percentage of its time.
`;

/**
 * A .conf file's text with these limits set, and all else kept. Of two lines with one key the later counts, so new
 * lines go at the end; the plain ones that they replace are dropped.
 */
export function withLimits(text: string, limits: LimitEntry): string {
  let result: string = text;
  for (const [key, value] of Object.entries(toVariables([limits]))) {
    result = result.replace(new RegExp(`^${key}=[^\\s#]*(\\r?\\n|$(?![^]))`, 'gm'), '');
    result += `${/[^\n]$/.test(result) ? '\n' : ''}${key}=${value}\n`;
  }
  return result;
}
