/* A pretend libnvidia-ml.so.1 for the devices of device.h. NVIDIA's own header gives it its types.

   DRIVER holds words that change it:
     no-gpm, no-history   an older GPU
     container            it lists the pids of another namespace
     stranger             it lists pid 1 too
     mig                  the GPUs are split
     mismatch             it does not start
     lost, hang, crash    what happens from the fourth reading on */

#include <nvml.h>
#include <stdio.h>
#include <string.h>

#include "device.h"

struct nvmlGpmSample_st {
    int64_t time, busy;
};

static struct device *devices;

static int is(const char *word) { return getenv("DRIVER") && strstr(getenv("DRIVER"), word); }

static int index_of(nvmlDevice_t device) { return (struct device *)device - devices; }

static int is_lost(void) {
    static int readings;
    if (++readings < 4) return 0;
    while (is("hang")) pause();
    if (is("crash")) abort();
    return is("lost");
}

static struct nvmlGpmSample_st sample(nvmlDevice_t device) {
    return (struct nvmlGpmSample_st){now(), advance((struct device *)device, 0)};
}

static double percent(struct nvmlGpmSample_st from, struct nvmlGpmSample_st to) {
    return 100.0 * (to.busy - from.busy) / (to.time - from.time);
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

nvmlReturn_t nvmlInit(void) {
    devices = map_devices();
    return is("mismatch") ? NVML_ERROR_LIB_RM_VERSION_MISMATCH : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount(unsigned *count) {
    *count = DEVICES;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *device) {
    *device = (nvmlDevice_t)&devices[index];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    if (length < NVML_DEVICE_UUID_V2_BUFFER_SIZE) return NVML_ERROR_INSUFFICIENT_SIZE;
    sprintf(uuid, "GPU-%d0c0ffee", index_of(device));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    if (length < NVML_DEVICE_NAME_V2_BUFFER_SIZE) return NVML_ERROR_INSUFFICIENT_SIZE;
    strcpy(name, "Pretend 100");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
    *minor = index_of(device);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    *current = *pending = NVML_DEVICE_MIG_ENABLE;
    return is("mig") ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *list) {
    unsigned pid = ((struct device *)device)->pid;
    if (*count < 2) return NVML_ERROR_INSUFFICIENT_SIZE;
    *count = 0;
    if (is("stranger")) list[(*count)++] = (nvmlProcessInfo_t){.pid = 1};
    /* No process has a pid above 1 << 22. */
    if (pid) list[(*count)++] = (nvmlProcessInfo_t){.pid = is("container") ? pid + (1 << 22) : pid};
    return NVML_SUCCESS;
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
    *buffer = sample(device);
    return NVML_SUCCESS;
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
