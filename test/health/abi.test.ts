// The addon's and the watcher's own declarations of NVML agree with NVIDIA's header. What they share with the shim is
// proved in test/abi.
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { NVML_NO_PERMISSION } from '../../lib/core/cards';
import { packageRoot } from '../../lib/core/paths';
import * as ours from '../../lib/monitor/health/nvml';
import { vendorHeaders } from '../support';

const layout = (mine: string, theirs: string, fields: Record<string, string>) => [
  [`sizeof(${mine})`, `sizeof(${theirs})`],
  ...Object.entries(fields).map(([a, b]) => [`offsetof(${mine}, ${a})`, `offsetof(${theirs}, ${b})`]),
];
const equal = [
  ['ECC_UNCORRECTED', 'NVML_MEMORY_ERROR_TYPE_UNCORRECTED'],
  ['ECC_VOLATILE', 'NVML_VOLATILE_ECC'],
  ...layout('PciInfo', 'nvmlPciInfo_t', { domain: 'domain', bus: 'bus', device: 'device' }),
  ['FIELD_RECOVERY_ACTION', 'NVML_FI_DEV_GET_GPU_RECOVERY_ACTION'],
  ['TEXT_BYTES', 'NVML_DEVICE_UUID_V2_BUFFER_SIZE'],
  ['TEXT_BYTES', 'NVML_DEVICE_NAME_V2_BUFFER_SIZE'],
  ['NOT_AVAILABLE', 'NVML_VALUE_NOT_AVAILABLE'],
  ...layout('EventData', 'nvmlEventData_t', { device: 'device', type: 'eventType', data: 'eventData' }),
  ...layout('FieldValue', 'nvmlFieldValue_t', { field: 'fieldId', result: 'nvmlReturn', value: 'value' }),
  [NVML_NO_PERMISSION, 'NVML_ERROR_NO_PERMISSION'],
  [ours.NVML_DRIVER_NOT_LOADED, 'NVML_ERROR_DRIVER_NOT_LOADED'],
  [ours.NVML_LIBRARY_NOT_FOUND, 'NVML_ERROR_LIBRARY_NOT_FOUND'],
  [ours.NVML_GPU_IS_LOST, 'NVML_ERROR_GPU_IS_LOST'],
  [ours.NVML_RESET_REQUIRED, 'NVML_ERROR_RESET_REQUIRED'],
  [ours.EVENT_ECC_CORRECTED, 'nvmlEventTypeSingleBitEccError'],
  [ours.EVENT_ECC_UNCORRECTED, 'nvmlEventTypeDoubleBitEccError'],
  [ours.EVENT_XID, 'nvmlEventTypeXidCriticalError'],
  [ours.EVENT_RECOVERY_ACTION, 'nvmlEventTypeGpuRecoveryAction'],
];

test.skipIf(!existsSync(join(vendorHeaders, 'nvml.h')))('constants and layouts are those of nvml.h', () => {
  const input = [
    '#include <cstddef>\n#include <nvml.h>\n#include "addon/nvml_abi.h"\nusing namespace nvml_abi;',
    ...equal.map(([a, b]) => `static_assert(long(${a}) == long(${b}), "${b}");`),
  ].join('\n');
  const flags = ['-fsyntax-only', '-I', vendorHeaders, '-I', packageRoot, '-x', 'c++', '-'];
  expect(spawnSync('c++', flags, { input, encoding: 'utf8' })).toMatchObject({ status: 0, stderr: '' });
});
