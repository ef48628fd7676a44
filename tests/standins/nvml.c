// Stands in for libnvidia-ml.so.1, beneath the real pynvml. Of its three GPUs, rank N uses number 2 - N.
// A test makes a GPU fail by making a file, such as `lost1`, in the working directory.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, TIMEOUT = 10, GPU_IS_LOST = 15 };
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; } Process;
typedef struct { int *gpu; unsigned long long type, data; } Event;

static int gpus[] = {0, 1, 2};

static int has(const char *fault, int *gpu) {
    char name[40];
    snprintf(name, sizeof name, "%s%d", fault, *gpu);
    return access(name, F_OK) == 0;
}

static int answer(int *gpu) { return has("lost", gpu) ? GPU_IS_LOST : SUCCESS; }

int nvmlInitWithFlags(unsigned flags) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **gpu) { *gpu = gpus + index; return answer(*gpu); }
int nvmlDeviceGetHandleByUUID(const char *uuid, int **gpu) { *gpu = gpus + atoi(uuid + 4); return answer(*gpu); }
int nvmlDeviceGetIndex(int *gpu, unsigned *index) { *index = *gpu; return answer(gpu); }
int nvmlDeviceGetUUID(int *gpu, char *text, unsigned size) { snprintf(text, size, "GPU-%d", *gpu); return answer(gpu); }
int nvmlDeviceGetName(int *gpu, char *text, unsigned size) { snprintf(text, size, "Stand-in"); return answer(gpu); }
int nvmlDeviceGetUtilizationRates(int *gpu, unsigned *rates) { rates[0] = 90 + *gpu; rates[1] = 40; return answer(gpu); }
int nvmlDeviceGetPowerUsage(int *gpu, unsigned *milliwatts) { return NOT_SUPPORTED; }

int nvmlDeviceGetTemperature(int *gpu, unsigned sensor, unsigned *celsius) {
    *celsius = has("hot", gpu) ? 91 : 60;
    return answer(gpu);
}

int nvmlDeviceGetMemoryInfo(int *gpu, unsigned long long *total_free_used) {
    total_free_used[0] = 80ULL << 30;
    total_free_used[1] = 60ULL << 30;
    total_free_used[2] = 20ULL << 30;
    return answer(gpu);
}

int nvmlDeviceGetComputeRunningProcesses_v3(int *gpu, unsigned *count, Process *processes) {
    *count = 1;
    if (!processes) return INSUFFICIENT_SIZE;
    processes[0].pid = *gpu == 2 - atoi(getenv("RANK")) ? getpid() : 1;
    return answer(gpu);
}

// Every GPU is at its power limit, and has had errors before the job.
int nvmlDeviceGetCurrentClocksThrottleReasons(int *gpu, unsigned long long *reasons) {
    *reasons = has("hot", gpu) ? 0x24 : 0x04;
    return answer(gpu);
}

int nvmlDeviceGetTotalEccErrors(int *gpu, int kind, int counter, unsigned long long *count) {
    *count = has("ecc", gpu) ? 7 : 5;
    return answer(gpu);
}

int nvmlEventSetCreate(Event **set) { *set = calloc(1, sizeof(Event)); return SUCCESS; }

int nvmlDeviceRegisterEvents(int *gpu, unsigned long long types, Event *set) {
    set->gpu = gpu;
    set->type = types;
    return SUCCESS;
}

int nvmlEventSetWait_v2(Event *set, Event *event, unsigned milliseconds) {
    if (set->data || !has("xid", set->gpu)) return TIMEOUT;
    set->data = 48;
    *event = *set;
    return SUCCESS;
}
