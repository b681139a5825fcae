/* What the C tests share. manual.rs builds and runs them.
 *
 * Each case runs in a process of its own, and opens one domain. Reading any queue of a domain makes
 * progress on all of its endpoints, so one thread can play both ends. */
#define _GNU_SOURCE
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define VERSION FI_VERSION(1, 17)
#define ANY FI_ADDR_UNSPEC
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CONTEXT(number) ((void *)(uintptr_t)(number))
#define CASE_SECONDS 20

#define EQUAL(got, wanted) equal((long long)(got), (long long)(wanted), #got, __FILE__, __LINE__)
#define CHECK(condition) equal(!!(condition), 1, #condition, __FILE__, __LINE__)
#define OK(call) equal((call), 0, #call, __FILE__, __LINE__)
/* Starts an operation, and makes progress for as long as that gives -FI_EAGAIN. */
#define POST(call) \
    do { \
        ssize_t posted; \
        while ((posted = (call)) == -FI_EAGAIN) \
            progress(); \
        equal(posted, 0, #call, __FILE__, __LINE__); \
    } while (0)
/* Takes an endpoint's next entry, which must have this context and this error. */
#define FAILED(end, context, error) expect(end, CONTEXT(context), error, __FILE__, __LINE__)
#define DONE(end, context) FAILED(end, context, 0)
#define RUN(test) run(test, #test)

typedef struct fi_cq_err_entry entry;

/* An endpoint, with a queue and a vector of its own. */
struct end {
    struct fid_ep *ep;
    struct fid_cq *cq;
    struct fid_av *av;
    char name[64];
    /* The address of the other end of a pair. */
    fi_addr_t peer;
};

static struct fi_info *info;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_cq *idle_queue;
static struct end a, b;
static int failures;

static inline void equal(long long got, long long wanted, const char *text, const char *file, int line) {
    if (got != wanted) {
        fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, text, got, wanted);
        _exit(1);
    }
}

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

/* Forks a child that does not outlive its parent. */
static inline pid_t spawn(void) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

static inline void run(void (*test)(void), const char *name) {
    int status;
    pid_t child = spawn();
    if (child == 0) {
        alarm(CASE_SECONDS);
        test();
        _exit(0);
    }
    EQUAL(waitpid(child, &status, 0), child);
    if (status != 0) {
        fprintf(stderr, "FAILED %s: %s\n", name, WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see above");
        failures++;
    }
}

static inline struct fi_info *hints_for(uint64_t caps) {
    struct fi_info *hints = fi_allocinfo();
    hints->caps = caps;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->mr_mode = FI_MR_PROV_KEY | FI_MR_ALLOCATED;
    return hints;
}

static inline struct fid_cq *open_queue(void) {
    struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC};
    struct fid_cq *cq;
    OK(fi_cq_open(domain, &attr, &cq, NULL));
    return cq;
}

static inline struct fid_cntr *open_counter(void) {
    struct fi_cntr_attr attr = {.events = FI_CNTR_EVENTS_COMP, .wait_obj = FI_WAIT_UNSPEC};
    struct fid_cntr *counter;
    OK(fi_cntr_open(domain, &attr, &counter, NULL));
    return counter;
}

static inline void open_domain(struct fi_info *hints) {
    OK(fi_getinfo(VERSION, NULL, NULL, 0, hints, &info));
    fi_freeinfo(hints);
    OK(fi_fabric(info->fabric_attr, &fabric, NULL));
    OK(fi_domain(fabric, info, &domain, NULL));
    idle_queue = open_queue();
}

/* Opens an endpoint and binds it, with these further flags for its queue. */
static inline void prepare(struct end *end, uint64_t flags) {
    struct fi_av_attr attr = {.type = info->domain_attr->av_type};
    end->cq = open_queue();
    OK(fi_av_open(domain, &attr, &end->av, NULL));
    OK(fi_endpoint(domain, info, &end->ep, NULL));
    OK(fi_ep_bind(end->ep, &end->av->fid, 0));
    OK(fi_ep_bind(end->ep, &end->cq->fid, FI_TRANSMIT | FI_RECV | flags));
}

static inline void enable(struct end *end) {
    size_t len = sizeof end->name;
    OK(fi_enable(end->ep));
    OK(fi_getname(&end->ep->fid, end->name, &len));
}

static inline void open_end(struct end *end) {
    prepare(end, 0);
    enable(end);
}

static inline fi_addr_t insert(struct end *end, const void *name) {
    fi_addr_t address;
    EQUAL(fi_av_insert(end->av, name, 1, &address, 0, NULL), 1);
    return address;
}

/* Enables `a` and `b`, which have been prepared, and gives each the other's address. */
static inline void join_pair(void) {
    enable(&a);
    enable(&b);
    a.peer = insert(&a, b.name);
    b.peer = insert(&b, a.name);
}

static inline void open_pair(struct fi_info *hints) {
    open_domain(hints);
    prepare(&a, 0);
    prepare(&b, 0);
    join_pair();
}

static inline void progress(void) {
    EQUAL(fi_cq_read(idle_queue, NULL, 0), -FI_EAGAIN);
}

/* Makes progress for long enough that what can happen without the test's help has happened. */
static inline void settle(void) {
    entry none;
    for (int round = 0; round < 10; round++)
        EQUAL(fi_cq_sread(idle_queue, &none, 1, NULL, 3), -FI_EAGAIN);
}

static inline int is_quiet(struct end *end) {
    settle();
    return fi_cq_read(end->cq, &(entry){0}, 1) == -FI_EAGAIN;
}

/* The next entry of either kind. Its `err` is -FI_EAGAIN if none comes. */
static inline entry next(struct end *end) {
    entry got = {0};
    ssize_t count = fi_cq_sread(end->cq, &got, 1, NULL, CASE_SECONDS * 1000 / 4);
    if (count == -FI_EAVAIL)
        EQUAL(fi_cq_readerr(end->cq, &got, 0), 1);
    else if (count != 1)
        got.err = count;
    return got;
}

static inline entry expect(struct end *end, void *context, int error, const char *file, int line) {
    entry got = next(end);
    equal(got.err, error, "the entry's error", file, line);
    equal((uintptr_t)got.op_context, (uintptr_t)context, "the entry's context", file, line);
    return got;
}

/* Bytes that differ with their place and with `seed`. */
static inline char *pattern(size_t len, unsigned seed) {
    char *bytes = malloc(len + 1);
    for (size_t at = 0; at < len; at++)
        bytes[at] = (at + seed) * 2654435761u >> 13;
    return bytes;
}

static inline struct fid_mr *expose(void *start, size_t len, uint64_t access) {
    struct fid_mr *region;
    OK(fi_mr_reg(domain, start, len, access, 0, 0, 0, &region, NULL));
    return region;
}

/* fi_trecvmsg from any source into one buffer. */
static inline ssize_t receive_with(struct end *end, void *start, size_t len, uint64_t tag, int context, uint64_t flags) {
    struct fi_msg_tagged message = {.msg_iov = &(struct iovec){start, len}, .iov_count = 1,
                                    .addr = ANY, .tag = tag, .context = CONTEXT(context)};
    return fi_trecvmsg(end->ep, &message, flags);
}

/* fi_tsendmsg of one buffer to the other end of the pair. */
static inline ssize_t send_with(struct end *end, void *start, size_t len, uint64_t tag, int context, uint64_t flags) {
    struct fi_msg_tagged message = {.msg_iov = &(struct iovec){start, len}, .iov_count = 1,
                                    .addr = end->peer, .tag = tag, .context = CONTEXT(context)};
    return fi_tsendmsg(end->ep, &message, flags);
}
