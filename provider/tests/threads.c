/* FI_THREAD_SAFE, and blocking reads of a queue. */
#include "support.h"
#include <pthread.h>
#include <stdatomic.h>

enum { THREADS = 4, MESSAGES = 500 };
static int sent[THREADS][MESSAGES], got[THREADS][MESSAGES];
static atomic_int entries[THREADS][MESSAGES];

static void open_safe_pair(void) {
    struct fi_info *hints = hints_for(FI_TAGGED);
    hints->domain_attr->threading = FI_THREAD_SAFE;
    open_pair(hints);
    EQUAL(info->domain_attr->threading, FI_THREAD_SAFE);
}

/* A thread sends on its own tag, and takes whichever entries come. */
static void *exchange(void *argument) {
    uintptr_t tag = (uintptr_t)argument;
    for (int at = 0; at < MESSAGES; at++) {
        sent[tag][at] = tag * MESSAGES + at + 1;
        POST(fi_trecv(b.ep, &got[tag][at], sizeof(int), NULL, ANY, tag, 0, &entries[tag][at]));
        POST(fi_tsend(a.ep, &sent[tag][at], sizeof(int), NULL, a.peer, tag, &entries[tag][at]));
        for (int side = 0; side < 2; side++) {
            entry done = next(side ? &b : &a);
            OK(done.err);
            ++*(atomic_int *)done.op_context;
        }
    }
    return NULL;
}

static void threads_share_endpoints_and_queues(void) {
    pthread_t threads[THREADS];
    open_safe_pair();
    for (int tag = 0; tag < THREADS; tag++)
        OK(pthread_create(&threads[tag], NULL, exchange, CONTEXT(tag)));
    for (int tag = 0; tag < THREADS; tag++)
        OK(pthread_join(threads[tag], NULL));
    OK(memcmp(got, sent, sizeof got));
    for (int at = 0; at < THREADS * MESSAGES; at++)
        EQUAL(entries[at / MESSAGES][at % MESSAGES], 2);
}

static void *wait_for_ever(void *into) {
    return CONTEXT(fi_cq_sread(b.cq, into, 1, NULL, -1));
}

static void a_wait_ends_by_time_signal_or_entry(void) {
    pthread_t thread;
    void *count;
    entry done;
    open_safe_pair();
    double start = now();
    EQUAL(fi_cq_sread(b.cq, &done, 1, NULL, 30), -FI_EAGAIN);
    CHECK(now() - start >= 0.03);

    OK(pthread_create(&thread, NULL, wait_for_ever, &done));
    usleep(20000);
    OK(fi_cq_signal(b.cq));
    OK(pthread_join(thread, &count));
    EQUAL(count, -FI_EAGAIN);

    OK(pthread_create(&thread, NULL, wait_for_ever, &done));
    usleep(20000);
    POST(receive_with(&b, NULL, 0, 3, 1, 0));
    POST(fi_tinject(a.ep, NULL, 0, a.peer, 3));
    OK(pthread_join(thread, &count));
    EQUAL(count, 1);
    EQUAL(done.tag, 3);
}

static void a_signal_wakes_every_waiter(void) {
    pthread_t threads[2];
    entry done[2];
    open_safe_pair();
    for (int index = 0; index < 2; index++)
        OK(pthread_create(&threads[index], NULL, wait_for_ever, &done[index]));
    usleep(300000);
    OK(fi_cq_signal(b.cq));
    struct timespec limit = {.tv_sec = time(NULL) + 3};
    for (int index = 0; index < 2; index++)
        OK(pthread_timedjoin_np(threads[index], NULL, &limit));
}

int main(void) {
    RUN(threads_share_endpoints_and_queues);
    RUN(a_wait_ends_by_time_signal_or_entry);
    RUN(a_signal_wakes_every_waiter);
    return failures;
}
