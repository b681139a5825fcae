/* Bad arguments, and calls in the wrong state. */
#include "support.h"

#define INVALID(call) equal((call), -FI_EINVAL, #call, __FILE__, __LINE__)

static void bad_objects(void) {
    struct fid_mr *region;
    open_domain(hints_for(FI_RMA));
    INVALID(fi_domain(fabric, info, NULL, NULL));
    INVALID(fi_endpoint(domain, NULL, &a.ep, NULL));
    INVALID(fi_endpoint(domain, info, NULL, NULL));
    INVALID(fi_cq_open(domain, NULL, &a.cq, NULL));
    INVALID(fi_cq_open(domain, &(struct fi_cq_attr){.format = 99}, &a.cq, NULL));
    INVALID(fi_av_open(domain, NULL, &a.av, NULL));
    INVALID(fi_av_open(domain, &(struct fi_av_attr){.type = 99}, &a.av, NULL));
    INVALID(fi_mr_reg(domain, NULL, 8, FI_REMOTE_READ, 0, 0, 0, &region, NULL));
    INVALID(fi_mr_regattr(domain, NULL, 0, &region));
    INVALID(fi_cq_read(idle_queue, NULL, 1));
    INVALID(fi_cq_readerr(idle_queue, NULL, 0));
    EQUAL(fi_scalable_ep(domain, info, &a.ep, NULL), -FI_ENOSYS);
}

static void bad_operations(void) {
    char bytes[8] = "";
    struct iovec parts[64] = {{bytes, SIZE_MAX}, {bytes, 2}};
    open_pair(hints_for(0));
    INVALID(fi_tsend(a.ep, NULL, 8, NULL, a.peer, 0, NULL));
    INVALID(fi_trecv(a.ep, NULL, 8, NULL, ANY, 0, 0, NULL));
    INVALID(fi_tsend(a.ep, bytes, 8, NULL, a.peer, 1ull << 63, NULL));
    INVALID(fi_trecv(a.ep, bytes, 8, NULL, ANY, 1ull << 63, 0, NULL));
    INVALID(fi_send(a.ep, bytes, 8, NULL, 77, NULL));
    INVALID(fi_send(a.ep, bytes, 8, NULL, ANY, NULL));
    INVALID(fi_recv(a.ep, bytes, 8, NULL, 77, NULL));
    INVALID(fi_sendv(a.ep, NULL, NULL, 1, a.peer, NULL));
    INVALID(fi_sendv(a.ep, parts, NULL, 2, a.peer, NULL));
    INVALID(fi_sendv(a.ep, parts + 1, NULL, info->tx_attr->iov_limit + 1, a.peer, NULL));
    INVALID(fi_sendmsg(a.ep, NULL, 0));
    INVALID(fi_trecvmsg(a.ep, NULL, 0));
    INVALID(fi_writemsg(a.ep, NULL, 0));
    INVALID(fi_atomicmsg(a.ep, NULL, 0));
    INVALID(fi_read(a.ep, NULL, 8, NULL, a.peer, 0, 0, NULL));
    INVALID(fi_fetch_atomic(a.ep, bytes, 1, NULL, NULL, NULL, a.peer, 0, 0, FI_UINT8, FI_SUM, NULL));
    INVALID(fi_av_insert(a.av, NULL, 1, NULL, 0, NULL));
    INVALID(fi_getname(&a.ep->fid, bytes, NULL));
    INVALID(receive_with(&a, bytes, 8, 0, 1, FI_CLAIM));
    EQUAL(receive_with(&a, bytes, 8, 0, 1, FI_DISCARD), -FI_EBADFLAGS);
    EQUAL(send_with(&a, bytes, 8, 0, 1, FI_PEEK), -FI_EBADFLAGS);
    CHECK(is_quiet(&a) && is_quiet(&b));
}

static void wrong_states(void) {
    size_t len = 0;
    open_domain(hints_for(FI_MSG));
    a.cq = open_queue();
    OK(fi_av_open(domain, &(struct fi_av_attr){0}, &a.av, NULL));
    OK(fi_endpoint(domain, info, &a.ep, NULL));
    EQUAL(fi_send(a.ep, "", 0, NULL, 0, NULL), -FI_EOPBADSTATE);
    EQUAL(fi_recv(a.ep, NULL, 0, NULL, ANY, NULL), -FI_EOPBADSTATE);
    EQUAL(fi_enable(a.ep), -FI_ENOAV);
    INVALID(fi_ep_bind(a.ep, NULL, 0));
    INVALID(fi_ep_bind(a.ep, &domain->fid, 0));
    OK(fi_ep_bind(a.ep, &a.av->fid, 0));
    EQUAL(fi_enable(a.ep), -FI_ENOCQ);
    OK(fi_ep_bind(a.ep, &a.cq->fid, FI_TRANSMIT | FI_RECV));
    INVALID(fi_ep_bind(a.ep, &idle_queue->fid, FI_RECV));
    enable(&a);
    EQUAL(fi_ep_bind(a.ep, &open_counter()->fid, FI_SEND), -FI_EOPBADSTATE);
    EQUAL(fi_getname(&a.ep->fid, NULL, &len), -FI_ETOOSMALL);
    EQUAL(len, info->src_addrlen);
    EQUAL(fi_cq_readerr(a.cq, &(entry){0}, 0), -FI_EAGAIN);
}

int main(void) {
    RUN(bad_objects);
    RUN(bad_operations);
    RUN(wrong_states);
    return failures;
}
