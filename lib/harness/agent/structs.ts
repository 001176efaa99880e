// The parts of cuda.h that the probe and the tests pass to the driver. test/abi proves each number against the header.

export const CU = {
  CUDA_ERROR_INVALID_VALUE: 1,
  CUDA_ERROR_UNKNOWN: 999,
  CU_AD_FORMAT_UNSIGNED_INT8: 1,
  CU_DEVICE_ATTRIBUTE_INTEGRATED: 18,
  CU_DEVICE_ATTRIBUTE_MPS_ENABLED: 133,
  CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT: 2,
  CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: 5,
  CU_MODULE_LAZY_LOADING: 2,
  CU_POINTER_ATTRIBUTE_MAPPING_SIZE: 18,
  CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR: 19,
  CU_AD_FORMAT_FLOAT: 0x20,
  CUDA_ARRAY3D_LAYERED: 1,
  CUDA_ARRAY3D_CUBEMAP: 4,
  CUDA_ARRAY3D_SPARSE: 0x40,
  CUDA_ARRAY3D_DEFERRED_MAPPING: 0x80,
  CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH: 1,
  CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD: 2,
  CU_DEV_RESOURCE_TYPE_SM: 1,
  CU_GREEN_CTX_DEFAULT_STREAM: 1,
  CU_MEM_CREATE_USAGE_TILE_POOL: 1,
  CU_MEM_OPERATION_TYPE_MAP: 1,
  CU_MEM_OPERATION_TYPE_UNMAP: 2,
  CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD: 1,
  CU_GRAPH_NODE_TYPE_MEM_ALLOC: 10,
  CU_MEM_ALLOCATION_TYPE_PINNED: 1,
  CU_MEM_ATTACH_GLOBAL: 1,
  CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR: 1,
  CU_MEM_LOCATION_TYPE_DEVICE: 1,
  CU_MEM_LOCATION_TYPE_HOST_NUMA: 3,
  CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: 4,
  CU_STREAM_CAPTURE_MODE_GLOBAL: 0,
  CU_STREAM_CAPTURE_MODE_THREAD_LOCAL: 1,
  CU_STREAM_CAPTURE_MODE_RELAXED: 2,
  CU_STREAM_NON_BLOCKING: 1,
} as const;

/** Each struct's size, and the offset and size of the fields that are used. */
export const STRUCTS = {
  CUmemAllocationProp: [
    32,
    {
      type: [0, 4],
      requestedHandleTypes: [4, 4],
      'allocFlags.usage': [26, 2],
      'location.type': [8, 4],
      'location.id': [12, 4],
    },
  ],
  CUmemPoolProps: [88, { allocType: [0, 4], 'location.type': [8, 4], 'location.id': [12, 4] }],
  CUDA_ARRAY_DESCRIPTOR: [24, { Width: [0, 8], Height: [8, 8], Format: [16, 4], NumChannels: [20, 4] }],
  CUDA_ARRAY3D_DESCRIPTOR: [
    40,
    { Width: [0, 8], Height: [8, 8], Depth: [16, 8], Format: [24, 4], NumChannels: [28, 4], Flags: [32, 4] },
  ],
  CUDA_MEM_ALLOC_NODE_PARAMS: [120, { poolProps: [0, 88], bytesize: [104, 8], dptr: [112, 8] }],
  CUDA_GRAPH_INSTANTIATE_PARAMS: [32, { flags: [0, 8] }],
  CUarrayMapInfo: [
    96,
    { 'resource.array': [8, 8], memOperationType: [56, 4], 'memHandle.memHandle': [64, 8], deviceBitMask: [80, 4] },
  ],
  CUDA_ARRAY_MEMORY_REQUIREMENTS: [32, { size: [0, 8], alignment: [8, 8] }],
  CUcheckpointLockArgs: [64, { timeoutMs: [0, 4] }],
  CUdevResource: [144, {}],
  CUgraphNodeParams: [256, { type: [0, 4], alloc: [16, 120] }],
  CUDA_EXTERNAL_MEMORY_HANDLE_DESC: [104, { type: [0, 4], 'handle.fd': [8, 4], size: [24, 8] }],
  CUDA_EXTERNAL_MEMORY_BUFFER_DESC: [88, { size: [8, 8] }],
} as const;

type Name = keyof typeof STRUCTS;
type Field<N extends Name> = keyof (typeof STRUCTS)[N][1] & string;

/** The bytes of one field. */
export function field<N extends Name>(name: N, struct: Buffer, key: Field<N>): Buffer {
  const [offset, size] = (STRUCTS[name][1] as Record<Field<N>, readonly [number, number]>)[key];
  return struct.subarray(offset, offset + size);
}

/** The C string at the start of a buffer. */
export const textOf = (bytes: Buffer): string => bytes.toString('utf8', 0, bytes.indexOf(0));

/** Consecutive 64-bit values. */
export function words(...values: (number | bigint)[]): Buffer {
  return Buffer.from(BigUint64Array.from(values, BigInt).buffer);
}

export function pack<N extends Name>(name: N, values: Partial<Record<Field<N>, number | bigint | Buffer>>): Buffer {
  const struct = Buffer.alloc(STRUCTS[name][0]);
  for (const [key, value] of Object.entries(values) as [Field<N>, number | bigint | Buffer][]) {
    (Buffer.isBuffer(value) ? value : words(value)).copy(field(name, struct, key));
  }
  return struct;
}
