/* What the loops of the race need from a transport. Each function exits the process if it fails. */
#include <stddef.h>
#include <stdint.h>

/* The most operations that are in flight in one direction. */
#define WINDOW 32

/* An operation that has been started. It is NULL if it has already ended. */
typedef void *request;

/* Runs before the second process is forked. */
void transport_prepare(void);

/* Connects to whoever does the same at the other end of these pipes. */
void transport_connect(int is_leader, int reading, int writing);

request transport_send(uint64_t tag, const void *data, size_t len);
request transport_receive(uint64_t tag, void *room, size_t len);
void transport_wait(request started);
