// Stands in for the watchdog of torch's ProcessGroupNCCL: a native thread that prints as that does, and aborts.

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int rank, timeout_ms;
static atomic_int call;

static void *watch(void *unused) {
    int seen = 0, waited_ms = 0;
    while (!seen || waited_ms < timeout_ms) {
        usleep(10000);
        int now = call;
        waited_ms = now == seen ? waited_ms + 10 : 0;
        seen = now;
    }
    char what[300];
    snprintf(what, sizeof what,
             "[Rank %d] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=%d, OpType=ALLREDUCE, "
             "NumelIn=100, NumelOut=100, Timeout(ms)=%d) ran for %d milliseconds before timing out.",
             rank, seen, timeout_ms, waited_ms);
    fprintf(stderr, "[rank%d]:[E101 00:00:00.000000000 ProcessGroupNCCL.cpp:632] %s\n", rank, what);
    sleep(1);  // the real one waits for all ranks' dumps
    fprintf(stderr, "terminate called after throwing an instance of 'c10::DistBackendError'\n  what():  %s\n", what);
    for (int frame = 0; frame < 30; frame++) fprintf(stderr, "frame #%d: <unknown function> + 0x1 (in libc10.so)\n", frame);
    abort();
    return unused;
}

void start(int own_rank, int milliseconds) {
    pthread_t thread;
    rank = own_rank;
    timeout_ms = milliseconds;
    pthread_create(&thread, NULL, watch, NULL);
}

// With 0, the rank has left its call.
void enter(int number) { call = number; }
