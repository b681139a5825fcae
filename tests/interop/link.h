/* One rc_verbs endpoint, and the socket on standard input that leads to its peer's program. */

#ifndef LINK_H
#define LINK_H

#include <uct/api/uct.h>

#include "script.h"

struct link {
    uct_worker_h worker;
    uct_iface_h iface;
    uct_ep_h ep;
    /* What the error handler was told. */
    ucs_status_t failure;
    struct limits limits[2];

    /* Registered memory: patterns to send, room for gets, and what the peer may use. */
    uct_mem_h memory;
    uint8_t *noise, *landing, *area;
    uint64_t peer_area;
    uct_rkey_t peer_key;

    uint64_t sent, received;
};

#define REQUIRE(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define CHECK(call) check((call), __FILE__, __LINE__)

_Noreturn void fail(const char *file, int line, const char *what);
/* Passes on UCS_OK and UCS_INPROGRESS. */
ucs_status_t check(ssize_t status, const char *file, int line);

/* Opens `device` and connects. Every message that arrives is checked and counted. */
void link_open(struct link *link, const char *device);
/* Makes progress once, and fails if the endpoint has. */
void link_progress(struct link *link);

/* Lets the peer's program past its next wait. */
void link_signal(void);
/* Waits for its signal, making no progress. */
void link_await(void);
/* Signals, and makes progress until the peer has too. */
void link_meet(struct link *link);

#endif
