#!/bin/sh
# Slurm's TaskProlog: holds a job to the memory of the shards that it asked for (docs/slurm.md).
# Slurm applies each `export` line that this prints to the task.
MIB_PER_SHARD=1000
LIBRARY=/opt/vgpu/libvgpu.so

[ "${SLURM_SHARDS_ON_NODE:-0}" -gt 0 ] || exit 0
group=slurm-$SLURM_JOB_ID
# A step inherits all this from the batch script, and so shares the whole job's limit.
[ "${VGPU_GROUP:-}" != "$group" ] || exit 0

case ":${LD_PRELOAD:-}:" in
  *":$LIBRARY:"*) ;;
  *) echo "export LD_PRELOAD=${LD_PRELOAD:+$LD_PRELOAD:}$LIBRARY" ;;
esac
echo "export VGPU_GROUP=$group"
echo "export CUDA_DEVICE_MEMORY_LIMIT=$((SLURM_SHARDS_ON_NODE * MIB_PER_SHARD))MiB"
