/* A pretend libnvidia-ml.so.1 for the devices of device.h. NVIDIA's own header gives it its types.

   DRIVER holds words that change it:
     no-gpm, no-history   an older GPU
     container            it lists the pids of another namespace
     stranger             it lists pid 1 too
     535                  its _v3 list of processes has larger entries
     mps                  it lists the processes as clients of a server, whose pid is in the file "server"
     mig                  the GPUs are split, and each device is an instance beside one that is always busy
     half-instance        such an instance has half of its GPU instance
     mismatch             it does not start
     lost, hang, crash    what happens from the fourth reading on */

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "device.h"

struct nvmlGpmSample_st {
    int64_t time, busy;
};

static struct device *devices;

static int is(const char *word) { return getenv("DRIVER") && strstr(getenv("DRIVER"), word); }

/* A handle is a GPU's index, with one of these for its MIG instances. Those leave the first place empty. */
enum { WHOLE = 0x10, NEIGHBOUR = 0x20, INSTANCE = 0x30 };

static int index_of(nvmlDevice_t device) { return (uintptr_t)device & 0xf; }

static int part_of(nvmlDevice_t device) { return (uintptr_t)device & 0xf0; }

static int is_lost(void) {
    static int readings;
    if (++readings < 4) return 0;
    while (is("hang")) pause();
    if (is("crash")) abort();
    return is("lost");
}

static struct nvmlGpmSample_st sample(nvmlDevice_t device) {
    return (struct nvmlGpmSample_st){now(), advance(&devices[index_of(device)], 0)};
}

static double percent(struct nvmlGpmSample_st from, struct nvmlGpmSample_st to) {
    return 100.0 * (to.busy - from.busy) / (to.time - from.time);
}

/* Real counters are about one reading old. */
static struct nvmlGpmSample_st counters(nvmlDevice_t device) {
    static struct nvmlGpmSample_st last[DEVICES];
    struct nvmlGpmSample_st old = last[index_of(device)], new = last[index_of(device)] = sample(device);
    return old.time ? old : (struct nvmlGpmSample_st){new.time - 125000000, new.busy};
}

/* The utilisation in the last whole period of at least 1/6 s, stamped with its end. */
static nvmlSample_t last_period(nvmlDevice_t device) {
    static struct nvmlGpmSample_st starts[DEVICES];
    static nvmlSample_t periods[DEVICES];
    struct nvmlGpmSample_st end = sample(device), *start = &starts[index_of(device)];
    nvmlSample_t *period = &periods[index_of(device)];
    if (end.time - start->time >= 1000000000 / 6) {
        period->timeStamp = time_on(CLOCK_REALTIME) / 1000;
        period->sampleValue.uiVal = percent(*start, end) + 0.5;
        *start = end;
    }
    return *period;
}

const char *nvmlErrorString(nvmlReturn_t code) {
    if (code == NVML_ERROR_LIB_RM_VERSION_MISMATCH) return "Driver/library version mismatch";
    return code == NVML_ERROR_GPU_IS_LOST ? "GPU is lost" : "Not Supported";
}

nvmlReturn_t nvmlInit_v2(void) {
    devices = map_devices();
    return is("mismatch") ? NVML_ERROR_LIB_RM_VERSION_MISMATCH : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    *count = DEVICES;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    *device = (nvmlDevice_t)(uintptr_t)(WHOLE | index);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    if (length < NVML_DEVICE_UUID_V2_BUFFER_SIZE) return NVML_ERROR_INSUFFICIENT_SIZE;
    const char *kind = part_of(device) == WHOLE ? "GPU" : "MIG";
    sprintf(uuid, "%s-%d0%s", kind, index_of(device), part_of(device) == NEIGHBOUR ? "decade" : "c0ffee");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    if (length < NVML_DEVICE_NAME_V2_BUFFER_SIZE) return NVML_ERROR_INSUFFICIENT_SIZE;
    strcpy(name, "Pretend 100");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
    *minor = index_of(device);
    return part_of(device) == WHOLE ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    *current = *pending = NVML_DEVICE_MIG_ENABLE;
    return is("mig") ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    *count = is("mig") ? 7 : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *instance) {
    *instance = (nvmlDevice_t)(uintptr_t)((index == 1 ? NEIGHBOUR : INSTANCE) | index_of(device));
    return index == 1 || index == 2 ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id) {
    *id = part_of(device);
    return *id == WHOLE ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t device, nvmlDeviceAttributes_t *attributes) {
    attributes->gpuInstanceSliceCount = 2;
    attributes->computeInstanceSliceCount = is("half-instance") ? 1 : 2;
    return part_of(device) == WHOLE ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

/* Lists the processes that are MPS `clients`, or else those with a context, in entries of `size` bytes. */
static nvmlReturn_t list(nvmlDevice_t handle, int clients, unsigned *count, void *entries, size_t size) {
    struct device *device = &devices[index_of(handle)];
    unsigned pids[CONTEXTS + 2], found = 0;
    if (is("mig") && part_of(handle) == WHOLE) return NVML_ERROR_NO_PERMISSION;
    if (*count < CONTEXTS + 2) return NVML_ERROR_INSUFFICIENT_SIZE;
    if (clients == is("mps")) {
        if (is("stranger") || part_of(handle) == NEIGHBOUR) pids[found++] = 1;
        for (int at = 0; at < CONTEXTS && part_of(handle) != NEIGHBOUR; at++)
            if (device->pids[at] && !kill(device->pids[at], 0)) pids[found++] = device->pids[at];
    }
    FILE *server = is("mps") && !clients ? fopen("server", "r") : NULL;
    if (server) {
        found += fscanf(server, "%u", &pids[found]);
        fclose(server);
    }
    memset(entries, 0, found * size);
    /* No process has a pid above 1 << 22. */
    for (*count = 0; *count < found; ++*count)
        *(unsigned *)(entries + *count * size) = pids[*count] + (is("container") ? 1 << 22 : 0);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_v2_t *all) {
    return list(device, 0, count, all, sizeof *all);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v2(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_v2_t *all) {
    return list(device, 1, count, all, sizeof *all);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *all) {
    return list(device, 0, count, all, sizeof *all + (is("535") ? 8 : 0));
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    if (is_lost()) return NVML_ERROR_GPU_IS_LOST;
    *rates = (nvmlUtilization_t){.gpu = last_period(device).sampleValue.uiVal};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, nvmlSamplingType_t type, unsigned long long since,
                                  nvmlValueType_t *kind, unsigned *count, nvmlSample_t *samples) {
    if (is_lost()) return NVML_ERROR_GPU_IS_LOST;
    if (is("no-history") || type != NVML_GPU_UTILIZATION_SAMPLES) return NVML_ERROR_NOT_SUPPORTED;
    *kind = NVML_VALUE_TYPE_UNSIGNED_INT;
    *count = 1;
    samples[0] = last_period(device);
    return samples[0].timeStamp > since ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *support) {
    support->isSupportedDevice = !is("no-gpm");
    return support->version == NVML_GPM_SUPPORT_VERSION ? NVML_SUCCESS : NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *buffer) {
    *buffer = calloc(1, sizeof **buffer);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t buffer) {
    if (is_lost()) return NVML_ERROR_GPU_IS_LOST;
    *buffer = counters(device);
    return is("mig") ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned instance, nvmlGpmSample_t buffer) {
    *buffer = sample(device);
    if (instance == NEIGHBOUR) buffer->busy = buffer->time;
    return part_of(device) == WHOLE ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *query) {
    if (query->version != NVML_GPM_METRICS_GET_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (query->sample2->time - query->sample1->time <= 100000000) return NVML_ERROR_INVALID_ARGUMENT;
    /* As a driver may, it writes to the whole array that the header declares. */
    for (unsigned at = 0; at < NVML_GPM_METRIC_MAX; at++) {
        nvmlGpmMetric_t *metric = &query->metrics[at];
        int known = at < query->numMetrics && metric->metricId == NVML_GPM_METRIC_GRAPHICS_UTIL;
        metric->nvmlReturn = known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        metric->value = known ? percent(*query->sample1, *query->sample2) : -1;
    }
    return NVML_SUCCESS;
}
