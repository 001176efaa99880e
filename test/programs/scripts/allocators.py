"""Every way to get a card's memory from cuda.bindings and cuda.core.

Each entry returns take(size), which returns a function that gives the memory back to the card.
"""

from driver import cu, must

DEVICE = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
PINNED = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
ROW = 16384  # bytes; a multiple of any pitch


def linear(allocate):
    def take(size):
        address = allocate(size)
        return lambda: must(cu.cuMemFree(address))

    return lambda: take


def on_card(properties):
    properties.location.type = DEVICE
    properties.location.id = 0
    return properties


def stream_ordered(allocate):
    def take(size):
        address = must(allocate(size))
        return lambda: (must(cu.cuMemFreeAsync(address, 0)), must(cu.cuStreamSynchronize(0)))

    return take


def own_pool():
    properties = on_card(cu.CUmemPoolProps())
    properties.allocType = PINNED
    pool = must(cu.cuMemPoolCreate(properties))
    return stream_ordered(lambda size: cu.cuMemAllocFromPoolAsync(size, pool, 0))


def virtual(size):
    properties = on_card(cu.CUmemAllocationProp())
    properties.type = PINNED
    handle = must(cu.cuMemCreate(size, properties, 0))
    address = must(cu.cuMemAddressReserve(size, 0, 0, 0))
    must(cu.cuMemMap(address, size, 0, handle, 0))
    must(cu.cuMemRelease(handle))  # the mapping keeps the memory
    return lambda: (must(cu.cuMemUnmap(address, size)), must(cu.cuMemAddressFree(address, size)))


def shape(descriptor, size):
    descriptor.Format = cu.CUarray_format.CU_AD_FORMAT_UNSIGNED_INT8
    descriptor.NumChannels = 1
    descriptor.Width, descriptor.Height = ROW, size // ROW
    return descriptor


def array(size):
    made = must(cu.cuArrayCreate(shape(cu.CUDA_ARRAY_DESCRIPTOR(), size)))
    return lambda: must(cu.cuArrayDestroy(made))


def mipmapped(size):
    made = must(cu.cuMipmappedArrayCreate(shape(cu.CUDA_ARRAY3D_DESCRIPTOR(), size), 1))
    return lambda: must(cu.cuMipmappedArrayDestroy(made))


def graph(size):
    made = must(cu.cuGraphCreate(0))
    node = cu.CUDA_MEM_ALLOC_NODE_PARAMS()
    on_card(node.poolProps).allocType = PINNED
    node.bytesize = size
    must(cu.cuGraphAddMemAllocNode(made, None, 0, node))
    executable = must(cu.cuGraphInstantiate(made, 0))
    must(cu.cuGraphLaunch(executable, 0))

    def give():
        must(cu.cuMemFree(node.dptr))
        must(cu.cuGraphExecDestroy(executable))
        must(cu.cuGraphDestroy(made))
        must(cu.cuDeviceGraphMemTrim(0))

    return give


def core():
    import cuda.core

    device = cuda.core.Device()
    device.set_current()
    return cuda.core, device, device.create_stream()


def core_pool(resource_of):
    def make():
        library, device, stream = core()
        resource = resource_of(library, device)

        def take(size):
            buffer = resource.allocate(size, stream)
            return lambda: (buffer.close(), stream.sync())

        return take

    return make


def core_virtual():
    library, device, _ = core()
    resource = library.VirtualMemoryResource(device, library.VirtualMemoryResourceOptions())
    return lambda size: resource.allocate(size).close


def core_graph():
    library, device, stream = core()
    resource = library.GraphMemoryResource(device)

    def take(size):
        builder = device.create_graph_builder().begin_building()
        buffer = resource.allocate(size, builder)
        made = builder.end_building().complete()
        made.launch(stream)
        return lambda: (buffer.close(stream), stream.sync(), made.close(), builder.close(), resource.trim())

    return take


ALLOCATORS = {
    "cuMemAlloc": linear(lambda size: must(cu.cuMemAlloc(size))),
    "cuMemAllocPitch": linear(lambda size: must(cu.cuMemAllocPitch(ROW, size // ROW, 4))[0]),
    "cuMemAllocManaged": linear(
        lambda size: must(cu.cuMemAllocManaged(size, cu.CUmemAttach_flags.CU_MEM_ATTACH_GLOBAL))
    ),
    "cuMemAllocAsync": lambda: stream_ordered(lambda size: cu.cuMemAllocAsync(size, 0)),
    "cuMemAllocFromPoolAsync": own_pool,
    "cuMemCreate": lambda: virtual,
    "cuArrayCreate": lambda: array,
    "cuMipmappedArrayCreate": lambda: mipmapped,
    "cuGraphAddMemAllocNode": lambda: graph,
    "Device.memory_resource": core_pool(lambda _, device: device.memory_resource),
    "DeviceMemoryResource": core_pool(
        lambda library, device: library.DeviceMemoryResource(device, library.DeviceMemoryResourceOptions())
    ),
    "PinnedMemoryResource": core_pool(lambda library, _: library.PinnedMemoryResource()),
    "VirtualMemoryResource": core_virtual,
    "GraphMemoryResource": core_graph,
}
