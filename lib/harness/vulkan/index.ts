export { type SoftwareVulkan, softwareVulkan } from './software';
export {
  listVulkanDevices,
  parseRtxEvent,
  probeVulkan,
  type RtxCost,
  type RtxDevice,
  type RtxEvent,
  type RtxMode,
  type RtxNote,
  type RtxOptions,
  type RtxProgress,
  type RtxReport,
  type RtxResult,
  type RtxRunOptions,
  rtxArguments,
  runRtx,
} from './workload';
